"""The backend that runs on ONNX Runtime."""

import importlib

from rleval.backends.backend import Backend, Calibration, Engines, Model
from rleval.backends.engine import Target


class OnnxBackend(Backend):
    cpu_precisions = ("fp32", "int8")
    gpu_precisions = ("fp32", "tf32", "fp16")
    fuses = True
    startup_key = "export_s"

    def prepare(self, target: Target) -> None:
        if target.on_gpu:
            from rleval.backends.onnx.gpu_probe import require_gpu

            require_gpu(target)
        else:
            importlib.import_module("rleval.backends.onnx.engine")  # booked as start-up

    def compile(
        self, model: Model, target: Target, batch: int | None, calibration: Calibration | None
    ) -> Engines:
        from rleval.backends.onnx.engine import onnx_engines

        if target.precision in ("int8", "fp16"):
            from rleval.backends.onnx.precision import onnx_at

            data = onnx_at(model, target.precision, calibration)
        else:
            data = model.as_onnx(batch)
        return onnx_engines(data, model, target, batch)
