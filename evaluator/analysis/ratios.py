"""The ratio of two runs' times: paired within one command, unpaired across two."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from evaluator.analysis.stats import (
    COMMAND_SCATTER,
    PROCESS_SCATTER,
    RISK,
    Mean,
    around,
    difference,
    mean_over_time,
    t_quantile,
)
from evaluator.analysis.undisturbed import FEWEST_TURNS, least_disturbed, possible_slowing
from evaluator.measure.probe import UNDISTURBED
from evaluator.result.estimates import Interval, Ratio, Speedup
from evaluator.result.model import Run

#: A disturbance slows two policies on one backend almost alike. So on a noisy machine, their ratio
#: is more precise from this share of the rounds than from the very best few.
SHARE_FOR_RIVALS = 1 / 3
FEWEST_IN_BLOCK, FEWEST_BLOCKS = 3, 5
#: As measured, a disturbance changes a ratio by up to this power of what it does to a time.
UNLIKE = 0.7


def figures(run: Run, metric: str = "p50") -> list[float]:
    """Each finished repeat's microseconds. For p50 that is the command's headline figure."""
    return run.figures() if metric == "p50" else by_repeat(run, "action", metric)


def by_repeat(run: Run, time: str, statistic: str) -> list[float]:
    """One statistic of `action` or `response`. Empty if all repeats together are too few for it."""
    overall = getattr(run.latency_us.get(time), statistic, None)
    repeats = [repeat for repeat in run.repeats if repeat.complete]
    if not (overall and repeats):
        return []
    found = [getattr(repeat, f"{time}_us").get(statistic) for repeat in repeats]
    if statistic == "p99":
        found = [us or each.rough_p99_us.get(time) for us, each in zip(found, repeats, strict=True)]
    if all(found):
        return found
    # Earlier releases saved only the interval. These figures have the same mean and spread.
    interval = run.intervals.get(f"{time}_{statistic}_us")
    count = len(repeats)
    if not (interval and interval.high and 0 < interval.value <= interval.high and count > 1):
        return [overall]
    deviation = math.log(interval.high / interval.value) * math.sqrt(count) / t_quantile(count - 1)
    spread = np.linspace(-1, 1, count)
    return list((interval.value * np.exp(spread / spread.std(ddof=1) * deviation)).tolist())


def ratio_from(logs: Mean, bias: float = 1) -> Ratio:
    return Ratio(value=math.exp(logs.value), error=logs.error, freedom=logs.freedom, bias=bias)


def bounds(ratio: Ratio, risk: float = RISK, machine: float | None = None) -> tuple[float, float]:
    """`machine` is a further bias: the ratio that the machine's change of speed could cause."""
    factor = math.exp(min(Mean(0, ratio.error, ratio.freedom).margin(risk), 100))
    if ratio.error is None:
        return 0, math.inf
    biases = 1, ratio.bias, machine or 1, ratio.bias * (machine or 1)
    low, high = ratio.value / factor / max(biases), ratio.value * factor / min(biases)
    return low / ratio.too_high_by, high * ratio.too_low_by


def as_interval(ratio: Ratio) -> Interval:
    interval = around(ratio.value, Mean(0, ratio.error, ratio.freedom).margin())
    if interval.low:
        interval.low, interval.high = bounds(ratio)
    return interval


def paired_ratio(base: Run, new: Run, metric: str = "p50") -> Ratio | None:
    """New over base time. Each block or repeat is set against its neighbour in time."""
    pairs = zip(figures(base, metric), figures(new, metric), strict=False)
    of_repeats = [after / before for before, after in pairs]
    if not of_repeats:
        return None
    rounds = _rounds(base, new) if metric == "p50" else []
    chosen = _chosen_rounds(rounds, base.shares_process(new))
    logs = mean_over_time(_by_block(chosen) if chosen else np.log(of_repeats))
    if len(of_repeats) == 1:
        return ratio_from(Mean(logs.value))
    logs = logs.plus_scatter(process_scatter(base, new))
    ratio = ratio_from(logs, _ratio_of_cores(base, new) * _rough_bias(base, new, metric, logs))
    if chosen:
        _allow_for_disturbance(ratio, chosen)
    return ratio


def process_scatter(base: Run, new: Run) -> float:
    """Of the logarithm of their ratio in one command."""
    return 0 if base.shares_process(new) else math.sqrt(2) * PROCESS_SCATTER


def _rough_bias(base: Run, new: Run, metric: str, logs: Mean) -> float:
    """Short repeats can each miss a tail that all of them together show."""
    before, after = (getattr(run.latency_us.get("action"), "p99", None) for run in (base, new))
    is_rough = any(repeat.rough_p99_us for repeat in (*base.repeats, *new.repeats))
    if not (metric == "p99" and is_rough and before and after):
        return 1
    return float(math.exp(logs.value) * before / after)


def on_separate_cores(base: Run, new: Run) -> bool:
    """Whether two runs that would share a core could not."""
    pins = (base.pinned, new.pinned)
    return False in pins and None not in pins


def _ratio_of_cores(base: Run, new: Run) -> float:
    """How much longer the fixed workload took where the new run played.

    The blocks show how runs move between cores, but not that one of them keeps to a slower core.
    """
    if not on_separate_cores(base, new) or base.tracemalloc != new.tracemalloc:
        return 1
    ratios = [
        second.reference_us / first.reference_us
        for first, second in zip(base.repeats, new.repeats, strict=False)
        if first.reference_us and second.reference_us
    ]
    return float(np.median(ratios)) if ratios else 1


class Round(NamedTuple):
    """One turn of each of two runs."""

    log_ratio: float
    #: Each block has its own copy of each network, so the blocks are the units of an interval.
    block: tuple[int, int]
    #: The worse of the two turns'. 1 where the machine was not probed.
    disturbance: float


def _rounds(base: Run, new: Run) -> list[Round]:
    size = base.turns_per_block
    if not size or size != new.turns_per_block:
        return []
    played = [
        (first.turns_us, second.turns_us, first.disturbance, second.disturbance)
        for first, second in zip(base.repeats, new.repeats, strict=False)
        if first.complete and second.complete
    ]
    if not any(before and after for before, after, *_ in played):
        return []
    episodes = base.episode_turns_us, new.episode_turns_us
    played.insert(0, (*episodes, base.episode_disturbance, new.episode_disturbance))
    rounds = []
    for number, (before, after, *probed) in enumerate(played):
        count = min(len(before), len(after))
        last_block = max(count - size // 2, 0) // size  # a rest of under half a block joins it
        for turn in range(count):
            if before[turn] and after[turn]:
                worst = max((each[turn] for each in probed if turn < len(each)), default=1)
                block = number, min(turn // size, last_block)
                rounds.append(Round(math.log(after[turn] / before[turn]), block, worst))
    return rounds


def _chosen_rounds(rounds: Sequence[Round], are_rivals: bool) -> list[Round]:
    fewest = max(FEWEST_TURNS, round(are_rivals * SHARE_FOR_RIVALS * len(rounds)))
    return [rounds[i] for i in least_disturbed([each.disturbance for each in rounds], fewest)]


def _by_block(rounds: Sequence[Round]) -> list[float]:
    """The median, since the machine may change speed between the two turns of a round.

    Where few rounds of a block were chosen, the next block's join them.
    """
    blocks: list[list[float]] = []
    fewest = min(FEWEST_IN_BLOCK, len(rounds) // FEWEST_BLOCKS)
    for _, block in groupby(rounds, attrgetter("block")):
        if not blocks or len(blocks[-1]) >= fewest:
            blocks.append([])
        blocks[-1] += [each.log_ratio for each in block]
    return [float(np.median(each)) for each in blocks]


def _allow_for_disturbance(ratio: Ratio, chosen: Sequence[Round]) -> None:
    """Where disturbed rounds count, the interval also holds what the best of them give."""
    best = sorted(chosen, key=attrgetter("disturbance"))[:FEWEST_TURNS]
    if any(each.disturbance > UNDISTURBED for each in chosen):
        shift = math.exp(np.median([each.log_ratio for each in best])) / ratio.value
        ratio.too_high_by, ratio.too_low_by = max(1 / shift, 1), max(shift, 1)
    # Work that differs more in its time may differ more in how it suffers.
    unlikeness = min(abs(math.log(ratio.value)), UNLIKE)
    slowing = possible_slowing([each.disturbance for each in best]) ** unlikeness
    ratio.too_high_by *= slowing
    ratio.too_low_by *= slowing


def speedup(base: Run, new: Run) -> Speedup | None:
    """The quotient of their times. Its interval also holds what their paired rounds give."""
    if (ratio := paired_ratio(new, base)) is None:
        return None
    shown = as_interval(ratio)
    if base.time_us and new.time_us and new.time_us.value and not base.capacity:
        shown.value = base.time_us.value / new.time_us.value
        if shown.low and shown.high:
            margin = math.exp(Mean(0, ratio.error, ratio.freedom).margin())
            shown.low = min(shown.low, shown.value / margin)
            shown.high = max(shown.high, shown.value * margin)
    return Speedup(ratio=shown.value, low=shown.low, high=shown.high, too_wide=shown.too_wide)


def has_undisturbed_times(base: Run, new: Run, metric: str) -> bool:
    return metric == "p50" and bool(base.undisturbed and new.undisturbed)


def separate_ratio(base: Run, new: Run, metric: str = "p50") -> Ratio | None:
    """New over base time, for runs of two commands."""
    if metric == "p50" and base.undisturbed and new.undisturbed:
        times = base.undisturbed.action, new.undisturbed.action
        ratio = ratio_from(
            difference(*(Mean(math.log(t.value), t.error, t.freedom) for t in times))
        )
        ratio.too_low_by, ratio.too_high_by = (each.too_high_by for each in times)
        return ratio
    sides = figures(base, metric), figures(new, metric)
    if not all(sides):
        return None
    logs = difference(*(mean_over_time(np.log(each)) for each in sides))
    logs = logs.plus_scatter(math.sqrt(2) * COMMAND_SCATTER)
    return ratio_from(logs, _rough_bias(base, new, metric, logs))
