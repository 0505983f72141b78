"""Fixed work that shows whether something else is slowing the machine right now.

It has two parts, since there are two kinds of disturbance. Another program on the same physical
core slows the interpreter. One that fills the shared cache slows a large network, and leaves the
interpreter as fast as ever.
"""

import copy
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

#: Each piece takes about 15 us. Even in a slow spell, a few of them run at full speed.
PIECES = 32
#: Larger than one core's own cache.
MEMORY_BYTES = 8 * 2**20
CACHE_LINE_BYTES = 64
#: The first pieces and passes only undo what the last turn did to the caches.
WARMING_PIECES, WARMING_PASSES, PASSES = 6, 2, 2
#: The pass over memory scatters more on an idle machine, so it counts with this power.
MEMORY_WEIGHT = 0.7
#: A turn is undisturbed if the probes before and after it are within this factor of the best.
UNDISTURBED = 1.15

_NESTED = {"a": [1, 2.0, {"b": (1, 2, [3, "x"])}], "c": {"d": [{"e": 1}, {"f": [1, 2, 3]}]}}
_VECTOR = np.linspace(0, 1, 256, dtype=np.float32)


class Reading(NamedTuple):
    """In nanoseconds: the mean piece of Python, the fastest one, and one pass over memory."""

    python: float
    fastest_piece: float
    memory: float


class Best(NamedTuple):
    """The machine at its fastest."""

    piece: float = np.inf
    memory: float = np.inf

    def after(self, reading: Reading) -> "Best":
        return Best(min(self.piece, reading.fastest_piece), min(self.memory, reading.memory))

    def disturbance(self, *readings: Reading) -> float:
        """How many times as long the worst of them took."""
        python = max(each.python for each in readings) / self.piece
        memory = max(each.memory for each in readings) / self.memory
        return float(max(python, memory**MEMORY_WEIGHT))


class Probe:
    """A call takes about 1 ms."""

    def __init__(self) -> None:
        self._lines = np.ones(MEMORY_BYTES, np.uint8).view(np.uint32)[:: CACHE_LINE_BYTES // 4]

    def __call__(self) -> Reading:
        pieces = sorted(_timed(_piece, WARMING_PIECES + PIECES)[WARMING_PIECES:])
        passes = _timed(self._lines.max, WARMING_PASSES + PASSES)[WARMING_PASSES:]
        # Without the slowest piece, since the system's own timer may have stopped that one.
        return Reading(float(np.mean(pieces[:-1])), pieces[0], float(np.mean(passes)))


def _piece() -> None:
    """Many different small calls, as in RLlib's own code."""
    copy.deepcopy(_NESTED)
    np.tanh(_VECTOR).sum()
    np.stack([_VECTOR, _VECTOR]).argmax()
    sorted(range(50), key=abs)
    repr(_NESTED)


def _timed(work: Callable[[], object], times: int) -> list[int]:
    stamps = [time.perf_counter_ns()]
    for _ in range(times):
        work()
        stamps.append(time.perf_counter_ns())
    return list(np.diff(stamps).tolist())
