"""The few calls to NVIDIA's driver that ONNX Runtime and NVML do not offer. No torch needed.

Each raises OSError if the driver is missing or refuses. A GPU's index is CUDA's own.
"""

import ctypes
import uuid
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from rleval.system.os_differences import CUDA_LIBRARY

#: From cuda.h.
MEMHOSTALLOC_PORTABLE, COMPUTE_CAPABILITY_MAJOR = 1, 75


@cache
def _library() -> Any:
    return ctypes.CDLL(CUDA_LIBRARY)


def _call(name: str, *arguments: Any) -> None:
    if code := getattr(_library(), name)(*arguments):
        raise OSError(f"{name} gave CUDA error {code}")


def _device(index: int) -> ctypes.c_int:
    device = ctypes.c_int()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.pointer(device), index)
    return device


def gpu_uuid(index: int) -> str:
    """As nvidia-smi and NVML write it."""
    raw = ctypes.create_string_buffer(16)
    _call("cuDeviceGetUuid_v2", raw, _device(index))
    return f"GPU-{uuid.UUID(bytes=raw.raw)}"


def compute_capability(index: int) -> int:
    major = ctypes.c_int()
    _call("cuDeviceGetAttribute", ctypes.pointer(major), COMPUTE_CAPABILITY_MAJOR, _device(index))
    return major.value


def pinned_copy(array: np.ndarray) -> np.ndarray:
    """A copy in memory that the GPU reads directly. This thread must have used CUDA already."""
    address = ctypes.c_void_p()
    size = max(array.nbytes, 1)
    _call("cuMemHostAlloc", ctypes.pointer(address), ctypes.c_size_t(size), MEMHOSTALLOC_PORTABLE)
    assert address.value
    memory = (ctypes.c_byte * size).from_address(address.value)
    weakref.finalize(memory, _library().cuMemFreeHost, address).atexit = False
    pinned = np.frombuffer(memoryview(memory), array.dtype, array.size).reshape(array.shape)
    pinned[...] = array
    return pinned


def copier_to_host(array: np.ndarray, device_address: int) -> Callable[[], None]:
    """A function that fills `array` from the device, and returns when that is done."""
    source = ctypes.c_uint64(device_address)
    size = ctypes.c_size_t(array.nbytes)
    return partial(_call, "cuMemcpyDtoH_v2", array.ctypes.data_as(ctypes.c_void_p), source, size)
