"""An ONNX file's inputs, with a length for every axis, and the file as the backends take it."""

import contextlib
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rleval.backends.backend import Model
from rleval.backends.engine import Engine, Port, Target
from rleval.backends.onnx.reading import Signature
from rleval.checkpoint.spaces import MAX_NUMBERS
from rleval.messages.errors import BadInput
from rleval.sources.onnx_file.reading import FileGraph

#: RLlib's name for the input that says how many steps each row holds.
STEP_COUNTS = re.compile(r"seq_?len", re.IGNORECASE)
#: The sizes of the examples that exports are usually traced with.
TRACED_BATCHES = (2, 4, 8, 16, 32)


class NeedsRows(BadInput):
    """A file that runs only on several observations at once."""


@dataclass(frozen=True)
class FilePort(Port):
    """An input whose batch axis need not be the first, and may be missing."""

    batch_axis: int | None = 0

    def buffer(self, batch: int) -> np.ndarray:
        return np.array(self.arrange(super().buffer(batch)), order="C")

    def arrange(self, rows: np.ndarray) -> np.ndarray:
        """From a row for each observation to the file's own order of axes."""
        return rows[0, ...] if self.batch_axis is None else np.moveaxis(rows, 0, self.batch_axis)

    def by_row(self, buffer: np.ndarray) -> np.ndarray:
        return buffer[None] if self.batch_axis is None else np.moveaxis(buffer, self.batch_axis, 0)


class FileNetwork(Model):
    def __init__(self, graph: FileGraph, ports: Sequence[FilePort]) -> None:
        self._data = graph.data
        self.ports = ports
        self.output_names = self.wanted = [output.name for output in graph.outputs]
        self.smallest_batch = graph.batch or 1

    def as_onnx(self, batch: int | None) -> bytes:
        return self._data


def ports_of(graph: FileGraph, lengths: Mapping[str, int]) -> list[FilePort]:
    """A free axis that has no length gets 1."""
    return [_port(graph, signature, lengths) for signature in graph.inputs]


def axes_of_a_row(graph: FileGraph, signature: Signature) -> list[int | str]:
    batch_axis = graph.batch_axis(signature)
    return [axis for i, axis in enumerate(signature.axes or ()) if i != batch_axis]


def _port(graph: FileGraph, signature: Signature, lengths: Mapping[str, int]) -> FilePort:
    name = signature.name
    if signature.dtype is None or signature.axes is None:
        raise BadInput(
            f"The input {name} of {graph.path} is not an array of numbers with known axes.",
            "Export the network with plain tensors as its inputs.",
        )
    axes = axes_of_a_row(graph, signature)
    shape = tuple(lengths.get(axis, 1) if isinstance(axis, str) else axis for axis in axes)
    if math.prod(shape) > MAX_NUMBERS:
        raise BadInput(
            f"The input {name} of {graph.path} has the shape {shape}, over the limit of "
            f"{MAX_NUMBERS:,} numbers.",
            "Check the shape that it was exported with.",
        )
    counts_steps = math.prod(shape) == 1 and STEP_COUNTS.search(name)
    initial = graph.initial.get(name, 1 if counts_steps else 0)
    return FilePort(name, shape, signature.dtype, initial, graph.batch_axis(signature))


def _engine(graph: FileGraph, ports: Sequence[FilePort], rows: int) -> Engine:
    from rleval.backends.onnx.engine import onnx_engines

    return onnx_engines(graph.data, FileNetwork(graph, ports), Target("onnx"), None)(rows)


def one_step(graph: FileGraph, ports: Sequence[FilePort]) -> Engine:
    """The file on a CPU, for one observation."""
    if graph.batch not in (None, 1):
        raise NeedsRows(
            f"{graph.path.name} has a fixed batch size of {graph.batch}, so it cannot act on one "
            "observation.",
            "Export it with a batch size of 1, or with a free batch axis.",
        )
    try:
        return _engine(graph, ports, 1)
    except Exception:  # ONNX Runtime's errors share no base class
        refuse_traced_batch(graph, ports)
        raise


def refuse_traced_batch(graph: FileGraph, ports: Sequence[FilePort]) -> None:
    """For a file that failed on one observation."""

    def runs_on(rows: int) -> bool:
        with contextlib.suppress(Exception):
            return bool(_engine(graph, ports, rows))
        return False

    if graph.batch or runs_on(1):
        return
    for rows in filter(runs_on, TRACED_BATCHES):
        raise NeedsRows(
            f"{graph.path.name} fails on one observation and runs on {rows}, though its batch axis "
            "is free.",
            "Its export fixed that number, as RLlib's export_model does for a recurrent policy. "
            "Export it with torch.onnx from an example of one row, or with `rleval export`.",
        )
