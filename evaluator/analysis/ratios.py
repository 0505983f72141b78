"""The ratio of two runs' times: paired within one command, unpaired across two."""

import math

import numpy as np

from evaluator.analysis.stats import log_interval, t95, unpaired_ratio
from evaluator.result.model import Interval, Run, Speedup

#: Neighbouring turns are correlated, so the interval is over this many stretches of them.
BLOCKS, MIN_BLOCKS, TURNS_PER_BLOCK = 10, 4, 2
#: Two copies of one network differ by up to this much, for as long as they live, through where
#: they lie in memory. No number of turns averages that away.
PLACEMENT = 0.01


def figures(run: Run, metric: str = "p50") -> list[float]:
    """Each finished repeat's microseconds. For p50 that is the command's headline figure."""
    if metric == "p50":
        return run.figures()
    repeats = [repeat for repeat in run.repeats if repeat.complete]
    if any(repeat.action_us for repeat in repeats):
        return [repeat.action_us[metric] for repeat in repeats if repeat.action_us.get(metric)]
    # Earlier releases saved only the interval. These figures have the same mean and spread.
    interval = run.intervals.get(f"action_{metric}_us")
    count = len(repeats)
    if not (interval and interval.value > 0 and count):
        return []
    if count == 1 or not interval.high or interval.high < interval.value:
        return [interval.value]
    deviation = math.log(interval.high / interval.value) * math.sqrt(count) / t95(count - 1)
    spread = np.linspace(-1, 1, count)
    return list((interval.value * np.exp(spread / spread.std(ddof=1) * deviation)).tolist())


def paired_ratio(base: Run, new: Run, metric: str = "p50") -> Interval | None:
    """New over base time. Each turn or repeat is set against its neighbour in time."""
    ratios = [b / a for a, b in zip(figures(base, metric), figures(new, metric), strict=False)]
    turns = [
        math.log(after / before)
        for first, second in zip(base.repeats, new.repeats, strict=False)
        for before, after in zip(first.turns_us, second.turns_us, strict=False)
        if before and after and first.complete and second.complete
    ]
    if not ratios:
        return None
    blocks = min(BLOCKS, len(turns) // TURNS_PER_BLOCK)
    if metric != "p50" or blocks < MIN_BLOCKS:
        ratio = log_interval(ratios)
    else:
        # Medians, since the machine may change speed between the two turns of a pair.
        ratio = log_interval(np.exp([np.median(b) for b in np.array_split(turns, blocks)]))
    if len(ratios) < 2 or not (ratio.low and ratio.high):
        return Interval(value=ratio.value)
    allowance = 1 + PLACEMENT if turns else 1
    return Interval(value=ratio.value, low=ratio.low / allowance, high=ratio.high * allowance)


def speedup(base: Run, new: Run) -> Speedup | None:
    ratio = paired_ratio(new, base)
    return Speedup(ratio=ratio.value, low=ratio.low, high=ratio.high) if ratio else None


def separate_ratio(base: Run, new: Run, metric: str = "p50") -> Interval | None:
    """New over base time, for runs of two commands."""
    before = figures(base, metric)
    after = figures(new, metric)
    return unpaired_ratio(before, after) if before and after else None
