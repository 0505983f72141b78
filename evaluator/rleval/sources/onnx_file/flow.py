"""Where the values of an ONNX model's inputs go."""

from collections.abc import Sequence
from typing import Any

from rleval.backends.onnx.weights import RECURRENT

#: Their outputs follow from the shape of their input alone.
OF_SHAPES = {"Shape", "Size"}
#: By operator: the inputs whose values decide how much work it, or what follows it, does.
STEERING = {
    "If": (0,),
    "Loop": (0, 1),
    "NonZero": (0,),
    "Unique": (0,),
    "Compress": (1,),
    "NonMaxSuppression": (0, 1),
    "Range": (0, 1, 2),
    **dict.fromkeys(RECURRENT, (4,)),
}


def inputs_behind(graph: Any, inputs: Sequence[str]) -> dict[str, set[str]]:
    """For each tensor: the inputs whose values it is computed from."""
    behind = {name: {name} for name in inputs}
    for node in graph.node:
        if node.op_type not in OF_SHAPES:
            own = set().union(*(behind.get(name, ()) for name in _all_inputs(node)))
            behind |= dict.fromkeys(filter(None, node.output), own)
    return behind


def _all_inputs(node: Any) -> list[str]:
    """A branch or a loop also reads tensors from around it."""
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _all_inputs(each))]


def steering_inputs(graph: Any, inputs: Sequence[str]) -> dict[str, str]:
    """The inputs whose values change the work of a call, each with the operator that they steer."""
    behind = inputs_behind(graph, inputs)
    found: dict[str, str] = {}
    for node in graph.node:
        steering = [
            name for i, name in enumerate(node.input) if i in STEERING.get(node.op_type, ())
        ]
        for name in steering:
            found = dict.fromkeys(behind.get(name, ()), str(node.op_type)) | found
    return found
