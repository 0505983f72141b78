"""Count an ONNX graph's parameters and FLOPs, node by node, without torch."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from rleval.backends.onnx.weights import CONVOLUTIONS, LAYERS, RECURRENT, parameters_by_node
from rleval.profiling.layers import Counts

Shape = tuple[int, ...]


def count_nodes(model: Any, feeds: Mapping[str, np.ndarray], rows: int) -> list[Counts]:
    """For each node of the graph, in order. `feeds` is a batch of `rows` observations."""
    graph = model.graph
    shapes = _shapes(model, feeds)
    result = []
    for node, parameters in zip(graph.node, parameters_by_node(graph), strict=True):
        shape = next((list(shapes[name]) for name in node.output if name in shapes), None)
        result.append(counts := Counts(flops=_flops(node, shapes) // rows, output_shape=shape))
        counts.flops_known = node.op_type in LAYERS or not _hides_products(node)
        for tensor in parameters.values():
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            counts.parameters += math.prod(tensor.dims)
            counts.bytes += math.prod(tensor.dims) * dtype.itemsize
    return result


def _shapes(model: Any, feeds: Mapping[str, np.ndarray]) -> dict[str, Shape]:
    """From one run with every tensor as an output. Shape inference gives up on many reshapes."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    del exposed.graph.output[:]
    names = [name for node in model.graph.node for name in node.output if name]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = ort.InferenceSession(exposed.SerializeToString(), options, ["CPUExecutionProvider"])
    values = session.run(names, {entry.name: feeds[entry.name] for entry in session.get_inputs()})
    arrays = {**feeds, **dict(zip(names, values, strict=True))}
    shapes = {name: a.shape for name, a in arrays.items() if isinstance(a, np.ndarray)}
    return shapes | {tensor.name: tuple(tensor.dims) for tensor in model.graph.initializer}


def _flops(node: Any, shapes: Mapping[str, Shape]) -> int:
    kind = node.op_type
    if kind not in LAYERS:
        return 0
    first = shapes[node.input[0]]
    if kind in RECURRENT:
        weights = sum(math.prod(shapes[name]) for name in node.input[1:3])
        return 2 * math.prod(first[:2]) * weights
    if kind == "ConvTranspose":
        return 2 * math.prod(first) * math.prod(shapes[node.input[1]][1:])
    outputs = math.prod(shapes[node.output[0]])
    if kind in CONVOLUTIONS:
        return 2 * outputs * math.prod(shapes[node.input[CONVOLUTIONS[kind]]][1:])
    transposed = any(a.name == "transA" and a.i for a in node.attribute)
    return 2 * outputs * first[0 if transposed else -1]


def _hides_products(node: Any) -> bool:
    """Whether it may multiply matrices in a way that `_flops` does not know."""
    inner = [n for a in node.attribute if a.HasField("g") for n in a.g.node]
    return (
        any(word in node.op_type for word in ("Einsum", "Attention", "MatMul", "Gemm", "Conv"))
        or node.domain not in ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
        or any(n.op_type in LAYERS or _hides_products(n) for n in inner)
    )
