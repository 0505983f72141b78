"""Replay a server's queue on paper, with the times that its batches really took.

A slow server answers too few requests in ten seconds to show the rare bursts that decide its p99.
The replay has as many arrivals as a fast one gets.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from rleval.measure.samples import Load, Served
from rleval.measure.serving import MOST_KEPT_BATCHES, STRETCHES, arrivals, in_stretches
from rleval.result.histogram import Histogram

MOST_REQUESTS = 600_000


def replayed(schedules: Sequence[Served], load: Load) -> list[Histogram]:
    """The responses at this load, by stretch. Empty if the schedules were long enough."""
    kept = [each.samples.batches for each in schedules if each.samples.batches is not None]
    if len(kept) < len(schedules) or not kept:
        return []
    sizes, times = np.concatenate(kept).T
    seen = np.unique(sizes)
    medians = [np.median(times[sizes == size]) for size in seen]
    typical = np.interp(np.arange(seen[-1] + 1), seen, medians)
    requests = min(round(MOST_KEPT_BATCHES * sizes.mean()), MOST_REQUESTS)
    if requests < sizes.sum():
        return []
    generator = np.random.default_rng(load.number)
    due = arrivals(load._replace(requests=requests), generator)
    # A stall takes as long whatever the batch, so each batch gets another one's excess. Each
    # stretch draws from one real stretch, so that they differ as much as those did.
    real = np.array_split(times - typical[sizes], min(STRETCHES, len(times)))
    drawn = [generator.choice(each, math.ceil(requests / len(real))) for each in real]
    excess = np.concatenate(drawn).clip(-min(medians) / 2)
    wait_ns = load.wait_ns if seen[-1] > 1 else 0
    return in_stretches(_finished(due.tolist(), typical.tolist(), excess.tolist(), wait_ns) - due)


def _finished(due: list[int], typical: list[float], excess: list[float], wait: int) -> np.ndarray:
    """When each request is answered, by the rules of `measure.serving.OpenLoop`."""
    largest = len(typical) - 1
    count = len(due)
    sizes, moments = [], []
    head = 0
    now = 0.0
    while head < count:
        full = head + largest
        go = due[head]
        if wait:
            go = min(go + wait, due[full - 1]) if full <= count else go + wait
        if go > now:
            now = go
        tail = bisect_right(due, now, head, full if full < count else count)
        now += typical[tail - head] + excess[head]
        sizes.append(tail - head)
        moments.append(now)
        head = tail
    return np.repeat(moments, sizes).astype(np.int64)
