"""A model's ONNX form at each precision. The same bytes are timed and exported."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper

from rleval.backends.backend import Calibration, Model
from rleval.backends.engine import Target
from rleval.backends.onnx.engine import onnx_engines
from rleval.messages.errors import Unsupported, summarize

CalibrationBatch = dict[str, np.ndarray]

DENSE_LAYERS = ("Conv", "Gemm", "MatMul")
LAYERS = (*DENSE_LAYERS, "ConvTranspose", "LSTM", "GRU", "RNN")
#: Between two layers these are safe in fp16, which saves a cast out and back.
BETWEEN_LAYERS = (
    *("Relu", "LeakyRelu", "Elu", "Tanh", "Sigmoid", "Add", "Mul", "LayerNormalization"),
    *("MaxPool", "AveragePool", "Pad", "Reshape", "Flatten", "Transpose", "Squeeze", "Unsqueeze"),
    *("Concat", "Split", "Slice", "Gather"),
)


def onnx_at(model: Model, precision: str, calibration: Calibration | None = None) -> bytes:
    """The model with a free batch size. int8 needs the calibration, and the others ignore it."""
    exact = model.as_onnx(None)
    if precision == "int8":
        assert calibration
        return to_int8(exact, calibration(onnx_engines(exact, model, Target("onnx"), None)))
    return to_fp16(exact) if precision == "fp16" else exact


def to_int8(model: bytes, feeds: Iterable[CalibrationBatch]) -> bytes:
    """Static quantization of the convolutions and dense layers, calibrated on `feeds`."""
    from onnxruntime import quantization

    folded = _folded(model)
    used = [entry.name for entry in folded.graph.input]
    pending = ({name: feed[name] for name in used if name in feed} for feed in feeds)

    class Reader(quantization.CalibrationDataReader):
        def get_next(self) -> Any:
            return next(pending, None)

    # Output layers are small, and rounding their results to 256 levels would flip actions.
    hidden = _leading_to(folded.graph, DENSE_LAYERS)
    layers = [node for node in folded.graph.node if node.op_type in DENSE_LAYERS]
    last = [node.name for node in layers if hidden.isdisjoint(node.output)]
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "folded.onnx")
        quantized = Path(scratch, "int8.onnx")
        onnx.save(folded, source)
        logging.disable(logging.WARNING)
        try:
            quantization.quantize_static(
                source,
                quantized,
                Reader(),
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=[*DENSE_LAYERS, "Relu"],
                nodes_to_exclude=last,
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
                # An x86 CPU without VNNI adds pairs of products in 16 bits, which 8-bit weights
                # overflow. 7 bits fit, so the model is right on whichever CPU it ends up.
                reduce_range=True,
            )
        except Exception as error:  # its errors share no base class
            raise Unsupported(
                f"The network cannot be quantized: {summarize(error)}", "Use --precision fp32."
            ) from error
        finally:
            logging.disable(logging.NOTSET)
        result = onnx.load(quantized)
    if not any(node.op_type == "QuantizeLinear" for node in result.graph.node):
        raise Unsupported("The network has no hidden layer to quantize.", "Use --precision fp32.")
    return bytes(result.SerializeToString())


def to_fp16(model: bytes) -> bytes:
    """Halve the layers and what lies between them.

    What comes before the first layer and after the last stays as it is: fp16 has 3 digits and
    ends at 65504, too little for a raw observation, an action mask or exploration noise.
    """
    folded = onnx.shape_inference.infer_shapes(_folded(model))
    graph = folded.graph
    weights = {w.name: w for w in graph.initializer if w.data_type == TensorProto.FLOAT}
    values = (*graph.input, *graph.value_info, *graph.output)
    floats = {v.name for v in values if v.type.tensor_type.elem_type == TensorProto.FLOAT}
    floats |= weights.keys()
    limit = np.finfo(np.float16).max
    small = {n for n, w in weights.items() if np.all(np.abs(numpy_helper.to_array(w)) <= limit)}
    hidden = _leading_to(graph, LAYERS)
    nodes: list[Any] = []
    halves: dict[str, str] = {}

    def halved(name: str) -> str:
        if name not in halves:
            halves[name] = f"{name}.fp16"
            if name in weights:
                array = numpy_helper.to_array(weights[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(array, halves[name]))
            else:
                nodes.append(_cast(name, halves[name], TensorProto.FLOAT16))
        return halves[name]

    from_layers: set[str] = set()
    for node in graph.node:
        inputs = floats.intersection(node.input)
        if node.op_type in LAYERS:
            halve = bool(inputs) and all(name in small for name in inputs & weights.keys())
        else:
            between = not hidden.isdisjoint(node.output) and not from_layers.isdisjoint(inputs)
            halve = between and node.op_type in BETWEEN_LAYERS and inputs <= from_layers | small
        results = [name for name in node.output if name]
        if not (halve and floats.issuperset(results) and node.input[0] in floats):
            nodes.append(node)
            continue
        node.input[:] = [halved(name) if name in floats else name for name in node.input]
        halves |= {name: f"{name}.fp16" for name in results}
        from_layers.update(results)
        node.output[:] = [halves.get(name, name) for name in node.output]
        nodes += [node, *(_cast(halves[name], name, TensorProto.FLOAT) for name in results)]
    if not from_layers:
        raise Unsupported("The network has no layer that can run in fp16.", "Use --precision fp32.")
    _keep_needed(graph, nodes)
    return bytes(folded.SerializeToString())


def _cast(source: str, result: str, to: int) -> Any:
    return helper.make_node("Cast", [source], [result], f"{result}.cast", to=to)


def _keep_needed(graph: Any, nodes: list[Any]) -> None:
    """Make `nodes` the graph's, less the casts and the fp32 weights that nothing reads."""
    needed = {output.name for output in graph.output}
    kept = []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.output):
            kept.append(node)
            needed |= _reads(node)
    weights = [weight for weight in graph.initializer if weight.name in needed]
    graph.CopyFrom(helper.make_graph(kept[::-1], graph.name, graph.input, graph.output, weights))


def _reads(node: Any) -> set[str]:
    """A branch or a loop may also read values that are not among its inputs."""
    inner = [child for attribute in node.attribute for child in attribute.g.node]
    return set(node.input).union(*map(_reads, inner)) - {""}


def _leading_to(graph: Any, layers: tuple[str, ...]) -> set[str]:
    """The values that some layer depends on."""
    found: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in layers or not found.isdisjoint(node.output):
            found |= _reads(node)
    return found


def _folded(model: bytes) -> Any:
    """Without the constant work, padding and transposes that would sit between layers as floats."""
    options = ort.SessionOptions()
    # This level writes only standard operators, and nothing that is particular to this CPU.
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.log_severity_level = 4
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, "folded.onnx"))
        ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)
