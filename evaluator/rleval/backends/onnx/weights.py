"""Tell an ONNX graph's parameters from its other constants: scales, statistics and shapes."""

from collections.abc import Iterator, Sequence
from typing import Any

import onnx

#: By operator, the input that holds its weights.
CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}
PRODUCTS = {"MatMul", "MatMulInteger", "QLinearMatMul", "Gemm", "FusedGemm"}
RECURRENT = {"LSTM", "GRU", "RNN"}
LAYERS = {*CONVOLUTIONS, *PRODUCTS, *RECURRENT, "ConvTranspose"}
#: The inputs that hold parameters, where the others are scales, statistics, limits or sizes.
PARAMETER_INPUTS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear", "Clip", "Pad", "Resize"), (0,)),
    **dict.fromkeys(("MatMulInteger", "ConvInteger"), (1,)),
    **dict.fromkeys(RECURRENT, (1, 2, 3)),
    **dict.fromkeys(("Max", "Min", "Where"), ()),
    "QLinearConv": (3, 8),
    "QLinearMatMul": (3,),
    "BatchNormalization": (1, 2),
}
#: Their weights count for the node that uses the result. torch's exporter stores equal tensors
#: once, and gives each further one through an Identity.
HAND_WEIGHTS_ON = {"Identity", "DequantizeLinear"}


def parameters_by_node(graph: Any) -> list[dict[str, Any]]:
    """For each node, in order: the tensors that it is the first to use as parameters, by name."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    in_layers = {name for node in graph.node if node.op_type in LAYERS for name in node.input}
    quantized = in_layers | {n.output[0] for n in graph.node if n.op_type == "DequantizeLinear"}
    counted: set[str] = set()
    result: list[dict[str, Any]] = []
    for node in graph.node:
        result.append({})
        if node.op_type == "Constant" and node.output[0] in in_layers:
            stored[node.output[0]] = node.attribute[0].t
        elif node.op_type in HAND_WEIGHTS_ON and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
            continue
        for name in _parameter_inputs(node):
            if name not in stored or name in counted:
                continue
            tensor = stored[name]
            is_whole = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).kind in "iub"
            # Whole numbers that are not quantized weights are shapes and indices.
            if tensor.dims and (not is_whole or name in quantized):
                counted.add(name)
                result[-1][name] = tensor
    return result


def _parameter_inputs(node: Any) -> Iterator[str]:
    """With those of the nodes in its branches."""
    positions = PARAMETER_INPUTS.get(node.op_type, range(len(node.input)))
    yield from (node.input[i] for i in positions if i < len(node.input))
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _parameter_inputs(inner)
