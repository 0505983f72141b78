"""The backend that runs on ONNX Runtime."""

from rleval.backends.backend import Backend, Calibration, Engines, Model
from rleval.backends.devices.device import device_of
from rleval.backends.engine import Target


class OnnxBackend(Backend):
    cpu_precisions = ("fp32", "int8")
    gpu_precisions = ("fp32", "tf32", "fp16")
    fuses = True
    startup_key = "export_s"

    def prepare(self, target: Target) -> None:
        device_of(target).prepare_onnx(target)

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
