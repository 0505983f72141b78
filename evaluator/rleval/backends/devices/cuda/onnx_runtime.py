"""Finds ONNX Runtime's CUDA provider, and refuses any silent fallback to the CPU."""

import contextlib
import io
from typing import Any

import onnxruntime as ort

from rleval.backends.devices import onnx_checks
from rleval.backends.devices.cuda import OTHER_VENDORS, driver
from rleval.backends.devices.cuda.facts import require_tf32
from rleval.backends.engine import Target
from rleval.messages.errors import NoGpu, Unsupported, summarize
from rleval.system.installation import ONNX_RUNTIMES, installed_versions, onnxruntime_clash

PROVIDER = "CUDAExecutionProvider"
#: Each library is loaded only when an operator that needs it first runs.
LIBRARIES = {"CUDA": "MatMul", "cuDNN": "Conv"}


def _no_cuda(target: Target, why: str) -> NoGpu:
    return NoGpu(
        onnx_checks.cannot_use(target, why),
        f"Use --device cpu, or an NVIDIA GPU with CUDA 13 and cuDNN 9. {OTHER_VENDORS}",
    )


def require_cuda(target: Target) -> None:
    _require_gpu_build(target)
    onnx_checks.require_placement_info(target)
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its failures
        ort.preload_dlls()
    for library, operator in LIBRARIES.items():
        try:
            onnx_checks.try_operator(operator, target)
        except NoGpu:
            raise
        except Exception as error:
            raise _no_cuda(target, f"{library} did not start ({summarize(error, 160)})") from error
    if target.precision == "tf32":
        require_tf32(target, driver.compute_capability(target.gpu_index))


def _require_gpu_build(target: Target) -> None:
    """Another backend may still reach the GPU, so only this one's runs are skipped."""
    if PROVIDER not in ort.get_available_providers():
        raise onnxruntime_clash(installed_versions(*ONNX_RUNTIMES)) or Unsupported(
            onnx_checks.cannot_use(target, "this onnxruntime is the CPU build"),
            "Use --device cpu. For an NVIDIA GPU, run `pip uninstall onnxruntime` and then "
            f"`pip install onnxruntime-gpu`. {OTHER_VENDORS}",
        )


def cuda_session(data: bytes, options: Any, target: Target, records: bool) -> Any:
    options.add_session_config_entry(onnx_checks.RECORD_PLACEMENT, "1")
    settings = {"device_id": target.gpu_index, "use_tf32": int(target.precision == "tf32")}
    settings["enable_cuda_graph"] = int(records)
    session = ort.InferenceSession(data, options, [(PROVIDER, settings)], enable_fallback=False)
    if PROVIDER not in session.get_providers():
        raise _no_cuda(target, "ONNX Runtime found no usable CUDA GPU and fell back to the CPU")
    onnx_checks.check_placement(session, PROVIDER, target)
    return session
