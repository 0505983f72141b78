"""What can be read off an ONNX model without running it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import TensorProto

from rleval.backends.onnx.weights import parameters_by_node
from rleval.messages.errors import BadInput, summarize
from rleval.result.fields import PortSpec

INTEGER_OPERATORS = ("QLinear", "QuantizeLinear", "Integer", "QGemm", "DynamicQuantize")


@dataclass(frozen=True)
class Signature:
    """One input or output. A free axis is its name, which may be empty."""

    name: str
    #: None for anything but an array of numbers.
    dtype: str | None
    #: None if the model does not say.
    axes: tuple[int | str, ...] | None

    def as_json(self) -> PortSpec:
        shape = None if self.axes is None else [axis or "free" for axis in self.axes]
        return {"name": self.name, "dtype": self.dtype, "shape": shape}


def parse(data: bytes, name: str, fix: str) -> Any:
    """The model, without any weights that it keeps in other files."""
    try:
        model = onnx.load_from_string(data)
    except Exception as error:  # a parser fed arbitrary bytes can raise anything
        raise BadInput(
            f"{name} is truncated, damaged or no ONNX model ({summarize(error, 120)}).", fix
        ) from error
    if not (model.graph.output and model.opset_import):
        raise BadInput(f"{name} is truncated, damaged or no ONNX model: it has no graph.", fix)
    return model


def tensors_in(message: Any) -> Iterator[Any]:
    """Wherever they are: weights, constants, and those of branches and functions."""
    if isinstance(message, TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            children = [value] if hasattr(value, "ListFields") else value  # one message, or a list
            for child in children:
                yield from tensors_in(child)


def external_tensors(model: Any) -> list[Any]:
    return [t for t in tensors_in(model) if t.data_location == TensorProto.EXTERNAL]


def signatures(model: Any) -> tuple[list[Signature], list[Signature]]:
    """The inputs and the outputs. Early versions of ONNX also list the weights as inputs."""
    weights = {weight.name for weight in model.graph.initializer}
    inputs = [signature_of(value) for value in model.graph.input if value.name not in weights]
    return inputs, [signature_of(value) for value in model.graph.output]


def signature_of(value: Any) -> Signature:
    array = value.type.tensor_type
    dtype = None
    axes = None
    if array.elem_type in onnx.helper.get_all_tensor_dtypes():
        numpy_type = onnx.helper.tensor_dtype_to_np_dtype(array.elem_type)
        dtype = numpy_type.name if numpy_type.isbuiltin == 1 and numpy_type.kind in "biuf" else None
    if array.HasField("shape"):
        axes = tuple(
            axis.dim_value
            if axis.HasField("dim_value") and axis.dim_value >= 0
            else str(axis.dim_param)
            for axis in array.shape.dim
        )
    return Signature(str(value.name), dtype, axes)


def precision_of(model: Any) -> str:
    if any(word in str(node.op_type) for node in model.graph.node for word in INTEGER_OPERATORS):
        return "int8"
    halved = any(tensor.data_type == TensorProto.FLOAT16 for tensor in tensors_in(model))
    return "fp16" if halved else "fp32"


def weight_shapes(model: Any) -> dict[str, list[int]]:
    """Of its parameters, by the names that they are stored under."""
    shapes: dict[str, list[int]] = {}
    for parameters in parameters_by_node(model.graph):
        for used_as, tensor in parameters.items():
            name = tensor.name if tensor.name and tensor.name not in shapes else used_as
            shapes[str(name)] = list(tensor.dims)
    return shapes
