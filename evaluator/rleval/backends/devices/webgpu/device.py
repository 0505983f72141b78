"""WebGPU's row in the table of devices."""

from typing import Any

from rleval.backends.devices.device import Device, OnnxModel
from rleval.backends.engine import Engine, Target
from rleval.system.installation import installed_versions

PACKAGE = "onnxruntime-ep-webgpu"


class WebGpu(Device):
    precisions = ("fp32", "fp16")
    runs_torch = False

    def facts(self, target: Target) -> dict[str, Any]:
        from rleval.backends.devices.webgpu.plugin import adapter_for

        adapter = adapter_for(target)
        return {
            "name": adapter.name,
            "software": adapter.is_software,
            "plugin": installed_versions(PACKAGE).get(PACKAGE),
            "copies_in_forward": True,
        }

    def prepare_onnx(self, target: Target) -> None:
        from rleval.backends.devices.webgpu.plugin import require_webgpu

        require_webgpu(target)

    def onnx_session(self, data: bytes, options: Any, target: Target, records: bool) -> Any:
        from rleval.backends.devices.webgpu.plugin import webgpu_session

        return webgpu_session(data, options, target, records)

    def onnx_engine(self, model: OnnxModel, batch: int, target: Target) -> Engine:
        from rleval.backends.devices.webgpu.engines import fastest_engine

        return fastest_engine(model, batch, target)
