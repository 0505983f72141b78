"""An ONNX file as a Source: the network alone, on logged or seeded random inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from evaluator.backends.backend import Model
from evaluator.backends.engine import REWARD, Port, Target
from evaluator.errors import BadInput, Unsupported, summarize
from evaluator.notes import Note
from evaluator.policy.agreement import Rollout
from evaluator.policy.recording import Recording
from evaluator.sources.logged import Logged
from evaluator.sources.onnx_file import OnnxFile
from evaluator.sources.source import Source, needs_real_inputs
from evaluator.sources.spec import Job, Setup

if TYPE_CHECKING:
    from evaluator.backends.graph import Graph
    from evaluator.sources.onnx_data import Signature

RANDOM_ROWS = 64
#: The most numbers in one observation. A 4K colour image has 25 million.
MAX_NUMBERS = 2**25
#: Fewer random rows are drawn where they would have more numbers than this.
MAX_DRAWN = 2**24


@dataclass(frozen=True)
class FilePort(Port):
    """An input whose batch axis need not be the first, and may be missing."""

    batch_axis: int | None = 0

    def buffer(self, batch: int) -> np.ndarray:
        return np.array(self.arrange(super().buffer(batch)), order="C")

    def arrange(self, rows: np.ndarray) -> np.ndarray:
        return rows[0, ...] if self.batch_axis is None else np.moveaxis(rows, 0, self.batch_axis)


@dataclass
class FileRollout(Rollout):
    """Inputs without expected outputs, batched as the file's ports want them."""

    ports: Sequence[FilePort] = field(default_factory=list)

    def batches(self, size: int, limit: int | None = None) -> list[list[np.ndarray]]:
        batches = super().batches(size, limit)
        return [list(map(FilePort.arrange, self.ports, batch)) for batch in batches]


class FileNetwork(Model):
    def __init__(self, saved: OnnxFile, ports: Sequence[FilePort]) -> None:
        self._saved, self.ports = saved, ports
        self.output_names = self.wanted = [output.name for output in saved.outputs]

    def as_onnx(self, batch: int | None) -> bytes:
        return self._saved.data

    def as_torch(self, target: Target) -> "Graph":
        raise Unsupported("An ONNX file has no torch form.", "Use --backend onnx.")


class OnnxSource(Source):
    def __init__(self, saved: OnnxFile, job: Job, setup: Setup) -> None:
        super().__init__()
        self._saved, self._seed, self.precision = saved, job.work.seed, saved.precision
        self._logged, self._held_out = job.logged, None
        self._columns = _match_columns(saved, job.logged) if job.logged else {}
        if job.logged and self.must_calibrate(setup.target):
            self._held_out, self._logged = job.logged.split()
        #: The free axes beside the batch whose length nothing gives.
        self._unknown_axes: list[str] = []
        self._ports = [self._port(signature) for signature in saved.inputs]
        self._require_runs()
        if saved.batch_is_guess:
            self.notes.append(_guessed_batch(saved))
        if drawn := [port.name for port in self._ports if port.name not in self._columns]:
            note = "The inputs are seeded random ones; --observations takes logged ones."
            if job.logged:
                note = (
                    f"{job.logged.name} lacks {', '.join(drawn)}, which get seeded random values."
                )
            self.notes.append(Note("synthetic-inputs", note))

    def _port(self, signature: "Signature") -> FilePort:
        name, saved = signature.name, self._saved
        if signature.dtype is None or signature.axes is None:
            raise BadInput(
                f"The input {name} of {saved.path} is not an array of numbers with known axes.",
                "Export the network with plain tensors as its inputs.",
            )
        batch_axis = saved.batch_axis(signature)
        axes = [axis for i, axis in enumerate(signature.axes) if i != batch_axis]
        sizes: Sequence[int] = ()
        if self._logged and name in self._columns:
            sizes = self._logged.arrays[self._columns[name]].shape[1:]
        if len(sizes) != len(axes):
            sizes = [1] * len(axes)
            if free := [axis or "unnamed" for axis in axes if isinstance(axis, str)]:
                self._unknown_axes.append(f"{' and '.join(free)} of {name}")
                note = (
                    f"The input {name} has a free axis besides the batch, which is timed at length "
                    "1. --observations sets it."
                )
                self.notes.append(Note("free-axis", note))
        shape = tuple(n if isinstance(a, str) else a for a, n in zip(axes, sizes, strict=True))
        if math.prod(shape) > MAX_NUMBERS:
            raise BadInput(
                f"The input {name} of {saved.path} has the shape {shape}, over the limit of "
                f"{MAX_NUMBERS:,} numbers.",
                "Check the shape that it was exported with.",
            )
        return FilePort(name, shape, signature.dtype, batch_axis=batch_axis)

    def _require_runs(self) -> None:
        """One call on the CPU, so that the error blames the file or its inputs, not a backend."""
        from evaluator.backends.onnx_engine import open_session

        saved = self._saved
        try:
            session = open_session(saved.data, Target("onnx"), None)
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise BadInput(
                f"ONNX Runtime cannot load {saved.path}: {summarize(error, 240)}",
                "Export it again with standard operators, or install a newer ONNX Runtime.",
            ) from error
        (arrays,) = self._rollout(self._logged).batches(saved.batch or 1, 1)
        try:
            session.run(None, {port.name: a for port, a in zip(self._ports, arrays, strict=True)})
        except Exception as error:
            inputs = "on its inputs"
            if self._unknown_axes:
                inputs = f"with its free axes ({'; '.join(self._unknown_axes)}) at length 1"
            raise BadInput(
                f"The network fails {inputs}: {summarize(error, 240)}",
                "Give it inputs as it gets them in use, with --observations.",
            ) from error

    def record(self, steps: int) -> dict[str, Recording]:
        network = FileNetwork(self._saved, self._ports)
        return {self.chosen: Recording(self._rollout(self._logged), network, [])}

    def calibration(self) -> dict[str, Rollout]:
        if not self._held_out:
            raise needs_real_inputs(has_env=False)
        if self._saved.batch:
            raise Unsupported(
                "int8 is made only from a model whose batch size is free.",
                "Export it with a dynamic batch axis.",
            )
        return {self.chosen: self._rollout(self._held_out)}

    def _rollout(self, logged: Logged | None) -> Rollout:
        rng, numbers = np.random.default_rng(self._seed), [math.prod(p.shape) for p in self._ports]
        rows = (
            len(logged.first) if logged else min(RANDOM_ROWS, 1 + MAX_DRAWN // (sum(numbers) + 1))
        )
        inputs = [
            logged.column(Port(self._columns[port.name], port.shape, port.dtype))
            if logged and port.name in self._columns
            else _draw(rng, (rows, *port.shape), port.dtype)
            for port in self._ports
        ]
        return FileRollout(inputs, [], "observations" if logged else "synthetic", ports=self._ports)


def _guessed_batch(saved: OnnxFile) -> Note:
    first = saved.inputs[0]
    axes = first.axes or ()
    if saved.batch == 1:
        reading, other = "one observation", f"a batch of {axes[0]}, give --batch-size {axes[0]}"
    else:
        reading, other = f"a batch of {saved.batch}", "one observation, give --batch-size 1"
    return Note(
        "guessed-batch",
        f"The input {first.name} has the fixed shape {axes}, and the graph does not say if that "
        f"holds a batch. It is counted as {reading}. If it is {other}.",
    )


def _match_columns(saved: OnnxFile, logged: Logged) -> dict[str, str]:
    """For each input, the logged array that feeds it: NAME, obs.NAME, or for the first, obs."""
    columns = {
        each.name: key
        for each in saved.inputs
        for key in (f"obs.{each.name}", each.name)
        if key in logged.arrays
    }
    left = [each.name for each in saved.inputs if each.name not in (*columns, REWARD)]
    if left and "obs" in logged.arrays and "obs" not in columns.values():
        columns[left[0]] = "obs"
    if not columns:
        names = ", ".join(each.name for each in saved.inputs)
        raise BadInput(
            f"{logged.name} has {', '.join(logged.arrays)}, and the network takes {names}.",
            "Save one array for each input, under the input's name.",
        )
    return columns


def _draw(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """Bytes are pixels. Other integers may be indexes, so they stay at 0 and 1."""
    if np.dtype(dtype).kind == "f":
        return rng.random(shape, np.float32).astype(dtype) * 2 - 1
    return rng.integers(0, 256 if dtype == "uint8" else 2, shape).astype(dtype)
