"""Decide when timings have settled, and time the fixed workload that gauges the machine."""

import time

import numpy as np

from evaluator.measure.ledger import Ledger
from evaluator.measure.samples import Samples

MIN_SECONDS, MAX_SECONDS = 0.3, 3.0
MAX_STEPS = 5_000
BLOCK_NS, BLOCK_CALLS, BLOCKS = 10_000_000, 10, 3
TOLERANCE = 0.05


class Settling:
    """Ends a ledger's repeat once the medians of the last few blocks of calls agree."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._block: list[int] = []
        self._medians: list[float] = []
        self.settled = False
        ledger.flush_ns, ledger.on_flush = BLOCK_NS, self._see

    def _see(self, actions_ns: np.ndarray) -> bool:
        self._block += actions_ns.tolist()
        if len(self._block) >= BLOCK_CALLS:
            self._medians.append(float(np.median(self._block)))
            self._block.clear()
            last = self._medians[-BLOCKS:]
            self.settled = len(last) == BLOCKS and max(last) <= min(last) * (1 + TOLERANCE)
        return self.settled and self._ledger.samples.wall_ns >= MIN_SECONDS * 1e9


def warm_rate(samples: Samples) -> float:
    """Steps per second in a warm-up, less its first stretch, which pays for one-off work."""
    stretches = samples.series[1:] or samples.series
    return sum(s.steps for s in stretches) * 1e9 / sum(sum(s.ns) for s in stretches)


def fixed_workload_ns() -> int:
    """The median time of interpreter and numpy work that never changes. Results compare it."""
    vector, times = np.linspace(0, 1, 256, dtype=np.float32), []
    for _ in range(21):
        start = time.perf_counter_ns()
        for _ in range(100):
            np.tanh(vector).sum()
            sorted(range(50), key=abs)
        times.append(time.perf_counter_ns() - start)
    return int(np.median(times))
