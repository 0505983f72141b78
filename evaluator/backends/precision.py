"""Lower the precision of an ONNX model."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from evaluator.errors import Unsupported, summarize

Feed = dict[str, np.ndarray]


def to_fp16(model: bytes) -> bytes:
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    converted = OnnxModel(
        convert_float_to_float16(onnx.load_from_string(model), keep_io_types=True)
    )
    converted.topological_sort()
    return bytes(converted.model.SerializeToString())


def to_int8(model: bytes, feeds: Iterable[Feed]) -> bytes:
    """Static quantization of the convolutions and dense layers, calibrated on `feeds`."""
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as scratch:
        folded, quantized = Path(scratch, "folded.onnx"), Path(scratch, "int8.onnx")
        # Fold padding and transposes first, or they would sit between quantized layers as floats.
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folded)
        session = ort.InferenceSession(model, options, ["CPUExecutionProvider"])
        used = [entry.name for entry in session.get_inputs()]
        pending = ({name: feed[name] for name in used} for feed in feeds)

        class Reader(quantization.CalibrationDataReader):
            def get_next(self) -> Any:
                return next(pending, None)

        logging.disable(logging.WARNING)
        try:
            quantization.quantize_static(
                folded,
                quantized,
                Reader(),
                quant_format=quantization.QuantFormat.QDQ,
                op_types_to_quantize=["Conv", "Gemm", "MatMul", "Relu"],
                nodes_to_exclude=_last_layers(onnx.load(folded)),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                weight_type=quantization.QuantType.QInt8,
            )
        except Exception as error:  # its errors share no base class
            raise Unsupported(
                f"The network cannot be quantized: {summarize(error)}\nUse --precision fp32."
            ) from error
        finally:
            logging.disable(logging.NOTSET)
        result = onnx.load(quantized)
    if not any(node.op_type == "QuantizeLinear" for node in result.graph.node):
        raise Unsupported("The network has no hidden layer to quantize.\nUse --precision fp32.")
    return bytes(result.SerializeToString())


def _last_layers(model: Any) -> list[str]:
    """Output layers are small, and rounding their results to 256 levels would flip actions."""
    feeds_a_layer: set[str] = set()
    last = []
    for node in reversed(model.graph.node):
        is_layer = node.op_type in ("Conv", "Gemm", "MatMul")
        leads_to_one = not feeds_a_layer.isdisjoint(node.output)
        if is_layer and not leads_to_one:
            last.append(node.name)
        if is_layer or leads_to_one:
            feeds_a_layer.update(node.input)
    return last
