"""Read an ONNX file, and find out what its axes mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rleval.backends.onnx.reading import (
    Signature,
    external_tensors,
    parse,
    precision_of,
    signatures,
    weight_shapes,
)
from rleval.backends.onnx.weights import parameters_by_node
from rleval.messages.errors import BadInput, summarize
from rleval.result.model import Agreement
from rleval.sources.onnx_file.fixed_batch import fixed_batch
from rleval.sources.onnx_file.flow import inputs_behind, steering_inputs
from rleval.sources.onnx_file.free_axes import (
    BATCH_NAME,
    FreeAxes,
    free_names,
    read_axes_of,
    with_names,
)
from rleval.system.files import read_file

#: An ONNX model in one piece cannot be larger.
MAX_BYTES = 2**31 - 1
COPY_AGAIN = "Copy it again, or export it anew."


@dataclass
class FileGraph:
    """What the file holds."""

    path: Path
    #: The model with all its weights.
    data: bytes
    inputs: list[Signature]
    outputs: list[Signature]
    precision: str
    weights: dict[str, list[int]]
    #: The one batch size at which it runs, or None if any will do.
    batch: int | None = None
    batch_is_guess: bool = False
    axes: FreeAxes = field(default_factory=FreeAxes)
    #: Those that the user gave for free axes.
    lengths: dict[str, int] = field(default_factory=dict)
    #: The inputs whose values change the work of a call, each with the operator that they steer.
    steering: dict[str, str] = field(default_factory=dict)
    #: For each output: the inputs whose values it is computed from.
    behind: dict[str, set[str]] = field(default_factory=dict)
    #: The roles of those ports that --port or a bundle's manifest settles.
    roles: dict[str, str] = field(default_factory=dict)
    #: Of the inputs that are known not to start an episode at zero.
    initial: dict[str, np.ndarray] = field(default_factory=dict)
    #: With its checkpoint, if it was set against one.
    agreement: Agreement | None = None

    @property
    def port_names(self) -> list[str]:
        return [each.name for each in (*self.inputs, *self.outputs)]

    def matrices(self) -> list[np.ndarray]:
        """The weights of its layers, without those that are quantized."""
        graph = onnx.load_from_string(self.data).graph
        stored = (each for own in parameters_by_node(graph) for each in own.values())
        arrays = map(onnx.numpy_helper.to_array, stored)
        return [each for each in arrays if each.dtype.kind == "f" and each.squeeze().ndim > 1]

    def with_axes(self, given: Mapping[str, int | None]) -> "FileGraph":
        """With the user's lengths. None stands for the batch."""
        own = {name: given[name] for name in free_names(self.inputs) if name in given}
        lengths = {name: length for name, length in own.items() if length}
        for name in filter(BATCH_NAME.fullmatch, lengths):
            raise BadInput(
                f"The axis {name} of {self.path} is its batch, which --axis does not set.",
                "Give `rleval forward` a --batch-size.",
            )
        batch = (self.axes.batch | own.keys()) - lengths.keys()
        graph = replace(self, axes=FreeAxes(batch, self.axes.time - own.keys()), lengths=lengths)
        if batch:
            return replace(graph, batch=None, batch_is_guess=False)
        return replace(graph, batch=self.batch or 1)

    def read_as_batch_of(self, size: int) -> "FileGraph":
        """With the user's reading of a fixed input in place of a guess, if its shape allows it."""
        # A batch is one of the first two axes, and never the last. Or there is none.
        leading_axes = (self.inputs[0].axes or ())[:-1][:2]
        if self.batch_is_guess and (size == 1 or size in leading_axes):
            return replace(self, batch=size, batch_is_guess=False)
        return self

    def batch_axis(self, signature: Signature) -> int | None:
        """None for an input that is the same for the whole batch."""
        axes = signature.axes or ()
        if self.batch is None:
            return next((i for i, axis in enumerate(axes) if axis in self.axes.batch), None)
        # A batch can follow an axis of time or of layers. But with batch size 1, only the first
        # axis counts, since another of length 1 may mean something else.
        leading = axes[:1] if self.batch == 1 else axes[:2]
        return leading.index(self.batch) if self.batch in leading else None


def read_graph(path: Path) -> FileGraph:
    if not path.exists():
        raise BadInput(f"{path} does not exist.", "Check the path.")
    data = read_file(path, MAX_BYTES, COPY_AGAIN, "Time a smaller network.")
    model = parse(data, str(path), COPY_AGAIN)
    if external := external_tensors(model):
        _take_in(external, path, MAX_BYTES - len(data))
        data = model.SerializeToString()
    inputs, outputs = signatures(model)
    inputs = list(map(with_names, inputs))
    if not inputs:
        raise BadInput(f"{path} has no input.", "Give a network that takes observations.")
    try:
        weights = weight_shapes(model)
        saved = FileGraph(path, data, inputs, outputs, precision_of(model), weights)
        names = [each.name for each in inputs]
        saved.steering = steering_inputs(model.graph, names)
        behind = inputs_behind(model.graph, names)
        saved.behind = {each.name: behind.get(each.name, set()) for each in outputs}
        saved.axes = read_axes_of(model, inputs, outputs)
        if not saved.axes.batch:
            saved.batch, saved.batch_is_guess = fixed_batch(model, inputs[0], outputs)
    except Exception as error:  # the model's nodes can hold anything
        raise BadInput(f"{path} is damaged ({summarize(error, 120)}).", COPY_AGAIN) from error
    return saved


def _take_in(tensors: list[Any], path: Path, room: int) -> None:
    """Weights in files beside the model. ONNX's own loader refuses any outside that folder."""
    from onnx import external_data_helper

    try:
        for tensor in tensors:
            info = external_data_helper.ExternalDataInfo(tensor)
            file = path.parent / info.location
            room -= info.length or (file.stat().st_size if file.is_file() else 0)
            if room < 0:
                raise BadInput(
                    f"{path} with its external weights is over the limit of 2 GiB.",
                    "Time a smaller network.",
                )
        for tensor in tensors:
            external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    except BadInput:
        raise
    except Exception as error:  # the model's entries can hold anything
        raise BadInput(
            f"{path} keeps weights in another file, which cannot be read "
            f"({summarize(error, 200)}).",
            "Put that file in the same folder as the model.",
        ) from error
