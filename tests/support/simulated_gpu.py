"""A GPU for machines that have none. It computes on the CPU, and enforces CUDA's rules.

Tensors of the two devices do not mix, and numpy cannot read the GPU's. A non-blocking copy from
pinned memory lands only when someone waits. A CUDA graph replays operations on the memory that it
recorded them on, with no Python, and none may run once another was freed. It says nothing about
speed.
"""

import contextlib
import ctypes
import os
import sys
import uuid
import warnings
from types import SimpleNamespace
from unittest import mock

import onnx
import onnxruntime as ort
import torch
from torch._C import DisableTorchFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from rleval.backends.devices.cuda import driver as cuda_driver
from rleval.backends.devices.cuda import graphs as torch_capture
from rleval.backends.devices.cuda.onnx_runtime import PROVIDER as CUDA
from rleval.backends.onnx.backend import OnnxBackend
from rleval.backends.torch.backend import CompiledTorchBackend, RllibBackend, TorchBackend

GPU = torch.device("cuda:0")
WAITING = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "nonzero"}
#: Their tensors may be on both devices.
MIXING = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to"}


def marked(tensor, mark):
    with DisableTorchFunction():
        return getattr(tensor.untyped_storage(), mark, False)


def mark(tensor, name):
    with DisableTorchFunction():
        setattr(tensor.untyped_storage(), name, True)
    return tensor


def tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def is_cuda(device):
    return device is not None and torch.device(device).type == "cuda"


class Device(TorchFunctionMode):
    def __init__(self, capability=9, has_cudnn=True):
        self.capability, self.has_cudnn = capability, has_cudnn
        self.in_flight, self.pinned, self.compiled_outputs = [], [], []
        self.sync_mode, self.recording = "default", False
        self.failed_recordings = self.replays = self.freed_graphs = 0

    def synchronize(self, device=None):
        assert not self.recording
        with DisableTorchFunction():
            while self.in_flight:
                torch.Tensor.copy_(*self.in_flight.pop(0))

    def wait(self):
        self.failed_recordings += self.recording
        if self.recording or self.sync_mode == "error":
            raise RuntimeError("called a synchronizing CUDA operation")
        self.synchronize()

    def is_pinned(self, tensor):
        return any(tensor.data_ptr() == known.data_ptr() for known in self.pinned)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "").partition(".")[0]
        given = tensors((args, kwargs))
        on_gpu = [marked(tensor, "on_gpu") for tensor in given]
        if name == "__get__" and on_gpu[0]:
            facts = {"device": GPU, "is_cuda": True, "is_cpu": False}
            return (
                facts.get(func.__self__.__name__)
                if func.__self__.__name__ in facts
                else func(*args)
            )
        if name in MIXING:
            return func(*args, **kwargs)
        if name == "pin_memory":
            self.pinned.append(args[0].clone())
            return self.pinned[-1]
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, args, kwargs, on_gpu[0])
        if name == "copy_" and on_gpu == [False, True]:
            if kwargs.get("non_blocking") and self.is_pinned(args[0]):
                self.in_flight.append(args[:2])
                return args[0]
            self.wait()
        if name == "copy_":
            return func(*args, **kwargs)
        asserted = name == "_assert_tensor_metadata" and kwargs.pop("device", None)
        if asserted and torch.device(asserted) != (GPU if on_gpu[0] else torch.device("cpu")):
            raise RuntimeError(f"Tensor device mismatch! Expected: {asserted}")
        if name in ("numpy", "__array__") and any(on_gpu):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name in WAITING and any(on_gpu):
            self.wait()
        # A scalar may stay on the CPU, and so may an index.
        stray = [t for t, placed in zip(given, on_gpu, strict=True) if not placed and t.dim()]
        indexing = name in ("__getitem__", "__setitem__") and on_gpu[0]
        if any(on_gpu) and stray and not indexing:
            raise RuntimeError(f"{name}: expected all tensors on one device, found cuda:0 and cpu")
        device = kwargs.get("device")
        if is_cuda(device):
            kwargs["device"] = "cpu"
            if name in ("tensor", "as_tensor") and not any(on_gpu):
                self.wait()
                return mark(func(*args, **kwargs).clone(), "on_gpu")
        result = func(*args, **kwargs)
        if is_cuda(device) or (any(on_gpu) and device is None):
            for tensor in tensors(result):
                mark(tensor, "on_gpu")
        return result

    def move(self, name, args, kwargs, was_on_gpu):
        device, dtype = name, None
        if name in ("to", "type_as"):
            device, dtype = kwargs.get("device"), kwargs.get("dtype")
            for value in args[1:]:
                if isinstance(value, torch.Tensor):
                    device, dtype = GPU if marked(value, "on_gpu") else "cpu", value.dtype
                elif isinstance(value, torch.dtype):
                    dtype = value
                elif isinstance(value, str | torch.device):
                    device = value
        to_gpu = was_on_gpu if device is None else is_cuda(device)
        if to_gpu != was_on_gpu and not kwargs.get("non_blocking"):
            self.wait()
        result = args[0].to(dtype or args[0].dtype, copy=to_gpu != was_on_gpu)
        return mark(result, "on_gpu") if to_gpu else result

    def compile(self, network, mode=None, **_):
        """With CUDA graphs of its own, a compiled call overwrites the last one's outputs."""

        def overwriting(*inputs):
            for output in self.compiled_outputs:
                output.fill_(torch.nan)
            self.compiled_outputs = [output.clone() for output in network(*inputs)]
            return self.compiled_outputs

        return overwriting if mode == "reduce-overhead" else network


class CudaGraph(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self.device, self.operations = device, []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if not func.is_view:
            # Aliases, which keep today's memory and shape whatever becomes of the tensors.
            call = tree_map_only(torch.Tensor, torch.detach, (args, kwargs or {}, result))
            self.operations.append((func, *call))
        return result

    def __del__(self):
        self.device.failed_recordings += self.device.recording
        self.device.freed_graphs += 1

    def capture_begin(self, capture_error_mode):
        self.device.recording = True
        self.__enter__()

    def capture_end(self):
        self.__exit__(None, None, None)
        self.device.recording = False
        if not self.operations:
            warnings.warn("The CUDA Graph is empty.", stacklevel=1)

    def replay(self):
        assert not self.device.freed_graphs, "the stream's workspace went with another graph"
        self.device.replays += 1
        with DisableTorchFunction(), torch.no_grad():
            for func, args, kwargs, result in self.operations:
                for old, new in zip(tensors(result), tensors(func(*args, **kwargs)), strict=True):
                    old.copy_(new)


class Driver:
    """libcuda, as far as rleval calls it. Its results are 0 for success."""

    def __init__(self, device):
        self.device, self.blocks = device, []

    def cuInit(self, flags):
        return 0

    def cuDeviceGet(self, device, index):
        device[0] = int(os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[index])

    def cuDeviceGetUuid_v2(self, raw, device):
        raw.raw = uuid.UUID(int=device.value).bytes

    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = self.device.capability

    def cuMemHostAlloc(self, address, size, flags):
        self.blocks.append(ctypes.create_string_buffer(size.value))
        address[0] = ctypes.addressof(self.blocks[-1])

    def cuMemFreeHost(self, address):
        return 0

    def cuMemcpyDtoH_v2(self, host, source, size):
        ctypes.memmove(host, source.value, size.value)


def onnx_runtime(device):
    """Stand-ins for its sessions and values, which do a GPU's work on the CPU provider."""
    session_class, from_numpy = ort.InferenceSession, ort.OrtValue.ortvalue_from_numpy

    def open_session(model, options=None, providers=None, **settings):
        if not (providers and providers[0][0] == CUDA):
            return session_class(model, options, providers, **settings)
        operators = {node.op_type for node in onnx.load_from_string(model).graph.node}
        session = session_class(model, options, ["CPUExecutionProvider"])
        session.get_providers = lambda: [CUDA]
        session.get_provider_graph_assignment_info = list
        if "Conv" in operators and not device.has_cudnn:
            session.run = mock.Mock(side_effect=RuntimeError("cuDNN is unavailable"))
        if providers[0][1].get("enable_cuda_graph"):
            if operators & {"If", "Loop"}:
                raise RuntimeError("This session cannot use the graph capture feature")
            session.run = mock.Mock(side_effect=RuntimeError("a graph needs bound buffers"))
            binding, real, recorded = session.io_binding(), session._sess, []

            def replay(given, run_options):
                recorded.append(given)
                real.run_with_iobinding(recorded[0], run_options)
                device.replays += 1

            session.io_binding = mock.Mock(side_effect=[binding])
            session._sess = SimpleNamespace(run_with_iobinding=replay)
        return session

    def value(array, place="cpu", index=0):
        return from_numpy(array.copy() if place == "cuda" else array)

    open_session.get_provider_graph_assignment_info = list
    return open_session, value


@contextlib.contextmanager
def simulated_gpu(**traits):
    device, autocast = Device(**traits), torch.autocast
    driver, (open_session, value) = Driver(device), onnx_runtime(device)
    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "set_device": lambda index: None,
        "get_device_capability": lambda index: (device.capability, 0),
        "is_current_stream_capturing": lambda: device.recording,
        "synchronize": device.synchronize,
        "set_sync_debug_mode": lambda mode: setattr(device, "sync_mode", mode),
        "default_stream": lambda device: None,
        "stream": lambda stream: contextlib.nullcontext(),
        "CUDAGraph": lambda: CudaGraph(device),
    }
    runtime = {
        "InferenceSession": open_session,
        "get_available_providers": lambda: [CUDA],
        "preload_dlls": lambda: None,
    }
    with (
        mock.patch.multiple(torch.cuda, **cuda),
        mock.patch.multiple(ort, **runtime),
        mock.patch.object(ort.OrtValue, "ortvalue_from_numpy", value),
        mock.patch.object(cuda_driver, "_library", lambda: driver),
        mock.patch.object(torch_capture, "_recording_stream", lambda: None),
        mock.patch.object(torch_capture, "_GRAPHS", []),
        mock.patch.object(torch, "compile", device.compile),
        mock.patch.dict(os.environ, CXX=sys.executable),  # it needs no compiler
        mock.patch.object(torch, "autocast", lambda _, *a, **k: autocast("cpu", *a, **k)),
        torch.backends.mkldnn.flags(enabled=False),  # its LSTM has no fp16 on most CPUs
        device,
    ):
        yield device


class InWorker:
    """A backend that gives its worker's process the device, for whole commands."""

    plugged_in = None

    def prepare(self, target):
        if target.on_gpu and not InWorker.plugged_in:
            InWorker.plugged_in = simulated_gpu()
            InWorker.plugged_in.__enter__()
        super().prepare(target)


class Rllib(InWorker, RllibBackend): ...


class Torch(InWorker, TorchBackend): ...


class CompiledTorch(InWorker, CompiledTorchBackend): ...


class Onnx(InWorker, OnnxBackend): ...


#: Rows for `rleval.backends.BACKENDS`.
SIMULATED_BACKENDS = {
    "rllib": "simulated_gpu:Rllib",
    "torch": "simulated_gpu:Torch",
    "torch-compile": "simulated_gpu:CompiledTorch",
    "onnx": "simulated_gpu:Onnx",
}
