"""An unpickler that imports nothing and calls only the few builders listed here.

It extends the pure-Python unpickler: the C one cannot intercept calls or state changes, and
allocates whatever a damaged length or memo index asks for.
"""

import io
import pickle
import struct
import zipfile
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from evaluator.checkpoint import arrays
from evaluator.checkpoint.stubs import Call, Ref, parts_of

MAX_DEPTH = 200
MAX_VALUES = 5_000_000
FINISHERS = ("_function_setstate", "_class_setstate")


class LimitExceeded(ValueError):
    pass


def _torch_storage(data: bytes) -> Any:
    """Torch's legacy stream: three header pickles, the storage, its keys, a size, raw bytes."""
    stream = io.BytesIO(data)
    records = [_Reader(stream, lambda key: key).load() for _ in range(5)]
    return arrays.storage(records[3][1], stream.read()[8:])


def _sized(kind: Callable[..., Any]) -> Callable[..., Any]:
    def build(items: Any = ()) -> Any:
        if not isinstance(items, list | tuple | dict | bytes):
            raise ValueError("a container has no contents")
        return kind(items)

    return build


BUILDERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): lambda code, *_: arrays.DType(str(code)),
    ("numpy", "_frombuffer"): arrays.from_buffer,
    ("numpy", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy", "scalar"): arrays.scalar,
    ("torch", "_load_from_bytes"): _torch_storage,
    ("torch", "_rebuild_tensor_v2"): arrays.tensor,
    ("torch", "_rebuild_parameter"): lambda data, *_: data,
    ("collections", "OrderedDict"): _sized(dict),
    ("collections", "defaultdict"): lambda *_: {},
    ("builtins", "set"): _sized(set),
    ("builtins", "frozenset"): _sized(frozenset),
    ("builtins", "bytes"): _sized(bytes),
    ("builtins", "bytearray"): _sized(bytes),
    ("_codecs", "encode"): lambda text, _: str.encode(text, "latin1"),
}


class _Reader(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, stream: io.BytesIO, storages: Callable[[Any], Any] | None = None) -> None:
        super().__init__(stream)
        self.storages = storages
        self.tuples: dict[int, tuple[Any, int, int]] = {}

    def find_class(self, module: str, name: str) -> Ref:
        return Ref("builtins" if module == "__builtin__" else module, name)

    def persistent_load(self, key: Any) -> Any:
        if self.storages is None:
            raise ValueError("it refers to data outside the file")
        return self.storages(key)

    def _reduce(self) -> None:
        args, target = self.stack.pop(), self.stack.pop()
        self.stack.append(self._make(target, tuple(args)))

    def _make(self, target: Any, args: tuple[Any, ...]) -> Any:
        if isinstance(target, Ref):
            if builder := BUILDERS.get((target.module.partition(".")[0], target.name)):
                return builder(*args)
            if target.name in FINISHERS and isinstance(args[0], Call):
                args[0].finisher = target, args[1]
                return args[0]
            if target.name == "_reconstructor":
                return Call(args[0], by_new=True)
        return Call(target, args)

    def _new(self, kwargs: Any = None) -> None:
        args, target = self.stack.pop(), self.stack.pop()
        self.stack.append(Call(target, tuple(args), dict(kwargs or {}), by_new=True))

    def _new_with_kwargs(self) -> None:
        self._new(self.stack.pop())

    def _instantiate(self, target: Any, args: Any) -> None:
        self.stack.append(Call(target, tuple(args)))

    def _build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if isinstance(target, Call):
            target.state = state
        elif isinstance(target, arrays.DType):
            target.order = state[1] if state[1] in ("<", ">") else "="
        elif isinstance(target, np.ndarray) and target.size == 0:
            arrays.fill_array(target, state)

    def _bytearray(self) -> None:
        (size,) = struct.unpack("<Q", self.read(8))
        self.stack.append(self.read(size))

    def _weigh_tuple(self) -> None:
        """Hashing a tuple recurses in C, so refuse deep or vastly shared ones as they are made."""
        made = self.stack[-1]
        inner = [self.tuples[id(item)] for item in made if type(item) is tuple and item]
        depth = 1 + max((entry[1] for entry in inner), default=0)
        size = len(made) + sum(entry[2] for entry in inner)
        _check(depth, size)
        self.tuples[id(made)] = made, depth, size


def _then_weigh(load: Callable[[Any], None]) -> Callable[[_Reader], None]:
    def load_and_weigh(reader: _Reader) -> None:
        load(reader)
        reader._weigh_tuple()

    return load_and_weigh


for _opcode in (pickle.TUPLE, pickle.TUPLE1, pickle.TUPLE2, pickle.TUPLE3):
    _Reader.dispatch[_opcode[0]] = _then_weigh(_Reader.dispatch[_opcode[0]])
_Reader.dispatch.update(
    {
        pickle.REDUCE[0]: _Reader._reduce,
        pickle.NEWOBJ[0]: _Reader._new,
        pickle.NEWOBJ_EX[0]: _Reader._new_with_kwargs,
        pickle.BUILD[0]: _Reader._build,
        pickle.BYTEARRAY8[0]: _Reader._bytearray,
        pickle.READONLY_BUFFER[0]: lambda reader: None,
    }
)


def _check(depth: int, size: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitExceeded(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    if size > MAX_VALUES:
        raise LimitExceeded(f"it holds more than the limit of {MAX_VALUES:,} values")


def check_nesting(root: Any) -> None:
    """Refuse data that later code could not walk: too deep, or huge once sharing is undone."""
    sizes: dict[int, int] = {}

    def size_of(value: Any, depth: int) -> int:
        if not isinstance(value, dict | list | tuple | set | frozenset | Call):
            return 1
        if id(value) not in sizes:
            _check(depth, 0)
            sizes[id(value)] = 1
            size = 1
            for part in parts_of(value):
                size += size_of(part, depth + 1)
            _check(depth, size)
            # Embedded classes and functions share their globals, and are walked once each.
            sizes[id(value)] = 1 if isinstance(value, Call) else size
        return sizes[id(value)]

    size_of(root, 0)


def loads(data: bytes) -> Any:
    """Read a pickle, or a zip from torch.save. Anything but plain data becomes a stub."""
    value = _load_zip(data) if data[:2] == b"PK" else _Reader(io.BytesIO(data)).load()
    check_nesting(value)
    return value


def _load_zip(data: bytes) -> Any:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > len(data):
        raise ValueError("it is a compressed archive, which torch.save never writes")
    root = archive.namelist()[0].partition("/")[0]

    def storage(key: Any) -> Any:
        return arrays.storage(key[1], archive.read(f"{root}/data/{key[2]}"))

    return _Reader(io.BytesIO(archive.read(f"{root}/data.pkl")), storage).load()
