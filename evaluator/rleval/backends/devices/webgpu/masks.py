"""Keeps a masked action masked.

A policy forbids an action by adding log(0) to its score. WebGPU need not know infinity, and an
adapter can give -88 for that, which a large score outweighs.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LOWEST: dict[int, np.floating] = {
    TensorProto.FLOAT: np.finfo(np.float32).min,
    TensorProto.FLOAT16: np.finfo(np.float16).min,
}
#: From this version of ONNX's operators on, Equal takes floats.
OLDEST_OPSET = 11


def with_firm_masks(data: bytes) -> bytes:
    """The model, in which the logarithm of 0 is the lowest number of its type."""
    model = onnx.load_from_string(data)
    opset = next((each.version for each in model.opset_import if not each.domain), 0)
    if opset < OLDEST_OPSET or all(node.op_type != "Log" for node in model.graph.node):
        return data
    typed = onnx.shape_inference.infer_shapes(model).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*typed.value_info, *typed.output)}
    nodes = []
    for node in typed.node:
        nodes.append(node)
        if node.op_type == "Log" and (kind := types.get(node.output[0], 0)) in LOWEST:
            result = node.output[0]
            plain, zero, lowest, is_zero = (
                f"{result}/{name}" for name in ("plain", "zero", "lowest", "is_zero")
            )
            node.output[0] = plain
            for name, value in ((zero, 0), (lowest, LOWEST[kind])):
                constant = np.array(value, LOWEST[kind].dtype)
                model.graph.initializer.append(numpy_helper.from_array(constant, name))
            nodes.append(helper.make_node("Equal", [node.input[0], zero], [is_zero]))
            nodes.append(helper.make_node("Where", [is_zero, lowest, plain], [result]))
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return bytes(model.SerializeToString())
