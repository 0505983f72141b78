"""Rebuild numpy arrays and torch tensors from checked bytes, without their own unpickling code."""

import base64
import io
import math
import re
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from rleval.checkpoint.limits import allowance
from rleval.checkpoint.stubs import short_name

#: Longer than any header that numpy writes or reads.
NPY_HEADER_BYTES = 2**14
STORAGE_TYPES = {
    "FloatStorage": "f4",
    "DoubleStorage": "f8",
    "HalfStorage": "f2",
    "LongStorage": "i8",
    "IntStorage": "i4",
    "ShortStorage": "i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "b1",
}


@dataclass(eq=False)
class DType:
    """Stands in for numpy.dtype, whose __setstate__ can crash on damaged input."""

    code: str
    order: str = "="

    def numeric(self) -> np.dtype[Any] | None:
        known = re.fullmatch(r"[biufcUS]\d{1,4}", self.code)
        return np.dtype(self.order + self.code) if known else None


def as_dtype(value: Any) -> np.dtype[Any]:
    dtype = value.numeric() if isinstance(value, DType) else np.dtype(short_name(value))
    if dtype is None or dtype.kind not in "biuf":
        raise ValueError(f"{value} is not a numeric type")
    return dtype


def _copy(view: np.ndarray) -> np.ndarray:
    allowance().spend_bytes(view.nbytes)
    return view.copy()


def as_type(array: np.ndarray, dtype: Any) -> np.ndarray:
    if array.dtype != dtype:
        allowance().spend_bytes(array.size * np.dtype(dtype).itemsize)
    with np.errstate(all="ignore"):  # gym let an infinite bound overflow an integer type
        return array.astype(dtype, copy=False)


def from_buffer(buffer: Any, dtype: DType, shape: Any, order: Any, *axes: Any) -> Any:
    numeric = dtype.numeric()
    if numeric is None:
        return None
    flat = _copy(np.frombuffer(buffer, numeric))
    if order == "K" and axes and axes[0] is not None:
        return flat.reshape(shape).transpose(axes[0])
    return flat.reshape(shape, order=order)


def scalar(dtype: DType, buffer: Any = None) -> Any:
    numeric = dtype.numeric()
    if numeric is None or not numeric.itemsize:
        return None
    allowance().spend_bytes(numeric.itemsize)
    return np.frombuffer(buffer, numeric)[0].item()


def fill_array(array: np.ndarray, state: Any) -> None:
    shape, dtype, fortran, data = state[-4:]
    numeric = dtype.numeric()
    if numeric is None:  # object arrays hold replay data, never weights
        return
    if len(shape) > 32 or min(shape, default=0) < 0:
        raise ValueError("an array has an impossible shape")
    if isinstance(data, str):  # from Python 2
        data = data.encode("latin1")
    if not isinstance(data, bytes) or len(data) != math.prod(shape) * numeric.itemsize:
        raise ValueError("an array's size does not match its shape")
    allowance().spend_bytes(len(data))
    array.__setstate__((1, shape, numeric, bool(fortran), data))  # type: ignore[arg-type]


def tensor(storage: Any, offset: int, shape: Any, strides: Any, *_: Any) -> Any:
    if not isinstance(storage, np.ndarray):
        return None
    if min((offset, *strides)) < 0:
        raise ValueError("a tensor lies outside its storage")
    size = storage.itemsize
    # The constructor checks that the view stays inside the buffer.
    view = np.ndarray(shape, storage.dtype, storage, offset * size, [s * size for s in strides])
    return _copy(view)


def storage(kind: Any, data: bytes) -> np.ndarray | None:
    allowance().spend_bytes(len(data))
    if short_name(kind) == "BFloat16Storage":  # the upper half of a float32
        return (as_type(np.frombuffer(data, "u2"), "u4") << 16).view("f4")
    code = STORAGE_TYPES.get(short_name(kind))
    return np.frombuffer(data, code) if code else None


def decode(value: Any) -> np.ndarray:
    """An array as RLlib stores it in dicts: as it is, or as base64 of a zlib-packed .npy."""
    if not isinstance(value, str):
        return counted(value)
    packed = base64.b64decode(value)
    header = io.BytesIO(zlib.decompressobj().decompress(packed, NPY_HEADER_BYTES))
    np.lib.format.read_magic(header)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(header)
    if min(shape, default=0) < 0:
        raise ValueError("an array has an impossible shape")
    size = math.prod(shape) * dtype.itemsize
    allowance().spend_bytes(len(value) + size)
    data = bytearray(zlib.decompressobj().decompress(packed, header.tell() + size))
    flat = np.frombuffer(data, dtype, offset=header.tell())
    return flat.reshape(shape, order="F" if fortran else "C")


def counted(value: Any) -> np.ndarray:
    """An array, paid for at each use: a pickle can mention one array a million times."""
    if isinstance(value, list | tuple):
        return np.asarray([counted(item) for item in value])
    array = np.asarray(value)
    allowance().spend_bytes(array.nbytes)
    return array


def from_msgpack(entry: dict[Any, Any]) -> Any:
    """An object hook for msgpack-numpy's encoding."""
    if b"nd" not in entry:
        return entry
    if entry.get(b"kind") in (b"O", b"V"):  # would need pickle
        return None
    flat = np.frombuffer(entry[b"data"], as_dtype(entry[b"type"])).copy()
    return flat.reshape(entry[b"shape"]) if entry[b"nd"] else flat[0].item()
