"""An ONNX file in a worker: the network, on logged or seeded random inputs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from rleval.backends.engine import REWARD, Target
from rleval.checkpoint.plain import plain
from rleval.inputs.array_names import paths_in, side_by_side_names
from rleval.inputs.inputs import RANDOM_INPUTS, Inputs
from rleval.inputs.logged import Logged
from rleval.messages.errors import BadInput, Unsupported, summarize
from rleval.messages.notes import Note
from rleval.policy.acting import ActingGraph, ExportedPolicy
from rleval.policy.recording import Recording, Rollout
from rleval.result.model import Run
from rleval.sources.job import Loading
from rleval.sources.onnx_file.ports import (
    FileNetwork,
    FilePort,
    axes_of_a_row,
    ports_of,
    refuse_traced_batch,
)
from rleval.sources.onnx_file.reading import FileGraph
from rleval.sources.source import Source

RANDOM_ROWS = 64
#: Fewer random rows are drawn where they would have more numbers than this.
MAX_DRAWN = 2**24


@dataclass
class FileRollout(Rollout):
    """Inputs without expected outputs, batched as the file's ports want them."""

    ports: Sequence[FilePort] = field(default_factory=list)

    def batches(self, size: int, limit: int | None = None) -> list[list[np.ndarray]]:
        batches = super().batches(size, limit)
        return [list(map(FilePort.arrange, self.ports, batch)) for batch in batches]


class OnnxSource(Source):
    def __init__(self, graph: FileGraph, loading: Loading, must_calibrate: bool) -> None:
        logged = loading.job.logged
        self._graph = graph
        self._seed = loading.job.work.seed
        self._columns = _match_columns(graph, logged) if logged else {}
        self._calibrated_on = None
        if logged and must_calibrate:
            self._calibrated_on, logged = logged.split()
        self._lengths = _logged_lengths(graph, logged, self._columns) | graph.lengths
        #: The free axes whose length nothing gives, each with the first input that has it.
        self._unknown_axes: dict[str, str] = {}
        for each in graph.inputs:
            for axis in axes_of_a_row(graph, each):
                if isinstance(axis, str) and axis not in self._lengths:
                    self._unknown_axes.setdefault(axis, each.name)
        self._ports = ports_of(graph, self._lengths)
        self._steps = self._with_every_input(logged)
        self._observation = side_by_side_names([port.name for port in self._ports])
        kind = "observations" if logged else "synthetic"
        super().__init__(Inputs.from_steps(kind, self._steps, self._ports, self._observation))
        self._require_runs()
        self.notes += self._notes(logged)

    def describe(self, run: Run) -> None:
        if run.precision == self._graph.precision:
            run.agreement = self._graph.agreement
        run.input_shapes = [list(port.shape) for port in self._ports]
        named = {axis for each in self._graph.inputs for axis in each.axes or ()}
        run.axes = {plain(axis): length for axis, length in self._lengths.items() if axis in named}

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
            elif np.any(port.initial) and not logged.arrays:  # a count of steps
                arrays[port.name] = np.full((len(logged.first), *port.shape), 1, port.dtype)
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
            refuse_traced_batch(self._graph, self._ports)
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
        axes = axes_of_a_row(graph, each)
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
