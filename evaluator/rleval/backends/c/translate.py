"""Walk an ONNX graph at batch size 1, and collect the work that depends on the observation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.external_data_helper import uses_external_data
from onnx.reference import ReferenceEvaluator

from rleval.backends.c.layers import LAYERS, look_up
from rleval.backends.c.literals import NotTranslatable
from rleval.backends.c.node import Node
from rleval.backends.c.operators import OPERATORS
from rleval.backends.c.program import Program, Value, Variable
from rleval.backends.engine import Port
from rleval.messages.errors import Unsupported, summarize

TRANSLATORS = OPERATORS | LAYERS
#: These only rearrange the numbers of their first input.
REARRANGING = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Split", "Gather", "GatherElements", "Expand", "Tile"),
}
SHAPE_ONLY = {"Shape", "Size"}
#: These are worked out here if all their inputs are constants, as is every operator above.
CONSTANT_ONLY = {"Constant", "ConstantOfShape", "Range", "Mod", "ReduceProd", "ScatterND", "Pad"}
FOLDABLE = {*TRANSLATORS, *REARRANGING, *CONSTANT_ONLY}
#: A compiler needs about 200 bytes of memory for each number in the source.
MAX_WEIGHTS = 5_000_000


@dataclass(frozen=True)
class Translation:
    """A program, with the graph's names for its inputs and outputs. Those stay out of the C."""

    program: Program
    inputs: list[Port]
    output_names: list[str]
    #: Whether every input and output has the batch as its first axis. Else it runs one call only.
    takes_batches: bool


def translate(model: bytes, ports: Sequence[Port]) -> Translation:
    """Raises Unsupported, with the reason, for a graph that has no C equivalent."""
    try:
        return _translate(onnx.load_from_string(model), ports)
    except NotTranslatable as error:
        raise not_generated(f"it {error}") from error
    except Exception as error:  # ONNX's own evaluator raises anything for a malformed graph
        raise not_generated(f"its graph cannot be followed ({summarize(error, 160)})") from error


def not_generated(why: str) -> Unsupported:
    return Unsupported(
        f"C is generated for fully connected and recurrent networks, and not for this one: {why}.",
        "Use --backend onnx.",
    )


def _translate(model: Any, ports: Sequence[Port]) -> Translation:
    graph = model.graph
    program = Program()
    if any(node.op_type.startswith("Conv") for node in graph.node):
        raise NotTranslatable("has convolutions")
    # The exporter drops inputs that the graph does not read.
    used = [port for port in ports if port.name in {entry.name for entry in graph.input}]
    values: dict[str, Value] = {
        port.name: program.add_input(np.dtype(port.dtype), port.buffer(1).shape) for port in used
    }
    opset = next(entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx"))
    for output in _walk(graph, program, values, opset):
        program.add_output(output)
    if (weights := sum(table.size for table in program.tables.values())) > MAX_WEIGHTS:
        raise NotTranslatable(f"has {weights:,} weights (the limit is {MAX_WEIGHTS:,})")
    names = [entry.name for entry in graph.output]
    return Translation(program, used, names, _is_batch_first(graph, used, program))


def _is_batch_first(graph: Any, ports: Sequence[Port], program: Program) -> bool:
    def fixed_length(entry: Any) -> int:
        return next((axis.dim_value for axis in entry.type.tensor_type.shape.dim), 0)

    # At batch size 1, only what the graph declares tells a batch from another axis of 1.
    lengths = {0, *(fixed_length(entry) for entry in graph.input[:1])}
    return (
        all(port.buffer(2).shape == (2, *port.shape) for port in ports)
        and all(output.shape[:1] == (1,) for output in program.outputs)
        and all(fixed_length(entry) in lengths for entry in graph.output)
    )


def _walk(graph: Any, program: Program, given: dict[str, Value], opset: int) -> list[Value]:
    values = {tensor.name: _numbers(tensor) for tensor in graph.initializer} | given
    for proto in graph.node:
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in proto.attribute}
        inputs = [values[name] if name else None for name in proto.input]
        node = Node(proto.op_type, inputs, attributes, opset)
        if proto.domain not in ("", "ai.onnx"):
            raise NotTranslatable(f"uses the custom operator {node.kind}")
        if node.kind == "If":  # torch's exporter writes one to decide on a shape
            branch = attributes["then_branch" if node.constant(0).all() else "else_branch"]
            results: Sequence[Value] = _walk(branch, program, values, opset)
        else:
            results = _results(proto, node, program)
        values.update(zip(proto.output, results, strict=False))
    return [values[entry.name] for entry in graph.output]


def _results(proto: Any, node: Node, program: Program) -> Sequence[Value]:
    if node.kind == "Constant" and "value" in node.attributes:
        return [_numbers(node.attributes["value"])]
    if node.kind in SHAPE_ONLY:
        return _evaluate(proto, node, [np.empty(node.input(0).shape, np.bool_)])
    if node.kind in FOLDABLE and not any(isinstance(value, Variable) for value in node.inputs):
        if node.kind in ("Softmax", "LogSoftmax") and node.opset < 13:
            return [_old_softmax(node)]
        return _evaluate(proto, node, node.inputs)
    if node.kind == "Gather" and isinstance(node.input(1), Variable):
        return look_up(program, node)
    if node.kind in REARRANGING:
        settings = [
            None if node.optional(i) is None else node.constant(i)
            for i in range(1, len(node.inputs))
        ]
        first = node.input(0)
        assert isinstance(first, Variable)
        moved = _evaluate(proto, node, [first.positions, *settings])
        return [Variable(first.array, positions) for positions in moved]
    if node.kind not in TRANSLATORS:
        raise NotTranslatable(f"uses the operator {node.kind}")
    return TRANSLATORS[node.kind](program, node)


def _old_softmax(node: Node) -> np.ndarray:
    """It spans every axis from the given one on, which ONNX's own evaluator does not know."""
    value = node.constant(0)
    rows = value.reshape(*value.shape[: node.attributes.get("axis", 1)], -1)
    logs = (rows - np.logaddexp.reduce(rows, -1, keepdims=True)).reshape(value.shape)
    return np.asarray(np.exp(logs) if node.kind == "Softmax" else logs)


def _evaluate(proto: Any, node: Node, inputs: Sequence[Any]) -> list[np.ndarray]:
    for attribute in node.attributes.values():
        if isinstance(attribute, onnx.TensorProto):
            _numbers(attribute)
    feeds = {name: value for name, value in zip(proto.input, inputs, strict=True) if name}
    # Given a node alone, the evaluator ignores `opsets` and follows the newest rules.
    ins, outs = ([onnx.ValueInfoProto(name=n) for n in names] for names in (feeds, proto.output))
    graph = onnx.helper.make_graph([proto], "node", ins, outs)
    with np.errstate(all="ignore"):
        results = ReferenceEvaluator(graph, opsets={proto.domain: node.opset}).run(None, feeds)
    return [np.asarray(result) for result in results]


def _numbers(tensor: Any) -> Value:
    if uses_external_data(tensor):
        raise NotTranslatable("keeps its weights in another file")
    return onnx.numpy_helper.to_array(tensor)
