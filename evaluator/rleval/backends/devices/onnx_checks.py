"""Whether ONNX Runtime really computes on a GPU."""

from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import helper

from rleval.backends.engine import Target
from rleval.backends.onnx.engine import open_session
from rleval.messages.errors import NoGpu, Unsupported

CPU = "CPUExecutionProvider"
#: ONNX Runtime leaves to the CPU what the GPU lacks. These must never be there.
HEAVY_OPERATORS = ("Conv", "Gemm", "MatMul", "LSTM", "GRU", "Attention", "Normalization", "Pool")
#: The session's setting with which it says where it put each layer.
RECORD_PLACEMENT = "session.record_ep_graph_assignment_info"
TRIAL_SHAPE = (1, 1, 2, 2)


def cannot_use(target: Target, why: str) -> str:
    return f"--device {target.device} cannot be used with onnx: {why}."


def require_placement_info(target: Target) -> None:
    if not hasattr(ort.InferenceSession, "get_provider_graph_assignment_info"):
        raise Unsupported(
            cannot_use(target, f"ONNX Runtime {ort.__version__} cannot say where it put a layer"),
            "Use --device cpu, or upgrade ONNX Runtime to 1.24.4 or newer.",
        )


def operators_on_cpu(session: Any) -> list[str]:
    return sorted(_operators_by_provider(session).get(CPU, ()))


def _operators_by_provider(session: Any) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for part in session.get_provider_graph_assignment_info():
        found.setdefault(part.ep_name, set()).update(node.op_type for node in part.get_nodes())
    return found


def check_placement(session: Any, provider: str, target: Target) -> None:
    placed = _operators_by_provider(session)
    refused = sorted(placed.get(CPU, ()))
    if placed.get(provider):
        refused = [each for each in refused if any(heavy in each for heavy in HEAVY_OPERATORS)]
    if refused:
        why = f"ONNX Runtime put {', '.join(refused)} on the CPU"
        raise NoGpu(cannot_use(target, why), "Use --device cpu.")


def try_operator(operator: str, target: Target, dtype: str = "float32") -> None:
    """Runs it on two tiny tensors. ONNX Runtime's errors share no base class."""
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    inputs = [helper.make_tensor_value_info(name, kind, TRIAL_SHAPE) for name in "ab"]
    output = helper.make_tensor_value_info("y", kind, [None] * len(TRIAL_SHAPE))
    node = helper.make_node(operator, ["a", "b"], ["y"])
    graph = helper.make_graph([node], "trial", inputs, [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = open_session(model.SerializeToString(), target, None)
    session.run(None, {name: np.ones(TRIAL_SHAPE, dtype) for name in "ab"})
