"""Whether the times of a run, or of several that act together, meet --budget."""

import math
from collections.abc import Sequence

import numpy as np

from rleval.analysis.checks.rule import outcome_of
from rleval.analysis.ratios import by_repeat
from rleval.analysis.stats import RISK, mean_over_time
from rleval.messages.figures import figure
from rleval.options.types import Limit
from rleval.result.histogram import Histogram
from rleval.result.model import ENOUGH, OWN_RESPONSE, Budget, JudgedLimit, Run

#: The calls that a run gets in all. With fewer, the bound on a percentile is the slowest call.
WANTED_CALLS = {"p50": 100, "mean": 100, "p90": 200, "p99": 1000, "max": 1000}
NEEDED_CALLS = {"p50": 10, "mean": 10, **ENOUGH, "max": ENOUGH["p99"]}
#: A rare slow repeat lifts a mean or a tail, and a few repeats seldom hold one. Their upper bound
#: takes a risk this many times smaller, which simulations show to make up for it.
SKEW = {"p50": 1, "mean": 3, "p90": 3, "p99": 3}
MET = {"passed": True, "failed": False, "cannot judge": None}


def judged_time(run: Run) -> str:
    """A paced action is also late by the time that it waited for earlier steps."""
    return "response" if run.capacity or (run.deadline and run.deadline.rate_hz) else "action"


def estimate_us(times: Histogram, statistic: str) -> float:
    """Unlike a run's own percentiles, it is given however few the calls are."""
    if statistic == "mean":
        return times.total_ns / times.n / 1e3
    return times.percentile(100 if statistic == "max" else int(statistic[1:])) / 1e3


def falls_behind(runs: Sequence[Run]) -> bool:
    """Whether a paced step of them all takes longer than a tick. Its delay then keeps growing."""
    ticks = 0.0
    for run in runs:
        if run.deadline and run.deadline.rate_hz and run.deadline.ticks:
            waiting_s = run.seconds.get("idle", 0) + run.seconds.get("reset", 0)
            working_s = sum(run.seconds.values()) - waiting_s
            ticks += working_s / run.deadline.ticks * run.deadline.rate_hz
    return ticks > 1


def woken_late(run: Run, limit: JudgedLimit) -> bool:
    """Whether the system's late wake-ups take it over the limit, or would take any policy there."""
    times = [run.distributions.get(name) for name in (OWN_RESPONSE, "response")]
    if not all(each and each.n for each in times) or falls_behind([run]):
        return False
    own_us, whole_us = (estimate_us(each, limit.statistic) for each in times if each)
    return own_us <= limit.limit_us < whole_us or whole_us - own_us > max(limit.limit_us, own_us)


def judge_times(runs: Sequence[Run], limits: Sequence[Limit], risk: float = RISK) -> Budget:
    """Several runs are policies that act in the same step, so their times add up."""
    return budget_of([_judge_limit(runs, limit, risk) for limit in limits], judged_time(runs[0]))


def budget_of(judged: list[JudgedLimit], time: str) -> Budget:
    missed = [each for each in judged if each.met is False]
    unknown = [each for each in judged if each.met is None]
    deciding = (missed or unknown or judged)[0]
    return Budget(**deciding.model_dump(), of=time, limits=judged)


def _judge_limit(runs: Sequence[Run], limit: Limit, risk: float) -> JudgedLimit:
    judged = JudgedLimit(met=None, statistic=limit.statistic, limit_us=limit.us)
    if falls_behind(runs):
        judged.met = False
        judged.cause = "takes longer for a step than --rate allows, so its delay keeps growing"
        return judged
    lows, highs = zip(
        *(_bounds(run, limit.statistic, risk, len(runs)) for run in runs), strict=True
    )
    judged.met = MET[outcome_of(sum(lows), sum(highs), limit.us)]
    judged.upper_us = sum(highs) if math.isfinite(sum(highs)) else None
    if not judged.met and all(woken_late(run, judged) for run in runs):
        own_us = sum(estimate_us(run.distributions[OWN_RESPONSE], limit.statistic) for run in runs)
        judged.cause = (
            "is over it because the system wakes the loop late: woken on time, its "
            f"{limit.statistic} would be {figure(own_us)} us"
        )
    return judged


def _bounds(run: Run, statistic: str, risk: float, together: int) -> tuple[float, float]:
    """In microseconds: the wider of what the number of calls and the repeats' scatter allow.

    A few calls can show a miss, but never that a tail is safe.
    """
    name = judged_time(run)
    latency = run.latency_us.get(name)
    times = run.distributions.get(name)
    if latency is None:
        return 0, math.inf
    fastest, slowest = times.min_ns / 1e3 if times else 0, latency.max
    # A self-test with a coarse clock times many steps at once, which hides their tail.
    has_tail = times or latency.p90 is not None or statistic in ("p50", "mean")
    is_enough = has_tail and latency.n >= NEEDED_CALLS[statistic]
    low, high = fastest, slowest
    if statistic == "max":
        low = slowest
    elif (overall := getattr(latency, statistic)) and len(by_repeat(run, name, statistic)) > 1:
        logs = mean_over_time(np.log(by_repeat(run, name, statistic)))
        low = overall / math.exp(min(logs.margin(risk), 100))
        high = overall * math.exp(min(logs.margin(risk / SKEW[statistic]), 100))
    elif times and statistic != "mean":
        low, high = math.inf, 0  # a single repeat has only the ranks to go by
    if times and times.n and statistic.startswith("p"):
        percent = int(statistic[1:])
        low = min(low, percentile_bounds(times, percent, risk)[0])
        # Each policy may be slow in other steps, so each gets its part of the slow share.
        high = max(high, percentile_bounds(times, 100 - (100 - percent) / together, risk)[1])
    if not is_enough or math.isinf(high):
        return max(low, fastest), math.inf
    return max(low, fastest), min(high, slowest)


def percentile_bounds(times: Histogram, percent: float, risk: float = RISK) -> tuple[float, float]:
    """In microseconds. How many calls lie below the true percentile is binomial."""
    from scipy.special import bdtrik

    low, high = (bdtrik(level, times.n, percent / 100) for level in (risk, 1 - risk))
    lowest = times.at_rank(max(math.floor(low), 1)) / 1e3
    if (percent / 100) ** times.n > risk:  # even the slowest call may lie below it
        return lowest, math.inf
    return lowest, times.at_rank(min(math.ceil(high) + 1, times.n)) / 1e3
