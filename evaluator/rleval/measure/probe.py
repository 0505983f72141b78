"""Fixed work between a run's steps, which shows whether something else is slowing the machine.

A shared machine can change speed every few milliseconds, so the probe is very short and frequent.
It touches almost no memory: it neither feels what a policy did to the caches, nor cools them.
"""

import heapq
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import NamedTuple

import numpy as np

from rleval.measure.cache_probe import CacheProbe
from rleval.system.os_differences import waiting_clock

#: The probe runs between two steps, once this long has passed.
PROBE_EVERY_NS = 1_000_000
#: A reading is undisturbed within this factor of the best. Another program on the same physical
#: core makes it about 1.7.
UNDISTURBED = 1.3
#: A call is rated by the worst reading in each of these spans before it. After a disturbance, a
#: large network takes about the longest of them to get its place in the caches back.
SPANS_NS = (0, 4_000_000, 12_000_000)
#: A quick network gets it back sooner, so the spans end at so many steps.
SPANS_STEPS = (0, 8, 24)
#: A gap between two readings counts as no longer than this, since nothing was seen in it.
LONGEST_GAP_NS = 4_000_000
#: Enough readings for the longest span.
HISTORY = 24
#: A thread that waited for its core for over this share of the time had to share it. That also
#: cools its caches, which slows it by about this factor.
CROWDED_SHARE, CROWDED_FACTOR = 0.05, 1.5
#: The best time is the slowest of so many fastest ones, so that no lucky reading sets it.
FASTEST = 10
#: So many calls of a repeat are kept at most.
MOST_CALLS = 4096

RATED_CALL = np.dtype(
    [
        ("number", np.int64),
        ("turn", np.int32),
        ("start_ns", np.int64),
        ("ns", np.float32),
        ("before", np.float32, len(SPANS_NS)),
        ("after", np.float32),
        ("cache_ns", np.float32),
    ]
)


class Reading(NamedTuple):
    at_ns: int
    #: What the fixed work took, raised if the core had to be shared since the last reading.
    ns: float
    #: What the cache probe last took. 0 where it does not watch the run.
    cache_ns: float = 0


class BestTimes(NamedTuple):
    """Of the two probes, on this machine."""

    work_ns: float
    cache_ns: float | None = None


def _work(rounds: int) -> None:
    """It keeps the core's units busy, so it feels another program on the same physical core."""
    for _ in repeat(None, rounds):
        number = 1
        number = number + number
        number = number + number


def time_fixed_work() -> int:
    """About 2 us. The shorter of two tries, since an interrupt may hit one."""
    clock = time.perf_counter_ns
    _work(20)
    start = clock()
    _work(100)
    middle = clock()
    _work(100)
    return min(clock() - middle, middle - start)


class Probe:
    """One for each worker, in the thread that plays."""

    def __init__(
        self,
        fixed_work: Callable[[], float] = time_fixed_work,
        waited_ns: Callable[[], int] | None = None,
        cache: CacheProbe | None = None,
    ) -> None:
        self.cache = cache or CacheProbe()
        self._watches_cache = False
        self._fixed_work = fixed_work
        self._waited_ns = waited_ns or waiting_clock()
        self.history: deque[Reading] = deque(maxlen=HISTORY)
        #: Negated, for the heap.
        self._fastest: list[float] = []
        self._last_ns = self._last_waited = 0
        for _ in range(HISTORY):  # Python speeds a function up once it has run a few times
            fixed_work()

    @property
    def best_ns(self) -> float:
        """A very short command has fewer than FASTEST readings, and then those must do."""
        return max(-self._fastest[0], 1) if self._fastest else np.inf

    def resume(self, now: int, watches_cache: bool = False) -> None:
        """After a pause, in which waiting for the core was no disturbance."""
        self._watches_cache = watches_cache
        # A busy core would slow the reading too, and is over much sooner than a full cache.
        if watches_cache and self.cache.is_due(now) and self._is_core_free():
            self.cache.read(now)
        self._last_ns, self._last_waited = now, self._waited_ns()

    def _is_core_free(self) -> bool:
        return self._fixed_work() <= UNDISTURBED * self.best_ns

    def read(self, now: int) -> Reading:
        waited = self._waited_ns()
        ns = self._fixed_work()
        heapq.heappush(self._fastest, -ns)
        if len(self._fastest) > FASTEST:
            heapq.heappop(self._fastest)
        share = (waited - self._last_waited) / max(now - self._last_ns, PROBE_EVERY_NS)
        if share > CROWDED_SHARE:
            ns *= CROWDED_FACTOR / max(1 - share, 0.5)
        self._last_ns, self._last_waited = now, waited
        cache_ns = self.cache.ns if self._watches_cache else 0
        self.history.append(reading := Reading(now, ns, cache_ns))
        return reading


@dataclass
class RatedCalls:
    """An even sample of a repeat's calls, each with the readings around it."""

    calls: np.ndarray = field(default_factory=lambda: np.empty(0, RATED_CALL))
    seen: int = 0
    share: float = 1

    def add(self, stamps: np.ndarray, readings: Sequence[Reading], turn: int) -> None:
        """`stamps` has a row for each call, from its start to its end."""
        numbers = np.arange(self.seen, self.seen + len(stamps))
        self.seen += len(stamps)
        while self.seen * self.share > MOST_CALLS:
            self.share /= 2
            self.calls = self.calls[self._keeps(self.calls["number"])]
        is_kept = self._keeps(numbers)
        kept = stamps[is_kept]
        if not (len(kept) and readings):
            return
        moments = np.array([each.at_ns for each in readings])
        values = np.array([each.ns for each in readings])
        last = np.maximum(np.searchsorted(moments, kept[:, 0], side="right") - 1, 0)
        new = np.empty(len(kept), RATED_CALL)
        new["number"], new["turn"] = numbers[is_kept], turn
        new["start_ns"], new["ns"] = kept[:, 0], kept[:, -1] - kept[:, 0]
        step_ns = np.median(np.diff(stamps[:, 0])) if len(stamps) > 1 else max(SPANS_NS)
        spans = np.minimum(SPANS_NS, np.multiply(SPANS_STEPS, step_ns))
        new["before"] = _worst_until(moments, values, spans)[last]
        new["after"] = values[np.minimum(last + 1, len(values) - 1)]
        new["cache_ns"] = np.array([each.cache_ns for each in readings])[last]
        self.calls = np.concatenate([self.calls, new])

    def _keeps(self, numbers: np.ndarray) -> np.ndarray:
        """Multiples of the golden ratio spread evenly, and fall in step with no period."""
        return numbers * 0.6180339887498949 % 1 < self.share


def _worst_until(moments: np.ndarray, values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """For each reading and each span: the worst one from the start of that span until it."""
    seen_ns = np.minimum(np.diff(moments, prepend=moments[0]), LONGEST_GAP_NS).cumsum()
    places = np.arange(len(values))
    first = np.searchsorted(seen_ns, seen_ns[:, None] - spans, side="right") - 1
    earlier = np.maximum(places[:, None] - np.arange(HISTORY), 0)
    worst = np.maximum.accumulate(values[earlier], axis=1)
    return np.take_along_axis(worst, np.clip(places[:, None] - first, 0, HISTORY - 1), axis=1)
