"""A run's typical time and its interval, from its undisturbed calls."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rleval.analysis.chosen_calls import (
    CLEAR_CALM,
    FEWEST_MOMENTS,
    FULL_CALM,
    SENSITIVITY,
    STILL_SLOWED,
    TOP_CALM,
    Calls,
    SortedCalls,
    calls_of,
    choose,
    joined,
    quantile,
    slowed_by_cache,
    sort_into_parts,
    still_slowed,
)
from rleval.analysis.stats import STRETCHES, Mean, mean_over_time
from rleval.analysis.wander import wander
from rleval.measure.probe import UNDISTURBED, BestTimes
from rleval.measure.samples import RunLog, Samples
from rleval.result.estimates import Ratio, Undisturbed
from rleval.result.model import Run

#: With these shares of undisturbed and of clear calls the machine is idle, and all calls count.
IDLE_SHARE, IDLE_CLEAR_SHARE = 0.9, 0.7
#: With undisturbed calls from so many moments, more repeats would add little.
WANTED_MOMENTS = 16
#: A time that may be too high by more than this factor is not that of an idle machine.
CLOSE_ENOUGH = 1.11
#: The share of the calls that such sorting may misplace. Near the median, that can move it far.
MISPLACED = 0.03
#: The probes cannot see all that slows a network in quiet moments, such as a lower clock rate.
#: The moments then differ from each other. This share of them is taken to be unharmed.
FASTEST_MOMENTS = 0.1
#: On an idle machine, the typical moment is up to so much slower than those.
USUAL_GAP = 0.025
#: As measured, commands scatter by this share of any further gap, up to the second number.
BUSY_SCATTER, MOST_BUSY_SCATTER = 0.7, 0.1
#: A turn or a moment has an undisturbed time of its own if it has so many such calls.
FEWEST_IN_TURN = 3
WHOLE_EPISODE = -1


class Typical(NamedTuple):
    #: In microseconds.
    time: Ratio
    is_enough: bool
    #: How many moments its undisturbed calls are from.
    moments: int
    #: The probe's usual reading before those calls, over its best.
    reading: float


def undisturbed_turns_us(samples: Samples, best: BestTimes | None) -> list[float]:
    """The median of each short turn's undisturbed calls, or 0 where it has too few.

    A short calm is enough, since what is left of a disturbance nearly cancels in a ratio.
    A full cache does not cancel.
    """
    if not best:
        return []
    calls = calls_of(samples.rated, best, 0)
    ends = np.searchsorted(samples.rated.calls["turn"], np.arange(len(samples.turn_p50_ns) + 1))
    counts = (calls.calm >= FULL_CALM - 1) & (slowed_by_cache(calls) == 1)
    times = []
    for of_all, start, end in zip(samples.turn_p50_ns, ends, ends[1:], strict=False):
        calm = calls.ns[start:end][counts[start:end]]
        if len(calm) >= max(IDLE_SHARE * (end - start), 1):
            times.append(of_all)  # exact, where the rated calls are a sample
        else:
            times.append(float(np.median(calm)) if len(calm) >= FEWEST_IN_TURN else 0)
    return [round(ns) / 1e3 for ns in times]


def add_undisturbed(run: Run, log: RunLog) -> None:
    best = log.best_times
    finished = [parts[0] for parts in log.repeats if parts[0].complete and parts[0].rated.seen]
    if not (finished and best):
        return
    repeats = joined([calls_of(each.rated, best, n) for n, each in enumerate(finished)])
    alone = joined([calls_of(each.rated_alone, best, n) for n, each in enumerate(finished)])
    episode = calls_of((log.whole_episode or Samples()).rated, best, WHOLE_EPISODE)
    run.undisturbed_share = repeats.share
    clear_share = float(np.mean(repeats.calm >= CLEAR_CALM))
    is_idle = repeats.share >= IDLE_SHARE and clear_share >= IDLE_CLEAR_SHARE
    calls = sort_into_parts(repeats, episode)
    action, is_enough, moments, reading = _of_all_calls(run, calls) if is_idle else _estimate(calls)
    if len(finished) == 1:
        action.error = None
    if not is_idle:
        run.raised_by = max(run.latency_us["action"].p50 / action.value, 1) * action.too_high_by
    run.undisturbed = Undisturbed(
        action=action,
        alone=None if is_idle or not len(alone.ns) else _alone(alone),
        over_time_us=[] if is_idle else _over_time_us(repeats),
        is_idle=is_idle,
        is_enough=is_enough,
        wants_more=not is_enough or moments < WANTED_MOMENTS,
        slowing=max(possible_slowing(repeats.before), float(np.median(slowed_by_cache(repeats)))),
        probe_us=best.work_ns * reading / 1e3,
        wander=wander(joined([repeats, episode])),
    )


def count_every_call(runs: Sequence[Run]) -> None:
    """For a command in which only some runs were probed, since their times must compare.

    What the probe found in those stands for all, since they took turns. A run that needs a second
    core can be slowed as much again there.
    """
    raised_by = max((run.raised_by for run in runs if run.raised_by), default=None)
    for run in runs:
        run.raised_by = raised_by and (raised_by if run.undisturbed else raised_by**2)
        run.undisturbed = run.undisturbed_share = None
        run.episode_undisturbed_turns_us = []
        for repeat in run.repeats:
            repeat.undisturbed_turns_us = []


def _over_time_us(repeats: Calls) -> list[float]:
    """The median of the calm calls in each quarter of each repeat, where it has enough."""
    calm = repeats.where(repeats.calm >= FULL_CALM - 1)
    starts = np.flatnonzero(np.diff(calm.repeat) | np.diff(calm.part)) + 1
    quarters = [each for each in np.split(calm.ns, starts) if len(each) >= FEWEST_IN_TURN]
    return [round(float(np.median(each))) / 1e3 for each in quarters]


def possible_slowing(readings: np.ndarray) -> float:
    """The factor by which the median of calls with these readings may be too high."""
    typical = float(np.median(readings))
    return float(typical**SENSITIVITY) if typical > UNDISTURBED else 1


def _reading(calls: Calls) -> float:
    quiet = calls.before[calls.calm > 0]
    return float(np.median(quiet)) if len(quiet) else 1


def _unseen_scatter(calls: Calls) -> float:
    """Of the time's logarithm from one command to the next, through what the probe cannot see."""
    # What the parts cost is the policy's own, and the same in the next command.
    part = calls.part * (calls.repeat != WHOLE_EPISODE)
    logs = np.log(calls.ns)
    for own in (part == each for each in np.unique(part)):
        logs[own] -= np.median(logs[own])
    order = np.argsort(calls.moment, kind="stable")
    moments = np.split(logs[order], np.flatnonzero(np.diff(calls.moment[order])) + 1)
    medians = [np.median(each) for each in moments if len(each) >= FEWEST_IN_TURN]
    gap = -float(np.quantile(medians if len(medians) >= FEWEST_MOMENTS else logs, FASTEST_MOMENTS))
    further = math.sqrt(max(gap, USUAL_GAP) ** 2 - USUAL_GAP**2)
    return min(BUSY_SCATTER * further, MOST_BUSY_SCATTER)


def _of_all_calls(run: Run, calls: SortedCalls) -> Typical:
    scatter = _unseen_scatter(choose(calls, FULL_CALM)[0])
    logs = mean_over_time(np.log(run.figures())).plus_scatter(scatter)
    time = Ratio(value=run.latency_us["action"].p50, error=logs.error, freedom=logs.freedom)
    return Typical(time, True, WANTED_MOMENTS, _reading(calls.repeats))


def _alone(calls: Calls) -> Ratio:
    return _estimate(sort_into_parts(calls, calls.where(calls.ns < 0))).time


def _estimate(calls: SortedCalls) -> Typical:
    repeats = calls.repeats
    chosen, weights = choose(calls, TOP_CALM)
    # Nothing that disturbs a machine makes it faster.
    value = min(quantile(chosen.ns, weights), float(np.median(repeats.ns)))
    low = min(_lowest(chosen, weights), value)
    if chosen.where(chosen.calm > 0).moments < min(FEWEST_MOMENTS, repeats.moments / 2):
        low = min(low, value / STILL_SLOWED[0])
    # Where the probe told the fastest moments from the others, their gap is nothing unseen.
    alike = chosen if chosen.calm.min() == TOP_CALM else choose(calls, FULL_CALM)[0]
    logs = _jackknife(chosen, weights).plus_scatter(_unseen_scatter(alike))
    time = Ratio(value=value / 1e3, error=logs.error, freedom=logs.freedom, too_high_by=value / low)
    if calls.is_uneven:
        below, above = (quantile(chosen.ns, weights, 0.5 + by) for by in (-MISPLACED, MISPLACED))
        time.too_high_by, time.too_low_by = value / min(low, below), max(above / value, 1)
    moments = chosen.where(chosen.calm >= FULL_CALM).moments
    return Typical(time, value / low <= CLOSE_ENOUGH, moments, _reading(chosen))


def _lowest(chosen: Calls, weights: np.ndarray) -> float:
    """What their median may be without what was left of the disturbances."""
    low = quantile(chosen.ns / still_slowed(chosen), weights)
    # A long call, or one before a long env step, may not have stayed undisturbed.
    stayed = chosen.after <= UNDISTURBED
    if weights[stayed].sum() <= weights.sum() / 2:
        return min(low, quantile(chosen.ns, weights) / possible_slowing(chosen.after))
    part, kept = chosen.part[stayed], weights[stayed]
    kept = kept * np.bincount(chosen.part, weights)[part] / np.bincount(part, kept)[part]
    return min(low, quantile(chosen.ns[stayed], kept))


def _jackknife(chosen: Calls, weights: np.ndarray) -> Mean:
    """The error of the median's logarithm, from leaving out each stretch of moments in turn."""
    moments = np.unique(chosen.moment, return_inverse=True)[1]
    if not moments.any():
        moments = np.arange(len(moments))
    count = min(STRETCHES, int(moments.max()) + 1)
    if count < 2:
        return Mean(0)
    stretch = moments * count // (moments.max() + 1)
    shares = np.bincount(chosen.part, weights)
    logs = []
    for left_out in range(count):
        rest, own = chosen.where(stretch != left_out), weights[stretch != left_out]
        own = own * shares[rest.part] / np.bincount(rest.part, own)[rest.part]
        logs.append(math.log(quantile(rest.ns, own)))
    return Mean(0, float(np.std(logs) * math.sqrt(count - 1)), count - 1)
