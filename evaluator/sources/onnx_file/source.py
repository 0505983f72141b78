"""An ONNX file in a worker: the network, on logged or seeded random inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from evaluator.backends.backend import Model
from evaluator.backends.engine import REWARD, Port, Target
from evaluator.backends.onnx.reading import Signature
from evaluator.checkpoint.spaces import MAX_NUMBERS
from evaluator.inputs.array_names import paths_in, side_by_side_names
from evaluator.inputs.inputs import RANDOM_INPUTS, Inputs
from evaluator.inputs.logged import Logged
from evaluator.messages.errors import BadInput, Unsupported, summarize
from evaluator.messages.notes import Note
from evaluator.policy.acting import ActingGraph, ExportedPolicy
from evaluator.policy.recording import Recording, Rollout
from evaluator.sources.job import Loading
from evaluator.sources.onnx_file.reading import FileGraph
from evaluator.sources.source import Source

RANDOM_ROWS = 64
#: Fewer random rows are drawn where they would have more numbers than this.
MAX_DRAWN = 2**24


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


@dataclass
class FileRollout(Rollout):
    """Inputs without expected outputs, batched as the file's ports want them."""

    ports: Sequence[FilePort] = field(default_factory=list)

    def batches(self, size: int, limit: int | None = None) -> list[list[np.ndarray]]:
        batches = super().batches(size, limit)
        return [list(map(FilePort.arrange, self.ports, batch)) for batch in batches]


class FileNetwork(Model):
    def __init__(self, graph: FileGraph, ports: Sequence[FilePort]) -> None:
        self._data = graph.data
        self.ports = ports
        self.output_names = self.wanted = [output.name for output in graph.outputs]
        self.smallest_batch = graph.batch or 1

    def as_onnx(self, batch: int | None) -> bytes:
        return self._data


class OnnxSource(Source):
    def __init__(self, graph: FileGraph, loading: Loading, must_calibrate: bool) -> None:
        logged = loading.job.logged
        self._graph = graph
        self._seed = loading.job.work.seed
        self._columns = _match_columns(graph, logged) if logged else {}
        self._calibrated_on = None
        if logged and must_calibrate:
            self._calibrated_on, logged = logged.split()
        #: By input: its free axes beside the batch, where nothing gives their length.
        self._unknown_axes: dict[str, list[str]] = {}
        self._ports = [self._port(signature, logged) for signature in graph.inputs]
        self._steps = self._with_every_input(logged)
        self._observation = side_by_side_names([port.name for port in self._ports])
        kind = "observations" if logged else "synthetic"
        super().__init__(Inputs.from_steps(kind, self._steps, self._ports, self._observation))
        self._require_runs()
        self.notes += self._notes(logged)

    def _port(self, signature: Signature, logged: Logged | None) -> FilePort:
        name = signature.name
        path = self._graph.path
        if signature.dtype is None or signature.axes is None:
            raise BadInput(
                f"The input {name} of {path} is not an array of numbers with known axes.",
                "Export the network with plain tensors as its inputs.",
            )
        batch_axis = self._graph.batch_axis(signature)
        axes = [axis for i, axis in enumerate(signature.axes) if i != batch_axis]
        lengths: Sequence[int] = ()
        if logged and name in self._columns:
            lengths = logged.arrays[self._columns[name]].shape[1:]
        if len(lengths) != len(axes):
            lengths = [1] * len(axes)
            if free := [axis or "unnamed" for axis in axes if isinstance(axis, str)]:
                self._unknown_axes[name] = free
        shape = tuple(n if isinstance(a, str) else a for a, n in zip(axes, lengths, strict=True))
        if math.prod(shape) > MAX_NUMBERS:
            raise BadInput(
                f"The input {name} of {path} has the shape {shape}, over the limit of "
                f"{MAX_NUMBERS:,} numbers.",
                "Check the shape that it was exported with.",
            )
        return FilePort(name, shape, signature.dtype, batch_axis=batch_axis)

    def _with_every_input(self, logged: Logged | None) -> Logged:
        """An array under each input's name: the logged one, or else seeded random values."""
        if logged is None:
            numbers = sum(math.prod(port.shape) for port in self._ports)
            rows = min(RANDOM_ROWS, 1 + MAX_DRAWN // (numbers + 1))
            logged = Logged("the random inputs", {}, np.zeros(rows, bool), np.zeros(rows))
        generator = np.random.default_rng(self._seed)
        arrays = {}
        for port in self._ports:
            if port.name in self._columns:
                arrays[port.name] = logged.column(replace(port, name=self._columns[port.name]))
            else:
                arrays[port.name] = _draw(generator, (len(logged.first), *port.shape), port.dtype)
        return replace(logged, arrays=arrays)

    def _rollout(self, steps: Logged) -> Rollout:
        return FileRollout(list(steps.arrays.values()), [], self.inputs.kind, ports=self._ports)

    def _require_runs(self) -> None:
        """One call on the CPU, so that an error blames the file or its inputs, not a backend."""
        from evaluator.backends.onnx.engine import open_session

        graph = self._graph
        try:
            session = open_session(graph.data, Target("onnx"), None)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise BadInput(
                f"ONNX Runtime cannot load {graph.path}: {summarize(error, 240)}",
                "Export it again with standard operators, or install a newer ONNX Runtime.",
            ) from error
        (arrays,) = self._rollout(self._steps).batches(graph.batch or 1, 1)
        try:
            session.run(None, dict(zip(self._steps.arrays, arrays, strict=True)))
        except Exception as error:
            inputs = "on its inputs"
            if self._unknown_axes:
                axes = (f"{' and '.join(v)} of {k}" for k, v in self._unknown_axes.items())
                inputs = f"with its free axes ({'; '.join(axes)}) at length 1"
            raise BadInput(
                f"The network fails {inputs}: {summarize(error, 240)}",
                "Give it inputs as it gets them in use, with --observations.",
            ) from error

    def _notes(self, logged: Logged | None) -> list[Note]:
        notes = [
            Note(
                "free-axis",
                f"The input {name} has a free axis besides the batch, which is timed at length 1. "
                "--observations sets it.",
            )
            for name in self._unknown_axes
        ]
        if self._graph.batch_is_guess:
            notes.append(_guessed_batch(self._graph))
        if logged is None:
            notes.append(RANDOM_INPUTS)
        elif drawn := [port.name for port in self._ports if port.name not in self._columns]:
            note = f"{logged.name} lacks {', '.join(drawn)}, which get seeded random values."
            notes.append(Note("synthetic-inputs", note))
        return notes

    def record(self, steps: int) -> dict[str, Recording]:
        network = FileNetwork(self._graph, self._ports)
        # Nothing says which inputs are state, so each of them is given anew at every step.
        policy = ExportedPolicy(ActingGraph(network, observed=dict(paths_in(self._observation))))
        return {self.chosen: Recording(self._rollout(self._steps), network, policy)}

    def calibration(self) -> dict[str, Rollout]:
        if self._calibrated_on is None:
            return super().calibration()
        if self._graph.batch:
            raise Unsupported(
                "int8 is made only from a model whose batch size is free.",
                "Export it with a dynamic batch axis.",
            )
        return {self.chosen: self._rollout(self._with_every_input(self._calibrated_on))}


def _guessed_batch(graph: FileGraph) -> Note:
    first = graph.inputs[0]
    axes = first.axes or ()
    if graph.batch == 1:
        reading = "one observation"
        other = f"a batch of {axes[0]}"
        size = axes[0]
    else:
        reading = f"a batch of {graph.batch}"
        other = "one observation"
        size = 1
    return Note(
        "guessed-batch",
        f"The input {first.name} has the fixed shape {axes}, and the graph does not say if that "
        f"holds a batch. It is counted as {reading}. To count it as {other}, give "
        f"`rleval forward --batch-size {size}`.",
    )


def _match_columns(graph: FileGraph, logged: Logged) -> dict[str, str]:
    """For each input, the logged array that feeds it: NAME, obs.NAME, or for the first, obs."""
    columns = {}
    for each in graph.inputs:
        for key in (f"obs.{each.name}", each.name):
            if key in logged.arrays:
                columns[each.name] = key
    left = [each.name for each in graph.inputs if each.name not in (*columns, REWARD)]
    if left and "obs" in logged.arrays and "obs" not in columns.values():
        columns[left[0]] = "obs"
    if not columns:
        names = ", ".join(each.name for each in graph.inputs)
        raise BadInput(
            f"{logged.name} has {', '.join(logged.arrays)}, and the network takes {names}.",
            "Save one array for each input, under the input's name.",
        )
    return columns


def _draw(generator: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Bytes are pixels. Other integers may be indexes, so they stay at 0 and 1."""
    if np.dtype(dtype).kind == "f":
        return generator.random(shape, np.float32).astype(dtype) * 2 - 1
    return generator.integers(0, 256 if dtype == "uint8" else 2, shape).astype(dtype)
