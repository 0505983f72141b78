"""Whether a server is shown to meet its budget at one load."""

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np

from rleval.analysis.budget import MET, NEEDED_CALLS, budget_of, estimate_us, percentile_bounds
from rleval.analysis.checks.rule import outcome_of
from rleval.analysis.queue_replay import replayed
from rleval.analysis.stats import t_quantile
from rleval.measure.samples import LoadLog, Served
from rleval.messages.figures import figure
from rleval.options.types import Limit
from rleval.result.histogram import GROWTH, Histogram
from rleval.result.model import Budget, JudgedLimit

#: A replay stands in for the interval of a schedule if it is this many times as long.
REPLAY_FACTOR = 10


def responses(schedules: Sequence[Served]) -> Histogram:
    return pooled([each.samples.histograms["response"] for each in schedules])


def pooled(histograms: Sequence[Histogram]) -> Histogram:
    whole = Histogram()
    for each in histograms:
        whole.merge(each)
    return whole


def queue_grew(schedules: Sequence[Served]) -> bool:
    """Whatever the budget. One slow moment does not count, since its delays are in the times."""
    return fmean(each.samples.utilisation for each in schedules) >= 1


def seems_met(schedules: Sequence[Served], limits: Sequence[Limit]) -> bool:
    """By the estimates alone, which is enough to steer a search."""
    times = responses(schedules)
    is_within = all(estimate_us(times, limit.statistic) <= limit.us for limit in limits)
    return is_within and not queue_grew(schedules)


def late_share(limit: Limit) -> float:
    """The share of requests that may be later than the limit. A mean says nothing of that."""
    return {"p50": 0.5, "p90": 0.1, "p99": 0.01, "max": 0, "mean": 1}[limit.statistic]


def stalled_share(log: LoadLog, per_s: float, limit: Limit) -> float:
    """The share of real time in which any request would be late through a stall alone.

    Schedules at higher rates count too: a stall that comes by the clock or with the requests still
    comes at this rate, and at least in proportion to it.
    """
    blocked_ns = 0.0
    for each in log.schedules:
        buckets = each.samples.histograms["action"].buckets.items()
        longest_ns = log.full_batch_ns + limit.us * 1e3
        excess_ns = sum(count * max(GROWTH**key - longest_ns, 0) for key, count in buckets)
        blocked_ns += excess_ns * min(per_s / each.load.per_s, 1)
    return blocked_ns / 1e9 / sum(each.real_seconds for each in log.schedules)


def judge_load(log: LoadLog, risk: float, needed_seconds: float) -> Budget:
    """Of `log.judged`. Every other schedule at that rate or a lower one counts too."""
    load = log.judged[0].load
    replay = [] if queue_grew(log.judged) else replayed(log.judged, load)
    judged = [_judge_limit(log, replay, limit, risk) for limit in log.limits]
    longest = max(each.real_seconds for each in log.judged)
    for each in judged:
        if each.met and longest < needed_seconds:
            each.met = None
            each.cause = (
                f"was served for {figure(longest)} s at {figure(load.per_s)} requests/s, and its "
                f"queue needs {figure(needed_seconds)} s to settle"
            )
    return budget_of(judged, "response")


def _judge_limit(
    log: LoadLog, replay: Sequence[Histogram], limit: Limit, risk: float
) -> JudgedLimit:
    judged = JudgedLimit(met=False, statistic=limit.statistic, limit_us=limit.us)
    per_s = log.judged[0].load.per_s
    at = f"at {figure(per_s)} requests/s"
    if queue_grew(log.judged):
        judged.cause = f"answers more slowly than requests arrive {at}, so its queue grows"
        return judged
    counted = [each for each in log.schedules if each.load.per_s <= per_s]
    # A long replay has the real schedule's stalls without its luck in the arrivals. The real ones
    # then need only be within the limit themselves.
    times = responses(log.judged)
    is_replayed = sum(each.n for each in replay) >= REPLAY_FACTOR * times.n
    views = {}
    for where, schedules in ((at, log.judged), (f"{at} and below", counted)):
        low, high = _bounds_of(schedules, limit.statistic, risk)
        views[where] = low, _bounds_of(schedules, limit.statistic, 0.5)[1] if is_replayed else high
    if replay and limit.statistic != "max":  # a longer schedule always has a larger maximum
        views[f"{at} in the long run"] = stretch_bounds(replay, None, limit.statistic, risk)
    lowest = max(low for low, _ in views.values())
    where, (_, highest) = max(views.items(), key=lambda view: view[1][1])
    if limit.statistic.startswith("p"):
        highest = max(highest, percentile_bounds(times, int(limit.statistic[1:]), risk)[1])
    if times.n < NEEDED_CALLS[limit.statistic]:
        highest = math.inf
    judged.met = MET[outcome_of(lowest, highest, limit.us)]
    judged.upper_us = highest if math.isfinite(highest) else None
    if (stalled := stalled_share(log, per_s, limit)) > late_share(limit):
        judged.met = False if judged.met is False else None
        judged.cause = f"stalls for longer than the budget, {stalled:.1%} of the time"
    elif judged.met is False:
        where = max(views, key=lambda name: views[name][0])
        judged.cause = f"has a {limit.statistic} of at least {figure(lowest)} us {where}"
    elif judged.met is None and judged.upper_us:
        judged.cause = f"may have a {limit.statistic} of up to {figure(highest)} us {where}"
    return judged


def _bounds_of(schedules: Sequence[Served], statistic: str, risk: float) -> tuple[float, float]:
    """Each stretch counts by its seconds, so that a light load's few requests are not drowned."""
    stretches = [stretch for each in schedules for stretch in each.samples.stretches]
    seconds = [
        each.real_seconds / len(each.samples.stretches)
        for each in schedules
        for _ in each.samples.stretches
    ]
    return stretch_bounds(stretches, seconds, statistic, risk)


def stretch_bounds(
    stretches: Sequence[Histogram], weights: Sequence[float] | None, statistic: str, risk: float
) -> tuple[float, float]:
    """In microseconds. Late requests come in clusters, so the unit of the interval is the stretch.

    A percentile lies where the share of slower requests is the one that it allows.
    """
    slowest = max(each.max_ns for each in stretches) / 1e3
    if statistic == "max":
        return slowest, slowest
    if statistic == "mean":
        means = np.array([[each.total_ns / each.n / 1e3] for each in stretches])
        low, high = _weighted_bounds(means, weights, risk)
        return max(float(low[0]), 0), min(float(high[0]), slowest)
    keys = np.array(sorted({key for each in stretches for key in each.buckets}))
    counts = np.zeros((len(stretches), len(keys)))
    for row, each in zip(counts, stretches, strict=True):
        row[keys.searchsorted(list(each.buckets))] = list(each.buckets.values())
    slower = 1 - counts.cumsum(1) / counts.sum(1, keepdims=True)
    low, high = _weighted_bounds(slower, weights, risk)
    allowed = 1 - int(statistic[1:]) / 100
    first = np.flatnonzero(low <= allowed)[0]
    last = np.flatnonzero(high > allowed).max(initial=-1) + 1
    return GROWTH ** int(keys[first]) / 1e3, min(GROWTH ** (int(keys[last]) + 1) / 1e3, slowest)


def _weighted_bounds(
    rows: np.ndarray, weights: Sequence[float] | None, risk: float
) -> tuple[np.ndarray, np.ndarray]:
    """A t-interval of each column's mean."""
    shares = np.ones(len(rows)) if weights is None else np.array(weights)
    shares /= shares.sum()
    mean = shares @ rows
    freedom = max(1 / (shares**2).sum() - 1, 1)
    error = np.sqrt(shares**2 @ (rows - mean) ** 2 * (freedom + 1) / freedom)
    margin = t_quantile(freedom, risk) * error
    return mean - margin, mean + margin
