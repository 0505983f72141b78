"""Durations in logarithmic buckets: bounded in size, and exact to merge."""

import math
from dataclasses import dataclass, field

import numpy as np

#: Each bucket is 0.5% wider than the one before, which bounds the error of a percentile.
GROWTH = 1.005


@dataclass
class Histogram:
    n: int = 0
    total_ns: int = 0
    min_ns: int = 0
    max_ns: int = 0
    #: Bucket k counts durations from GROWTH**k up to GROWTH**(k + 1) nanoseconds.
    buckets: dict[int, int] = field(default_factory=dict)

    def add(self, durations_ns: np.ndarray) -> None:
        if not durations_ns.size:
            return
        keys = (np.log(np.maximum(durations_ns, 1)) / math.log(GROWTH)).astype(np.int64)
        counts = np.bincount(keys)
        used = counts.nonzero()[0]
        self.merge(
            Histogram(
                durations_ns.size,
                int(durations_ns.sum()),
                int(durations_ns.min()),
                int(durations_ns.max()),
                dict(zip(used.tolist(), counts[used].tolist(), strict=True)),
            )
        )

    def merge(self, other: "Histogram") -> None:
        if not other.n:
            return
        self.min_ns = min(self.min_ns, other.min_ns) if self.n else other.min_ns
        self.max_ns = max(self.max_ns, other.max_ns)
        self.n += other.n
        self.total_ns += other.total_ns
        for key, count in other.buckets.items():
            self.buckets[key] = self.buckets.get(key, 0) + count

    def percentile(self, percent: float) -> float:
        """The nearest-rank percentile in nanoseconds."""
        return self.at_rank(max(1, math.ceil(self.n * percent / 100)))

    def at_rank(self, rank: int) -> float:
        """The duration with this rank from 1, placed within its bucket by that rank."""
        for key, count in sorted(self.buckets.items()):
            if rank <= count:
                estimate = GROWTH ** (key + (rank - 0.5) / count)
                return min(max(estimate, self.min_ns), self.max_ns)
            rank -= count
        raise ValueError("the histogram is empty")

    def count_above(self, limit_ns: float) -> int:
        return sum(count for key, count in self.buckets.items() if GROWTH**key > limit_ns)
