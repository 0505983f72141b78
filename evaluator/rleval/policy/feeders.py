"""Put the envs' observations into an engine's input buffers, without allocating."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from rleval.measure.agent import Step

Feed = Callable[[Sequence[Step]], None]


class CustomPreprocessor(Protocol):
    """Custom preprocessing that the source runs on behalf of a lean agent."""

    #: Whether what it gives can depend on earlier steps, and on earlier episodes.
    keeps_state: bool

    def begin(self, resumes: bool) -> None:
        """A repeat starts. Unless it `resumes`, it does so from the saved state."""

    def reset(self, slot: int, first: Step, dropped_action: Any) -> None: ...

    def observe(self, slot: int, step: Step, action: Any) -> None: ...

    def arrays(self, latest: Sequence[Step]) -> Sequence[np.ndarray]: ...


def in_turn(steps: Sequence[Feed]) -> Feed:
    def run_all(latest: Sequence[Step]) -> None:
        for step in steps:
            step(latest)

    return steps[0] if len(steps) == 1 else run_all


def copying(buffers: Sequence[np.ndarray], paths: Sequence[tuple[Any, ...]]) -> Feed:
    buffer = buffers[0]
    rows = [buffer[row, ...] for row in range(len(buffer))]  # quicker than indexing at each step

    def one_env(latest: Sequence[Step]) -> None:
        buffer[0] = latest[0][0]

    def many_envs(latest: Sequence[Step]) -> None:
        for row, step in zip(rows, latest):  # noqa: B905  (the keyword costs time)
            row[...] = step[0]

    def nested(latest: Sequence[Step]) -> None:
        for row, step in enumerate(latest):
            for target, path in zip(buffers, paths, strict=True):
                value = step[0]
                for key in path:
                    value = value[key]
                target[row] = value

    if list(paths) != [()]:
        return nested
    return one_env if len(buffer) == 1 else many_envs


def stacking(buffer: np.ndarray) -> Feed:
    """Frames as planes, (env, frame, height, width), so that a shift copies whole planes."""
    shifts = [(planes[i], planes[i + 1]) for planes in buffer for i in range(len(planes) - 1)]
    newest = [planes[-1][..., None] for planes in buffer]

    def feed(latest: Sequence[Step]) -> None:
        for older, newer in shifts:
            older[...] = newer
        for row, step in enumerate(latest):
            newest[row][...] = step[0]

    return feed


def through_custom(buffers: Sequence[np.ndarray], source: CustomPreprocessor) -> Feed:
    def feed(latest: Sequence[Step]) -> None:
        for buffer, values in zip(buffers, source.arrays(latest), strict=True):
            buffer[...] = values

    return feed
