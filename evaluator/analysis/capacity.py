"""From the schedules that a server was given to its capacity."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median

from evaluator.analysis.budget import NEEDED_CALLS, budget_of, percentile_bounds
from evaluator.analysis.stats import WIDEST_INTERVAL, half_width, log_interval
from evaluator.analysis.summary import latency_of
from evaluator.measure.samples import LoadLog, Searched, Served
from evaluator.options.types import Limit
from evaluator.result.capacity import Capacity, LoadPoint
from evaluator.result.estimates import Interval
from evaluator.result.histogram import Histogram
from evaluator.result.model import PHASES, Budget, JudgedLimit, Repeat

#: A search ends once a rate that is met and one that is missed lie within this factor.
RESOLUTION = 1.05
#: The curve joins the schedules whose rates lie within about this factor.
CURVE_STEP = 1.15


def responses(schedules: Sequence[Served]) -> Histogram:
    pooled = Histogram()
    for each in schedules:
        pooled.merge(each.samples.histograms["response"])
    return pooled


def estimate_us(times: Histogram, statistic: str) -> float:
    """Unlike a run's own percentiles, it is given however few the requests are."""
    if statistic == "mean":
        return times.total_ns / times.n / 1e3
    return times.percentile(100 if statistic == "max" else int(statistic[1:])) / 1e3


def is_within(times: Histogram, limits: Sequence[Limit]) -> bool:
    return all(estimate_us(times, limit.statistic) <= limit.us for limit in limits)


def queue_grew(schedules: Sequence[Served]) -> bool:
    """Whatever the budget. One slow moment does not count, since its delays are in the times."""
    return fmean(each.samples.utilisation for each in schedules) >= 1


def seems_met(schedules: Sequence[Served], limits: Sequence[Limit]) -> bool:
    return not queue_grew(schedules) and is_within(responses(schedules), limits)


def judge_schedules(schedules: Sequence[Served], limits: Sequence[Limit]) -> Budget:
    """A percentile is met only if its upper bound is. A growing queue meets nothing."""
    times = responses(schedules)
    grew = queue_grew(schedules)
    judged = []
    for statistic, limit_us in limits:
        each = JudgedLimit(met=None, statistic=statistic, limit_us=limit_us)
        estimate = upper = estimate_us(times, statistic)
        if statistic.startswith("p"):
            upper = percentile_bounds(times, int(statistic[1:]))[1]
        if times.n >= NEEDED_CALLS[statistic] and not grew:
            each.upper_us = upper
        if grew or estimate > limit_us:
            each.met = False
        elif each.upper_us is not None and upper <= limit_us:
            each.met = True
        judged.append(each)
    return budget_of(judged, "response")


def capacity_of(log: LoadLog, judged: Sequence[Served], is_met: bool) -> Capacity:
    """`judged` are the schedules at the rate that is reported."""
    load = judged[0].load
    rate = load.per_s if is_met else 0
    agents = None
    if log.agent_hz:
        agents = math.floor(round(rate / log.agent_hz, 6))
    kept = judged[0].samples.agents_kept
    batches = sum(each.samples.histograms["action"].n for each in judged)
    capacity = Capacity(
        requests_per_s=_interval(rate, [each.per_s for each in log.searches]),
        agents=agents,
        mean_batch=sum(each.samples.steps for each in judged) / batches,
        curve=_curve(log, judged),
        offered_per_s=load.per_s,
        queue_grew=queue_grew(judged),
        confirmed=log.is_final,
        agents_kept=kept if kept < load.agents else None,
    )
    if log.without_policy:
        delays = log.without_policy.histograms["response"]
        capacity.without_policy_us = {name: estimate_us(delays, name) for name, _ in log.limits}
    return capacity


def _interval(rate: float, found: Sequence[float]) -> Interval:
    """That of the searches. Its low end falls by as much as the confirmation lowered the rate."""
    if not rate or len(found) < 2:
        return Interval(value=rate)
    if not all(found):
        return Interval(value=rate, too_wide=True)
    searches = log_interval(found)
    half = max(half_width(searches.low, searches.high), math.log(RESOLUTION) / 2)
    low = min(searches.value / math.exp(half) * min(rate / median(found), 1), rate)
    high = max(searches.value * math.exp(half), rate)
    if high > WIDEST_INTERVAL * low:
        return Interval(value=rate, too_wide=True)
    return Interval(value=rate, low=low, high=high)


def _curve(log: LoadLog, judged: Sequence[Served]) -> list[LoadPoint]:
    """The judged rate has a point to itself."""
    rate = judged[0].load.per_s
    alike = defaultdict(list)
    for each in [*log.others, *(each for search in log.searches for each in search.schedules)]:
        if each.load.per_s != rate:
            alike[math.floor(math.log(each.load.per_s / rate, CURVE_STEP))].append(each)
    points = [_point(schedules, log.limits) for schedules in (judged, *alike.values())]
    return sorted(points, key=lambda point: point.offered_per_s)


def _point(schedules: Sequence[Served], limits: Sequence[Limit]) -> LoadPoint:
    times = latency_of(responses(schedules))
    lengths_s = [each.load.requests / each.load.per_s for each in schedules]
    taken_s = [each.samples.wall_ns / 1e9 for each in schedules]
    return LoadPoint(
        offered_per_s=sum(each.load.requests for each in schedules) / sum(lengths_s),
        served_per_s=sum(each.samples.steps for each in schedules)
        / sum(map(max, lengths_s, taken_s)),
        p50_us=times.p50,
        p90_us=times.p90,
        p99_us=times.p99,
        mean_us=times.mean,
        max_us=times.max,
        requests=times.n,
        queue_grew=queue_grew(schedules),
        met=seems_met(schedules, limits),
    )


def as_repeat(search: Searched) -> Repeat:
    """Its time per request is one over the rate that it found."""
    parts = [each.samples for each in search.schedules]
    steps = sum(part.steps for part in parts)
    wall_s = sum(part.wall_ns for part in parts) / 1e9
    workload_ns = parts[0].fixed_workload_ns
    return Repeat(
        steps=steps,
        wall_s=wall_s,
        steps_per_s=steps / wall_s,
        time_us=1e6 / search.per_s if search.per_s else 0,
        seconds={phase: sum(part.ns[phase] for part in parts) / 1e9 for phase in PHASES},
        reference_us=workload_ns and workload_ns / 1e3,
    )
