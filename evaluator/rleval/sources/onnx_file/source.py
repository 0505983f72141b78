"""An ONNX file in a worker: the network, on logged or seeded random inputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rleval.backends.backend import Model
from rleval.backends.engine import REWARD, Port, Target
from rleval.backends.onnx.reading import Signature
from rleval.checkpoint.plain import plain
from rleval.checkpoint.spaces import MAX_NUMBERS
from rleval.inputs.array_names import paths_in, side_by_side_names
from rleval.inputs.inputs import RANDOM_INPUTS, Inputs
from rleval.inputs.logged import Logged
from rleval.messages.errors import BadInput, Unsupported, summarize
from rleval.messages.notes import Note
from rleval.policy.acting import ActingGraph, ExportedPolicy
from rleval.policy.recording import Recording, Rollout
from rleval.result.model import Run
from rleval.sources.job import Loading
from rleval.sources.onnx_file.reading import FileGraph
from rleval.sources.source import Source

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
        #: The free axes whose length nothing gives, each with an input that has it.
        self._unknown_axes: dict[str, str] = {}
        self._lengths = _logged_lengths(graph, logged, self._columns) | graph.lengths
        self._ports = [self._port(signature) for signature in graph.inputs]
        self._steps = self._with_every_input(logged)
        self._observation = side_by_side_names([port.name for port in self._ports])
        kind = "observations" if logged else "synthetic"
        super().__init__(Inputs.from_steps(kind, self._steps, self._ports, self._observation))
        self._require_runs()
        self.notes += self._notes(logged)

    def describe(self, run: Run) -> None:
        run.input_shapes = [list(port.shape) for port in self._ports]
        named = {axis for each in self._graph.inputs for axis in each.axes or ()}
        run.axes = {plain(axis): length for axis, length in self._lengths.items() if axis in named}

    def _port(self, signature: Signature) -> FilePort:
        name = signature.name
        path = self._graph.path
        if signature.dtype is None or signature.axes is None:
            raise BadInput(
                f"The input {name} of {path} is not an array of numbers with known axes.",
                "Export the network with plain tensors as its inputs.",
            )
        batch_axis = self._graph.batch_axis(signature)
        axes = [axis for i, axis in enumerate(signature.axes) if i != batch_axis]
        for axis in axes:
            if isinstance(axis, str) and axis not in self._lengths:
                self._unknown_axes.setdefault(axis, name)
        shape = tuple(self._lengths.get(a, 1) if isinstance(a, str) else a for a in axes)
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
        from rleval.backends.onnx.engine import open_session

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
            raise self._why_it_fails(summarize(error, 240)) from error

    def _why_it_fails(self, error: str) -> BadInput:
        if self._unknown_axes:
            unknown = _free_axes(self._graph, self._unknown_axes)
            return BadInput(f"The network fails with its free axes at length 1: {error}", unknown)
        fix = "Give it inputs as it gets them in use, with --observations."
        if self._graph.lengths:
            fix = f"Check the lengths of --axis. {fix}"
        return BadInput(f"The network fails on its inputs: {error}", fix)

    def _notes(self, logged: Logged | None) -> list[Note]:
        graph = self._graph
        notes = []
        if unknown := {k: v for k, v in self._unknown_axes.items() if k not in graph.axes.time}:
            notes.append(Note("free-axis", _free_axes(graph, unknown)))
        if time := [name for name in self._unknown_axes if name in graph.axes.time]:
            note = (
                f"The axis {time[0]} is one of time, so each call gets one step. --axis "
                f"{time[0]}=LENGTH gives it more."
            )
            notes.append(Note("time-axis", note))
        if graph.batch_is_guess:
            notes.append(_guessed_batch(graph))
        drawn = [port.name for port in self._ports if port.name not in self._columns]
        if steering := [name for name in drawn if name in graph.steering]:
            note = (
                f"The values of the input {steering[0]} steer the operator "
                f"{graph.steering[steering[0]]}, so random ones may take another time than real "
                "ones. Give real ones with --observations."
            )
            notes.append(Note("input-dependent", note))
        if logged is None:
            notes.append(RANDOM_INPUTS)
        elif drawn:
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


def _logged_lengths(
    graph: FileGraph, logged: Logged | None, columns: Mapping[str, str]
) -> dict[str, int]:
    """Those of the free axes that logged arrays have."""
    lengths: dict[str, int] = {}
    for each in graph.inputs:
        axes = [axis for i, axis in enumerate(each.axes or ()) if i != graph.batch_axis(each)]
        if logged and each.name in columns:
            shape = logged.arrays[columns[each.name]].shape[1:]
            if len(shape) == len(axes):
                lengths |= {a: n for a, n in zip(axes, shape, strict=True) if isinstance(a, str)}
    return lengths


def _free_axes(graph: FileGraph, unknown: Mapping[str, str]) -> str:
    by_input = {name: [a for a in unknown if unknown[a] == name] for name in unknown.values()}
    axes = ", and of ".join(f"{' and '.join(own)} of {name}" for name, own in by_input.items())
    flags = " ".join(f"--axis {axis}=LENGTH" for axis in unknown)
    text = (
        f"{graph.path.name} leaves open the length of {axes}, and the time can depend on that. "
        f"Give {flags}, or logged inputs with --observations."
    )
    leading = [each.axes[0] for each in graph.inputs if each.axes and each.axes[0] in unknown]
    return (
        f"{text} If {leading[0]} is the batch, give --axis {leading[0]}=batch." if leading else text
    )


def _guessed_batch(graph: FileGraph) -> Note:
    first = graph.inputs[0]
    axes = first.axes or ()
    size = graph.batch if graph.batch != 1 else axes[0]
    return Note(
        "guessed-batch",
        f"The input {first.name} has the fixed shape {axes}, and the graph does not say if that is "
        f"one observation or a batch of {size}. Give --batch-size 1 or --batch-size {size}.",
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
