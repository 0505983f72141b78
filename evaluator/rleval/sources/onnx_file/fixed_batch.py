"""How many observations one call holds, for an ONNX model without a free batch axis."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx

from rleval.backends.onnx.reading import Signature, signature_of
from rleval.backends.onnx.weights import CONVOLUTIONS, PRODUCTS, RECURRENT

#: By tensor, where they can be worked out in full without running the model.
Shapes = dict[str, tuple[int, ...]]


class FixedBatch(NamedTuple):
    size: int
    #: The shapes allow another reading, such as one observation of several rows.
    is_guess: bool


def fixed_batch(model: Any, first_input: Signature, outputs: Sequence[Signature]) -> FixedBatch:
    axes = first_input.axes or ()
    if len(axes) < 2:
        return FixedBatch(1, is_guess=False)
    shapes = inferred_shapes(model)
    for node in model.graph.node:
        if node.op_type in RECURRENT and (shape := shapes.get(node.input[0])):
            _, size = steps_and_rows(node, shape)
            return FixedBatch(size if size in axes[:2] else 1, is_guess=size not in axes[:2])
    # A layer that is left with one row has mixed all the rows of the input.
    if isinstance(axes[0], str) or axes[0] <= 1 or 1 in layer_rows(model, shapes):
        return FixedBatch(1, is_guess=False)
    reaches_an_output = any(axes[0] in (each.axes or ()) for each in outputs)
    return FixedBatch(axes[0] if reaches_an_output else 1, is_guess=True)


def steps_and_rows(recurrent: Any, shape: tuple[int, ...]) -> tuple[int, int]:
    """These operators say which axis of their input is the time, and which the batch."""
    batch_first = any(each.name == "layout" and each.i for each in recurrent.attribute)
    return (shape[1], shape[0]) if batch_first else (shape[0], shape[1])


def layer_rows(model: Any, shapes: Shapes) -> list[int]:
    """How many rows or images each layer works on."""
    weights = {tensor.name for tensor in model.graph.initializer}
    layers = [node for node in model.graph.node if node.input and node.input[0] not in weights]
    rows = (_rows(node, shapes[node.input[0]]) for node in layers if node.input[0] in shapes)
    return [each for each in rows if each is not None]


def inferred_shapes(model: Any) -> Shapes:
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {}
    for each in map(signature_of, (*graph.input, *graph.value_info, *graph.output)):
        if each.axes and all(isinstance(axis, int) for axis in each.axes):
            shapes[each.name] = tuple(map(int, each.axes))
    return shapes


def _rows(node: Any, shape: tuple[int, ...]) -> int | None:
    """Given its first input. None for a node that is no layer."""
    if node.op_type in CONVOLUTIONS:
        return shape[0]
    if node.op_type in PRODUCTS:
        transposed = any(each.name == "transA" and each.i for each in node.attribute)
        return shape[-1] if transposed else math.prod(shape[:-1])
    return None
