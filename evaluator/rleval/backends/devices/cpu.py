"""The CPU, which computes on the host's own arrays and is done when a call returns."""

import importlib
from typing import Any

from rleval.backends.devices.device import Device, OnnxModel
from rleval.backends.engine import Engine, Target


class Cpu(Device):
    precisions = ("fp32", "int8")

    def prepare_onnx(self, target: Target) -> None:
        importlib.import_module("rleval.backends.onnx.engine")  # booked as start-up

    def onnx_session(self, data: bytes, options: Any, target: Target, records: bool) -> Any:
        import onnxruntime as ort

        return ort.InferenceSession(data, options, ["CPUExecutionProvider"])

    def onnx_engine(self, model: OnnxModel, batch: int, target: Target) -> Engine:
        from rleval.backends.onnx.engine import OnnxEngine

        return OnnxEngine(model.session, model.ports, model.wanted, batch, target)
