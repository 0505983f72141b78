"""From the schedules that a server was given to its capacity."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from rleval.analysis.budget import estimate_us
from rleval.analysis.load_search import RESOLUTION, agents_at
from rleval.analysis.load_verdict import queue_grew, responses, seems_met
from rleval.analysis.stats import around, half_width, log_interval
from rleval.analysis.summary import latency_of
from rleval.measure.samples import LoadLog, Searched, Served
from rleval.options.types import Limit
from rleval.result.capacity import Capacity, LoadPoint
from rleval.result.estimates import Interval
from rleval.result.model import PHASES, Repeat, Run

#: The curve joins the schedules whose rates lie within about this factor.
CURVE_STEP = 1.15


def capacity_of(log: LoadLog, judged: Sequence[Served], run: Run) -> Capacity:
    """`judged` are the schedules at the rate that is reported."""
    load = judged[0].load
    is_met = bool(log.budget and log.budget.met)
    rate = load.per_s if is_met else 0
    kept = judged[0].samples.agents_kept
    batches = sum(each.samples.histograms["action"].n for each in judged)
    capacity = Capacity(
        requests_per_s=Interval(value=rate),
        agents=agents_at(rate, log.agent_hz) if log.agent_hz else None,
        mean_batch=sum(each.samples.steps for each in judged) / batches,
        curve=_curve(log, judged),
        offered_per_s=load.per_s,
        queue_grew=queue_grew(judged),
        confirmed=log.budget is not None,
        judged_s=sum(each.real_seconds for each in judged),
        agents_on_one_tick=log.agents_on_one_tick,
        agents_kept=kept if kept < load.agents else None,
    )
    if rate and (highest := searched_rate(log).high):
        # Short schedules flatter a server, so its true capacity is no higher than theirs.
        capacity.requests_per_s = Interval(value=rate, low=rate, high=max(highest, rate))
    if log.agents and log.agent_hz and (each := agents_at(log.served_per_s, log.agent_hz)):
        capacity.agents_per_process = each
        if run.device == "cpu":
            capacity.cores_needed = math.ceil(log.agents / each) * run.threads
    if log.without_policy:
        delays = log.without_policy.histograms["response"]
        capacity.without_policy_us = {name: estimate_us(delays, name) for name, _ in log.limits}
    return capacity


def searched_rate(log: LoadLog) -> Interval:
    """What the searches' short schedules reached. Runs and policies are compared by it."""
    found = [each.per_s for each in log.searches]
    if not (found and all(found)):
        return Interval(value=median(found or [0]), too_wide=any(found))
    rate = log_interval(found)
    if rate.low is None:
        return rate
    return around(rate.value, max(half_width(rate.low, rate.high), math.log(RESOLUTION) / 2))


def _curve(log: LoadLog, judged: Sequence[Served]) -> list[LoadPoint]:
    """The judged rate has a point to itself."""
    rate = judged[0].load.per_s
    alike = defaultdict(list)
    for each in log.schedules:
        if each.load.per_s != rate:
            alike[math.floor(math.log(each.load.per_s / rate, CURVE_STEP))].append(each)
    own = _point(judged, log.limits)
    own.met = bool(log.budget and log.budget.met)
    points = [own, *(_point(schedules, log.limits) for schedules in alike.values())]
    return sorted(points, key=lambda point: point.offered_per_s)


def _point(schedules: Sequence[Served], limits: Sequence[Limit]) -> LoadPoint:
    times = latency_of(responses(schedules))
    counts = [each.samples.histograms["response"].n for each in schedules]  # some were given up
    lengths_s = [count / each.load.per_s for count, each in zip(counts, schedules, strict=True)]
    taken_s = [each.samples.wall_ns / 1e9 for each in schedules]
    return LoadPoint(
        offered_per_s=sum(counts) / sum(lengths_s),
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
