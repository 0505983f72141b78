"""Fixed work between two turns, which shows whether other programs fill the shared cache.

They can do so from other cores or virtual machines, for many seconds. The probe between the steps
does not feel that, and a large network takes up to half as long again.
"""

import math
import time
from collections.abc import Callable
from functools import cache

import numpy as np

#: A smaller network mostly stays in its core's own cache, so its runs are not watched.
LARGE_NETWORK_BYTES = 2**20
#: More than a core's own cache holds, and less than the shared one.
BUFFER_BYTES, LINE_BYTES = 4 * 2**20, 64
#: A cache keeps what is read again, so after these passes nothing of the policy's doing is left.
SETTLING_PASSES = 3
#: Then other programs have this long to push the buffer out, as they do during an env's step.
WAIT_NS = 1_000_000
#: A reading is taken this often. A full cache lasts for seconds.
EVERY_NS = 400_000_000
#: The best reading of one process can be this factor above another's, by where its buffer lies.
USUAL_CHANGE = 1.15


@cache
def _one_number_per_line() -> np.ndarray:
    return np.ones(BUFFER_BYTES // 8, np.int64)[:: LINE_BYTES // 8]


def time_rereading() -> int:
    lines, clock = _one_number_per_line(), time.perf_counter_ns
    for _ in range(SETTLING_PASSES):
        lines.sum()
    end = clock() + WAIT_NS
    while (start := clock()) < end:
        pass
    lines.sum()
    return clock() - start


class CacheProbe:
    def __init__(self, rereading: Callable[[], float] = time_rereading) -> None:
        self._rereading = rereading
        self._latest = self._before = 0.0
        self._at_ns = self.best_ns = math.inf

    def is_due(self, now: int) -> bool:
        return not 0 <= now - self._at_ns < EVERY_NS

    def read(self, now: int) -> None:
        self._before, self._latest, self._at_ns = self._latest, self._rereading(), now
        self.best_ns = min(self.best_ns, self._latest)

    @property
    def ns(self) -> float:
        """The worse of the last two readings, since one may be lucky. 0 if there is none."""
        return max(self._latest, self._before)
