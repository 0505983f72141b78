"""What an ONNX model's free axes mean, as far as their names and the graph say.

The graph is asked by giving each axis a length that nothing else has, and following that through
ONNX's shape inference.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rleval.backends.onnx.reading import Signature
from rleval.backends.onnx.weights import CONVOLUTIONS, RECURRENT
from rleval.sources.onnx_file.fixed_batch import (
    Shapes,
    inferred_shapes,
    layer_rows,
    steps_and_rows,
)
from rleval.sources.onnx_file.flow import inputs_behind

BATCH_NAME = re.compile(r".*batch.*|bs|(n|num)_?envs?", re.IGNORECASE)
TIME_NAME = re.compile(r"t|time|(n_|num_)?time_?steps?", re.IGNORECASE)
#: Names that exporters make up, and the two letters that are often a batch, but not always.
VAGUE_NAME = re.compile(
    r"[nb]|.*\.\d+|unk__\d+|[sud]\d+|.*(dynamic|dim).*\d|none|\?|-1", re.IGNORECASE
)
#: Primes that are unlikely to be the width of a layer.
MARKS = (1009, 1013, 1019, 1021, 1031, 1033, 1039, 1049, 1051, 1061, 1063, 1069)
#: A recurrent layer's inputs from this one on are its first state.
FIRST_STATE = 5


class FreeAxes(NamedTuple):
    """Their names. Any other free axis has a length that only the user knows."""

    batch: frozenset[str] = frozenset()
    #: Those that hold one step in each call.
    time: frozenset[str] = frozenset()


def with_names(signature: Signature) -> Signature:
    """An unnamed axis is called after its input and its place there, such as image.2."""
    if signature.axes is None:
        return signature
    axes = (
        f"{signature.name}.{i}" if axis == "" else axis for i, axis in enumerate(signature.axes)
    )
    return replace(signature, axes=tuple(axes))


def free_names(inputs: Sequence[Signature]) -> list[str]:
    return list(dict.fromkeys(a for each in inputs for a in each.axes or () if isinstance(a, str)))


def read_axes_of(model: Any, inputs: Sequence[Signature], outputs: Sequence[Signature]) -> FreeAxes:
    """It changes the shapes in the model."""
    names = free_names(inputs)
    if not names:
        return FreeAxes()
    marks = dict(zip(names, MARKS, strict=False))
    shapes = _shapes_with(model, inputs, marks)
    marked = {mark: name for name, mark in marks.items()}
    in_layers: set[str] = set()
    stepped: dict[str, bool] = {}
    behind = inputs_behind(model.graph, [each.name for each in inputs])
    for node in model.graph.node:
        if node.op_type in RECURRENT and (shape := shapes.get(node.input[0])):
            steps, rows = steps_and_rows(node, shape)
            in_layers |= {marked[rows]} if rows in marked else set()
            if steps in marked:  # without a state to carry, it needs the whole history each time
                has_state = any(behind.get(name) for name in node.input[FIRST_STATE:])
                stepped[marked[steps]] = stepped.get(marked[steps], True) and has_state
    time = {name for name, has_state in stepped.items() if has_state}
    for name in marks.keys() - stepped.keys():
        if TIME_NAME.fullmatch(name) and not _mixes(model, shapes, marks[name]):
            time.add(name)
    batch = set(filter(BATCH_NAME.fullmatch, names))
    if not batch:
        batch = _one_in_each(inputs, in_layers, not_these=time | stepped.keys())
        shapes = _shapes_with(model, inputs, marks | dict.fromkeys(batch, MARKS[-1]))
        if not (in_layers or _keeps_rows_apart(model, shapes, outputs, MARKS[-1])):
            batch = set()
    return FreeAxes(frozenset(batch | in_layers), frozenset(time - batch))


def _shapes_with(model: Any, inputs: Sequence[Signature], lengths: Mapping[str, int]) -> Shapes:
    by_name = {each.name: each.axes or () for each in inputs}
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        for dim, axis in zip(dims, by_name.get(value.name, ()), strict=False):
            if isinstance(axis, str) and axis in lengths:
                dim.dim_value = lengths[axis]
    del model.graph.value_info[:]
    for value in model.graph.output:
        value.type.tensor_type.ClearField("shape")
    return inferred_shapes(model)


def _one_in_each(
    inputs: Sequence[Signature], known: Collection[str], not_these: Collection[str]
) -> set[str]:
    """An axis of each input that could be the batch. Empty if an input has none."""
    found = set()
    for place, each in enumerate(inputs):
        axes = each.axes or ()
        if all(axis == 1 for axis in axes) or set(axes) & set(known):
            continue
        # In a state, the batch can follow an axis of layers. So it can an axis of time.
        may_be_second = place > 0 or axes[0] in not_these
        leading = [axis for axis in axes[: 1 + may_be_second] if axis not in not_these]
        vague = [axis for axis in leading if isinstance(axis, str) and VAGUE_NAME.fullmatch(axis)]
        if not vague:
            return set()
        found.add(vague[0])
    return found


def _keeps_rows_apart(model: Any, shapes: Shapes, outputs: Sequence[Signature], mark: int) -> bool:
    """Whether each layer works on all rows of the marked axis, and an output has a row for each."""

    def has_rows(output: Signature) -> bool:
        if output.name in shapes:
            return mark in shapes[output.name]
        return output.axes is None or any(isinstance(axis, str) for axis in output.axes[:2])

    is_whole = all(rows % mark == 0 for rows in layer_rows(model, shapes))
    return is_whole and not _mixes(model, shapes, mark) and any(map(has_rows, outputs))


def _mixes(model: Any, shapes: Shapes, mark: int) -> bool:
    """Whether attention, a convolution or a softmax works across the marked axis."""
    for node in model.graph.node:
        shape = shapes.get(node.input[0], ()) if node.input else ()
        if node.op_type in CONVOLUTIONS and mark in shape[2:]:
            return True
        if node.op_type in ("Softmax", "LogSoftmax") and shape:
            axis = next((each.i for each in node.attribute if each.name == "axis"), -1)
            if shape[axis] == mark:
                return True
    return any(shape.count(mark) > 1 for shape in shapes.values())
