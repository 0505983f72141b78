"""Tries ONNX Runtime's GPU on a tiny model, so that no network is blamed for the machine."""

import contextlib
import io

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper

from rleval.backends.engine import Target
from rleval.backends.gpu import cuda_driver
from rleval.backends.gpu.facts import require_tf32
from rleval.backends.onnx.engine import CUDA, no_gpu, open_session
from rleval.messages.errors import NoGpu, Unsupported, summarize
from rleval.system.installation import ONNX_RUNTIMES, installed_versions, onnxruntime_clash

#: Each library is loaded only when an operator that needs it first runs.
LIBRARIES = {"CUDA": "MatMul", "cuDNN": "Conv"}
SHAPE = (1, 1, 2, 2)


def require_gpu(target: Target) -> None:
    _require_gpu_build(target)
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its failures
        ort.preload_dlls()
    for library, operator in LIBRARIES.items():
        try:
            session = open_session(_model_of(operator), target, None)
            session.run(None, {name: np.ones(SHAPE, np.float32) for name in "ab"})
        except NoGpu:
            raise
        except Exception as error:  # its errors share no base class
            raise no_gpu(target, f"{library} did not start ({summarize(error, 160)})") from error
    if target.precision == "tf32":
        require_tf32(target, cuda_driver.compute_capability(target.gpu_index))


def _require_gpu_build(target: Target) -> None:
    """Another backend may still reach the GPU, so only this one's runs are skipped."""
    start = f"--device {target.device} cannot be used with onnx"
    if CUDA not in ort.get_available_providers():
        raise onnxruntime_clash(installed_versions(*ONNX_RUNTIMES)) or Unsupported(
            f"{start}: this onnxruntime is the CPU build.",
            "Use --device cpu, or run `pip uninstall onnxruntime` and then "
            "`pip install onnxruntime-gpu`.",
        )
    if not hasattr(ort.InferenceSession, "get_provider_graph_assignment_info"):
        raise Unsupported(
            f"{start}: ONNX Runtime {ort.__version__} cannot say where it put each layer.",
            "Use --device cpu, or run `pip install --upgrade onnxruntime-gpu`.",
        )


def _model_of(operator: str) -> bytes:
    inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE) for name in "ab"]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * len(SHAPE))
    graph = helper.make_graph(
        [helper.make_node(operator, ["a", "b"], ["y"])], "probe", inputs, [output]
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())
