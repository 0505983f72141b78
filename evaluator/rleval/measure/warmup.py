"""Decide when timings have settled, and time the fixed workload that gauges the machine."""

import os
import time
from typing import NamedTuple

import numpy as np

from rleval.measure.ledger import Ledger
from rleval.measure.samples import Samples

BLOCK_NS = 10_000_000
BLOCK_CALLS = 10
BLOCKS = 3
TOLERANCE = 0.05


class Limits(NamedTuple):
    least_seconds: float = 0.3
    most_seconds: float = 3.0
    steps: int = 5_000


def shortened_seconds() -> float:
    """Tests shorten the warm-up. Then no command waits for a quiet moment either."""
    return float(os.environ.get("RLEVAL_WARMUP_SECONDS") or 0)


def limits() -> Limits:
    seconds = shortened_seconds()
    return Limits(seconds, seconds) if seconds else Limits()


class Settling:
    """Ends a ledger's repeat once the medians of the last few blocks of calls agree."""

    def __init__(self, ledger: Ledger, limits: Limits) -> None:
        self._ledger = ledger
        self._least_ns = limits.least_seconds * 1e9
        self._block: list[int] = []
        self._medians: list[float] = []
        self.settled = False
        ledger.flush_ns = BLOCK_NS
        ledger.on_flush = self._see

    def _see(self, actions_ns: np.ndarray) -> bool:
        self._block += actions_ns.tolist()
        if len(self._block) >= BLOCK_CALLS:
            self._medians.append(float(np.median(self._block)))
            self._block.clear()
            last = self._medians[-BLOCKS:]
            self.settled = len(last) == BLOCKS and max(last) <= min(last) * (1 + TOLERANCE)
        return self.settled and self._ledger.samples.wall_ns >= self._least_ns


class Warmed(NamedTuple):
    samples: Samples
    settled: bool
    #: Whether one thread did all the work, so that it loses nothing on one core.
    may_pin: bool
    #: Whether the run has a replay to warm the caches with, and whether that is timed too.
    has_replay: bool
    times_replay: bool

    @property
    def steps_per_s(self) -> float:
        """Without the first stretch, which pays for one-off work."""
        stretches = self.samples.series[1:] or self.samples.series
        return sum(s.steps for s in stretches) * 1e9 / sum(sum(s.ns) for s in stretches)


def fixed_workload_ns() -> int:
    """The median time of interpreter and numpy work that never changes. Results compare it."""
    vector = np.linspace(0, 1, 256, dtype=np.float32)
    times = []
    for _ in range(21):
        start = time.perf_counter_ns()
        for _ in range(100):
            np.tanh(vector).sum()
            sorted(range(50), key=abs)
        times.append(time.perf_counter_ns() - start)
    return int(np.median(times))
