"""An unpickler that imports nothing and calls only the few builders listed here.

It extends the pure-Python unpickler: the C one cannot intercept calls or state changes, and
allocates whatever a damaged length or memo index asks for.
"""

import io
import pickle
import pickletools
import struct
import zipfile
from collections.abc import Callable
from functools import cache
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from rleval.checkpoint import arrays
from rleval.checkpoint.limits import (
    MAX_VALUES,
    allowance,
    check_tree,
    one_allowance,
    too_many_values,
)
from rleval.checkpoint.stubs import Call, Ref, parts_of

FINISHERS = ("_function_setstate", "_class_setstate")
#: An instruction counts as one value. These make something several times the size of the others.
LARGE_OPCODES = (pickle.EMPTY_SET, pickle.FROZENSET, pickle.REDUCE, pickle.NEWOBJ, pickle.NEWOBJ_EX)
LARGE_VALUES = 3


def _torch_storage(data: bytes) -> Any:
    """Torch's legacy stream: three header pickles, the storage, its keys, a size, raw bytes."""
    stream = io.BytesIO(data)
    records = [_Reader(stream, lambda key: key).load() for _ in range(5)]
    return arrays.storage(records[3][1], stream.read()[8:])


def _sized(kind: Callable[..., Any]) -> Callable[..., Any]:
    def build(items: Any = ()) -> Any:
        if not isinstance(items, list | tuple | dict | set | frozenset):
            raise ValueError("a container has no contents")
        allowance().spend_values(len(items))
        return kind(items)

    return build


def _bytes(content: Any = b"", *_: Any) -> bytes:
    """Protocol 2 has no bytes, and stores them as Latin-1 text."""
    if isinstance(content, bytes):
        return content
    allowance().spend_bytes(len(content))
    return str.encode(content, "latin1")


def _dtype(code: Any, *_: Any) -> arrays.DType:
    return arrays.DType(code if isinstance(code, str) else "")


BUILDERS: dict[tuple[str, str], Callable[..., Any]] = {
    ("numpy", "dtype"): _dtype,
    ("numpy", "_frombuffer"): arrays.from_buffer,
    ("ray", "_numpy_frombuffer"): arrays.from_buffer,  # Ray 0.8's cloudpickle
    ("numpy", "_reconstruct"): lambda *_: np.empty(0),
    ("numpy", "scalar"): arrays.scalar,
    ("torch", "_load_from_bytes"): _torch_storage,
    ("torch", "_rebuild_tensor_v2"): arrays.tensor,
    ("torch", "_rebuild_parameter"): lambda data, *_: data,
    ("torch", "_rebuild_parameter_with_state"): lambda data, *_: data,
    ("collections", "OrderedDict"): _sized(dict),
    ("collections", "defaultdict"): lambda *_: {},
    ("builtins", "set"): _sized(set),
    ("builtins", "frozenset"): _sized(frozenset),
    ("builtins", "bytes"): _bytes,
    ("builtins", "bytearray"): _bytes,
    ("_codecs", "encode"): _bytes,
}


class _Reader(pickle._Unpickler):
    dispatch: ClassVar[dict[int, Any]] = dict(pickle._Unpickler.dispatch)
    stack: list[Any]
    read: Callable[[int], bytes]

    def __init__(self, stream: io.BytesIO, storages: Callable[[Any], Any] | None = None) -> None:
        super().__init__(stream, encoding="latin1")
        self.allowance = allowance()
        self.storages = storages
        #: The tuples that hold tuples, by id, with their depth and size.
        self.tuples: dict[int, tuple[Any, int, int]] = {}

    def find_class(self, module: str, name: str) -> Ref:
        return Ref("builtins" if module == "__builtin__" else module, name)

    def persistent_load(self, key: Any) -> Any:
        if self.storages is None:
            raise ValueError("it refers to data outside the file")
        return self.storages(key)

    def _pop_arguments(self) -> tuple[Any, ...]:
        args = self.stack.pop()
        if not isinstance(args, tuple):
            raise ValueError("a call's arguments are not a tuple")
        return args

    def _reduce(self) -> None:
        args = self._pop_arguments()
        target = self.stack.pop()
        self.stack.append(self._make(target, args))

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
        args = self._pop_arguments()
        target = self.stack.pop()
        self.stack.append(Call(target, args, _sized(dict)(kwargs or {}), by_new=True))

    def _new_with_kwargs(self) -> None:
        self._new(self.stack.pop())

    def _instantiate(self, target: Any, args: Any) -> None:
        self.allowance.spend_values(LARGE_VALUES)
        self.stack.append(Call(target, tuple(args)))

    def _build(self) -> None:
        state = self.stack.pop()
        target = self.stack[-1]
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
        depth = 1
        size = len(made)
        for item in made:
            if type(item) is tuple:
                _, inner_depth, inner_size = self.tuples.get(id(item)) or (item, 1, len(item))
                depth = max(depth, inner_depth + 1)
                size += inner_size
        if depth > 1:
            check_tree(depth, size)
            self.tuples[id(made)] = made, depth, size


def _then_weigh(load: Callable[[Any], None]) -> Callable[[_Reader], None]:
    def load_and_weigh(reader: _Reader) -> None:
        load(reader)
        reader._weigh_tuple()

    return load_and_weigh


def _counted(load: Callable[[Any], None], values: int) -> Callable[[_Reader], None]:
    def count_and_load(reader: _Reader) -> None:
        left = reader.allowance  # `spend_values`, inlined: this runs for every instruction
        left.values -= values
        if left.values < 0:
            raise too_many_values()
        load(reader)

    return count_and_load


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
_Reader.dispatch = {
    code: _counted(load, LARGE_VALUES if bytes([code]) in LARGE_OPCODES else 1)
    for code, load in _Reader.dispatch.items()
}


def check_nesting(root: Any) -> None:
    """Refuse data that later code could not walk: too deep, or huge once sharing is undone."""
    sizes: dict[int, int] = {}

    def size_of(value: Any, depth: int) -> int:
        if not isinstance(value, dict | list | tuple | set | frozenset | Call):
            return 1
        if id(value) not in sizes:
            check_tree(depth, 0)
            sizes[id(value)] = 1
            size = 1
            for part in parts_of(value):
                size += size_of(part, depth + 1)
            check_tree(depth, size)
            # Embedded classes and functions share their globals, and are walked once each.
            sizes[id(value)] = 1 if isinstance(value, Call) else size
        return sizes[id(value)]

    size_of(root, 0)


def loads(data: bytes) -> Any:
    """Read a pickle, or a zip from torch.save. Anything but plain data becomes a stub."""
    with one_allowance():
        value = _load_zip(data) if data[:2] == b"PK" else _Reader(io.BytesIO(data)).load()
    check_nesting(value)
    return value


def is_complete(data: bytes) -> bool:
    """Whether this is a well-formed pickle up to its end mark, whatever it holds."""
    try:
        return any(op.name == "STOP" for op, _, _ in islice(pickletools.genops(data), MAX_VALUES))
    except (ValueError, MemoryError):
        return False


def _load_zip(data: bytes) -> Any:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > len(data):
        raise ValueError("it is a compressed archive, which torch.save never writes")
    root = archive.namelist()[0].partition("/")[0]

    @cache  # tensors share storages
    def storage(key: Any) -> Any:
        return arrays.storage(key[1], archive.read(f"{root}/data/{key[2]}"))

    return _Reader(io.BytesIO(archive.read(f"{root}/data.pkl")), storage).load()
