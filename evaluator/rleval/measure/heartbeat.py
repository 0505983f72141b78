"""Where a worker is, kept in a memory-mapped file so that it outlives a crash or a hang."""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rleval.result.model import PHASES

PHASE, EPISODE, STEP, PROGRESS, STAGE = range(5)
SIZE = 5 * 8
PREPROCESS, FORWARD, POSTPROCESS, ENV, RESET, IDLE, OTHER = range(len(PHASES))
STAGES = (
    *("start-up", "creating the env", "the agreement check", "the check of the envs"),
    *("warm-up", "measuring"),
)
STARTING, CREATING, CHECKING, TRACING, WARMING, MEASURING = range(len(STAGES))


def phase_byte(cells: memoryview) -> memoryview:
    """The phase cell's low byte, which the hot loop can set in half the time."""
    low = 0 if sys.byteorder == "little" else 7
    return cells.cast("B")[8 * PHASE + low :]


class Position(NamedTuple):
    phase: int = OTHER
    episode: int = 0
    step: int = 0
    progress: int = 0
    stage: int = STARTING

    @property
    def is_in_env(self) -> bool:
        return self.stage == CREATING or (self.stage != STARTING and self.phase in (ENV, RESET))

    def __str__(self) -> str:
        if self.stage == STARTING:
            return "during start-up"
        if self.stage == CREATING:
            return "while creating the env"
        where = f"in episode {self.episode}, step {self.step}, " if self.episode >= 0 else "in "
        return f"{where}phase {PHASES[self.phase]} (during {STAGES[self.stage]})"


class Heartbeat:
    """The cells that the loops write their position to. With a path, others can read them."""

    def __init__(self, path: Path | None = None) -> None:
        if path is None:
            self.cells = memoryview(bytearray(SIZE)).cast("q")
            return
        path.write_bytes(bytes(SIZE))
        with path.open("r+b") as file:
            self.cells = memoryview(mmap.mmap(file.fileno(), SIZE)).cast("q")

    @contextmanager
    def stage(self, stage: int) -> Iterator[None]:
        """Not restored on an exception, so that the fault can name the stage."""
        outer = self.cells[STAGE]
        self.cells[STAGE] = stage
        self.cells[PROGRESS] += 1
        yield
        self.cells[STAGE] = outer

    def rest(self) -> None:
        self.cells[STAGE] = STARTING

    def position(self) -> Position:
        return Position(*self.cells)


def read_position(path: Path) -> Position:
    data = path.read_bytes() if path.exists() else b""
    return Position(*memoryview(data).cast("q")) if len(data) == SIZE else Position()
