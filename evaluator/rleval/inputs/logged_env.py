"""Logged steps as an env, and the check that they are of the policy's observation space."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from rleval.backends.engine import Port
from rleval.checkpoint.spaces import Space
from rleval.inputs.array_names import filled
from rleval.inputs.logged import Logged
from rleval.measure.agent import Step
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note

#: Envs often overshoot their Box a little. But a file is refused if one step lies this many widths
#: of the Box outside it, since its numbers are then in other units.
FAR_FOR_ONE_STEP = 10
#: It is also refused if over MANY_STEPS of its steps lie this many widths outside.
FAR_FOR_MANY_STEPS = 1
MANY_STEPS = 0.1
#: Numbers to check at a time, which bounds the memory.
CHUNK = 2**18


class LoggedEnv:
    """Gives the steps again, whatever the action. The seed picks the episode."""

    def __init__(self, logged: Logged, ports: Sequence[Port], observation: Any) -> None:
        """`observation` is nested as the policy takes it, with each port's name in its place."""
        self._columns = {port.name: logged.column(port) for port in ports}
        self._nesting = observation
        self._reward = logged.reward
        self.steps = len(logged.first)
        self._bounds = np.concatenate([[0], np.flatnonzero(logged.first[1:]) + 1, [self.steps]])

    def reset(self, *, seed: int = 0, options: Any = None) -> tuple[Any, Any]:
        episode = seed % (len(self._bounds) - 1)
        self._row, self._end = self._bounds[episode : episode + 2].tolist()
        return self._observation(), {}

    def step(self, action: Any) -> Step:
        is_last = self._row + 1 == self._end
        if not is_last:  # the last action needs a step to end on, so that row comes twice
            self._row += 1
        return self._observation(), float(self._reward[self._row]), False, is_last, {}

    def _observation(self) -> Any:
        """Copies, because connectors rewrite their input."""
        row = {name: [column[self._row].copy()] for name, column in self._columns.items()}
        return filled(self._nesting, row, 0)


def check_range(logged: Logged, arrays: Iterable[tuple[str, Space]]) -> list[Note]:
    """Raises BadInput for steps that the policy was never meant to see. Notes lesser ones."""
    notes = []
    for name, space in arrays:
        values = logged.column(Port(name, space.shape, space.dtype))
        fix = "Log the observations as the policy gets them: after the env's wrappers."
        if space.kind in ("discrete", "multidiscrete"):
            lowest = values.min(0) - space.start
            highest = values.max(0) - space.start
            if np.any(lowest < 0) or np.any(highest >= space.choices):
                raise BadInput(f"{name} in {logged.name} has values outside {space}.", fix)
        elif (
            space.kind == "box" and values.size and (beyond := _widths_beyond(values, space)).any()
        ):
            ranges = (
                f"{name} in {logged.name} ranges from {values.min():g} to {values.max():g}, and "
                f"the policy's observation space from {_bounds_crossed(values, space)}"
            )
            many_are_far = np.mean(beyond > FAR_FOR_MANY_STEPS) > MANY_STEPS
            if many_are_far or beyond.max() > FAR_FOR_ONE_STEP:
                raise BadInput(f"{ranges}. That is far outside it.", fix)
            outside = f"{np.count_nonzero(beyond):,} of {len(beyond):,} steps lie outside it"
            notes.append(Note("outside-space", f"{ranges}. {outside}, and are used as they are."))
    return notes


def _widths_beyond(values: np.ndarray, space: Space) -> np.ndarray:
    """For each step, how far its furthest number lies outside the Box."""
    low, high = (np.asarray(bound, float).ravel() for bound in (space.low, space.high))
    one_bound = np.abs(np.where(np.isfinite(low), low, np.where(np.isfinite(high), high, 1)))
    has_width = np.isfinite(low) & np.isfinite(high) & (high > low)
    width = np.where(has_width, high - low, np.maximum(one_bound, 1))
    rows = values.reshape(len(values), -1)
    per_chunk = max(1, CHUNK // low.size)
    beyond = np.empty(len(rows), np.float32)
    for start in range(0, len(rows), per_chunk):
        chunk = rows[start : start + per_chunk]
        # An infinite number is a mask's, which `Logged.column` has allowed.
        excess = np.abs(np.nan_to_num(chunk - chunk.clip(low, high), posinf=0, neginf=0))
        beyond[start : start + per_chunk] = (excess / width).max(1)
    return beyond


def _bounds_crossed(values: np.ndarray, space: Space) -> str:
    """The bounds of the number that is furthest out. The others may have none."""
    low, high = (np.asarray(bound, float).ravel() for bound in (space.low, space.high))
    excess = np.fmax(low - values.min(0).ravel(), values.max(0).ravel() - high)
    worst = int(np.nanargmax(excess))
    place = "" if np.all(low == low[0]) and np.all(high == high[0]) else f" at position {worst}"
    return f"{low[worst]:g} to {high[worst]:g}{place}"
