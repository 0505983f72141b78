"""CUDA's row in the table of devices."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from rleval.backends.devices.cuda import OTHER_VENDORS
from rleval.backends.devices.cuda.facts import gpu_facts, require_tf32
from rleval.backends.devices.device import Device, OnnxModel
from rleval.backends.engine import Engine, Target
from rleval.messages.errors import NoGpu

if TYPE_CHECKING:
    from rleval.backends.torch.graph import Graph


class Cuda(Device):
    precisions = ("fp32", "tf32", "fp16")
    is_assigned_by_ray = True

    def facts(self, target: Target) -> dict[str, Any]:
        return gpu_facts(target)

    def prepare_onnx(self, target: Target) -> None:
        from rleval.backends.devices.cuda.onnx_runtime import require_cuda

        require_cuda(target)

    def onnx_session(self, data: bytes, options: Any, target: Target, records: bool) -> Any:
        from rleval.backends.devices.cuda.onnx_runtime import cuda_session

        return cuda_session(data, options, target, records)

    def onnx_engine(self, model: OnnxModel, batch: int, target: Target) -> Engine:
        from rleval.backends.devices.cuda.onnx_engines import fastest_engine

        return fastest_engine(model, batch, target)

    def prepare_torch(self, target: Target) -> None:
        import torch

        if not torch.cuda.is_available():
            why = (
                f"torch {torch.__version__} is a CPU-only build"
                if torch.version.cuda is None
                else "torch finds no CUDA GPU or driver"
            )
            raise NoGpu(
                f"--device {target.device} cannot be used: {why}.",
                f"Use --device cpu, or an NVIDIA GPU with a CUDA build of torch. {OTHER_VENDORS}",
            )
        if target.gpu_index >= (count := torch.cuda.device_count()):
            raise NoGpu(f"There is no {target.device}: torch sees {count} GPUs.", "Use cuda:0.")
        torch.cuda.set_device(target.gpu_index)
        if target.precision == "tf32":
            require_tf32(target, torch.cuda.get_device_capability(target.gpu_index)[0])
        # cuDNN uses TF32 by default, which would make fp32 mean less here than in ONNX Runtime.
        torch.backends.cuda.matmul.allow_tf32 = target.precision == "tf32"
        torch.backends.cudnn.allow_tf32 = target.precision == "tf32"

    def torch_synchronizer(self) -> Callable[[], None]:
        import torch

        return torch.cuda.synchronize

    def torch_host_buffer(self, array: np.ndarray) -> np.ndarray:
        import torch

        return torch.from_numpy(array).pin_memory().numpy()

    def faster_torch_engines(
        self, graph: "Graph", batch: int, target: Target, network: Callable[..., Any] | None
    ) -> list[Callable[[], Engine]]:
        from rleval.backends.devices.cuda.graphs import CapturedEngine

        return [partial(CapturedEngine, graph, batch, target, network)]
