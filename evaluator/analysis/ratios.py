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
    half_width,
    mean_over_time,
    t_quantile,
)
from evaluator.analysis.undisturbed import IDLE_SHARE
from evaluator.result.estimates import Interval, Ratio, Speedup
from evaluator.result.model import Run

#: With fewer undisturbed rounds, all rounds count.
FEWEST_ROUNDS = 16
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


def as_time(time: Ratio) -> Interval:
    """An undisturbed time, with an interval that is meant to hold for the next command too."""
    logs = _logs(time).plus_scatter(COMMAND_SCATTER)
    return as_interval(time.model_copy(update={"error": logs.error, "freedom": logs.freedom}))


def _logs(ratio: Ratio) -> Mean:
    return Mean(math.log(ratio.value), ratio.error, ratio.freedom)


def paired_ratio(base: Run, new: Run, metric: str = "p50") -> Ratio | None:
    """New over base time. Each block or repeat is set against its neighbour in time."""
    pairs = zip(figures(base, metric), figures(new, metric), strict=False)
    of_repeats = [after / before for before, after in pairs]
    if not of_repeats:
        return None
    undisturbed, every = _rounds(base, new) if metric == "p50" else ([], [])
    has_enough = len(undisturbed) >= max(min(FEWEST_ROUNDS, len(every) / 2), 2)
    rounds = undisturbed if has_enough else every
    logs = mean_over_time(_by_block(rounds) if rounds else np.log(of_repeats))
    logs = (
        logs.plus_scatter(process_scatter(base, new)) if len(of_repeats) > 1 else Mean(logs.value)
    )
    ratio = ratio_from(logs, _ratio_of_cores(base, new) * _rough_bias(base, new, metric, logs))
    if has_enough or metric != "p50" or not _were_disturbed(base, new):
        return ratio
    # Work that differs more in its time may differ more in how it suffers.
    slowing = max(run.undisturbed.slowing for run in (base, new) if run.undisturbed)
    ratio.too_high_by = ratio.too_low_by = slowing ** min(abs(logs.value), UNLIKE)
    of_times = _ratio_of_times(base, new, math.sqrt(2) * PROCESS_SCATTER)
    return min(of_times, ratio, key=lambda each: half_width(*bounds(each))) if every else of_times


def _were_disturbed(*runs: Run) -> bool:
    shares = [run.undisturbed_share for run in runs if run.undisturbed_share is not None]
    return len(shares) == len(runs) and min(shares) < IDLE_SHARE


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


def _rounds(base: Run, new: Run) -> tuple[list[Round], list[Round]]:
    """By the undisturbed calls, where both turns have some; and by all calls."""
    size = base.turns_per_block
    if not size or size != new.turns_per_block:
        return [], []
    pairs = zip(base.repeats, new.repeats, strict=False)
    repeats = [(first, second) for first, second in pairs if first.complete and second.complete]
    every = [(first.turns_us, second.turns_us) for first, second in repeats]
    if not any(before and after for before, after in every):
        return [], []
    calm = [(first.undisturbed_turns_us, second.undisturbed_turns_us) for first, second in repeats]
    calm.insert(0, (base.episode_undisturbed_turns_us, new.episode_undisturbed_turns_us))
    every.insert(0, (base.episode_turns_us, new.episode_turns_us))
    return _paired(calm, size), _paired(every, size)


def _paired(played: Sequence[tuple[list[float], list[float]]], size: int) -> list[Round]:
    rounds = []
    for number, (before, after) in enumerate(played):
        count = min(len(before), len(after))
        last_block = max(count - size // 2, 0) // size  # a rest of under half a block joins it
        rounds += [
            Round(math.log(after[turn] / before[turn]), (number, min(turn // size, last_block)))
            for turn in range(count)
            if before[turn] and after[turn]
        ]
    return rounds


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
    if has_undisturbed_times(base, new, metric):
        return _ratio_of_times(base, new, math.sqrt(2) * COMMAND_SCATTER)
    sides = figures(base, metric), figures(new, metric)
    if not all(sides):
        return None
    logs = difference(*(mean_over_time(np.log(each)) for each in sides))
    logs = logs.plus_scatter(math.sqrt(2) * COMMAND_SCATTER)
    return ratio_from(logs, _rough_bias(base, new, metric, logs))


def _ratio_of_times(base: Run, new: Run, scatter: float) -> Ratio:
    assert base.undisturbed and new.undisturbed
    times = base.undisturbed.action, new.undisturbed.action
    ratio = ratio_from(difference(*map(_logs, times)).plus_scatter(scatter))
    ratio.too_low_by, ratio.too_high_by = (each.too_high_by for each in times)
    return ratio
