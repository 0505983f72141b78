"""How many observations one call holds, for an ONNX model whose input shapes are all fixed."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import onnx

from evaluator.backends.onnx.reading import Signature, signature_of
from evaluator.backends.onnx.weights import CONVOLUTIONS, PRODUCTS, RECURRENT


class FixedBatch(NamedTuple):
    size: int
    #: The shapes allow another reading, such as one observation of several rows.
    is_guess: bool


def fixed_batch(model: Any, first_input: Signature, outputs: Sequence[Signature]) -> FixedBatch:
    axes = first_input.axes or ()
    if len(axes) < 2:
        return FixedBatch(1, is_guess=False)
    shapes = _inferred_shapes(model)
    layers = [(node, shapes.get(node.input[0])) for node in model.graph.node if node.input]
    for node, shape in layers:
        if node.op_type in RECURRENT and shape:  # these operators name their batch axis
            batch_first = any(each.name == "layout" and each.i for each in node.attribute)
            size = shape[0 if batch_first else 1]
            return FixedBatch(size if size in axes[:2] else 1, is_guess=size not in axes[:2])
    weights = {tensor.name for tensor in model.graph.initializer}
    rows = [_rows(node, shape) for node, shape in layers if shape and node.input[0] not in weights]
    # A layer that is left with one row has mixed all the rows of the input.
    if int(axes[0]) <= 1 or 1 in rows:
        return FixedBatch(1, is_guess=False)
    reaches_an_output = any(axes[0] in (each.axes or ()) for each in outputs)
    return FixedBatch(int(axes[0]) if reaches_an_output else 1, is_guess=True)


def _inferred_shapes(model: Any) -> dict[str, tuple[int, ...]]:
    """Those that can be worked out in full without running the model."""
    graph = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
    shapes = {}
    for each in map(signature_of, (*graph.input, *graph.value_info, *graph.output)):
        if each.axes and all(isinstance(axis, int) for axis in each.axes):
            shapes[each.name] = tuple(map(int, each.axes))
    return shapes


def _rows(node: Any, shape: tuple[int, ...]) -> int | None:
    """How many rows or images a layer works on, given its first input. None for other nodes."""
    if node.op_type in CONVOLUTIONS:
        return shape[0]
    if node.op_type in PRODUCTS:
        transposed = any(each.name == "transA" and each.i for each in node.attribute)
        return shape[-1] if transposed else math.prod(shape[:-1])
    return None
