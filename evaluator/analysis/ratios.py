"""The ratio of two runs' times: paired within one command, unpaired across two."""

import math
from itertools import pairwise

import numpy as np

from evaluator.analysis.stats import log_interval, t95, unpaired_ratio
from evaluator.result.estimates import Interval, Speedup
from evaluator.result.model import Run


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
    """New over base time. Each block or repeat is set against its neighbour in time."""
    pairs = zip(figures(base, metric), figures(new, metric), strict=False)
    by_repeat = [after / before for before, after in pairs]
    if not by_repeat:
        return None
    by_block = _block_ratios(base, new) if metric == "p50" else []
    ratio = log_interval(by_block or by_repeat)
    if len(by_repeat) == 1:
        return Interval(value=ratio.value)
    if ratio.low and ratio.high:
        cores = _ratio_of_cores(base, new)
        ratio.low = min(ratio.low, ratio.low / cores)
        ratio.high = max(ratio.high, ratio.high / cores)
    return ratio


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


def _block_ratios(base: Run, new: Run) -> list[float]:
    """Each block has its own copy of each network, so the blocks are independent of each other."""
    size = base.turns_per_block
    if not size or size != new.turns_per_block:
        return []
    played = [
        (first.turns_us, second.turns_us)
        for first, second in zip(base.repeats, new.repeats, strict=False)
        if first.complete and second.complete
    ]
    if not any(before and after for before, after in played):
        return []
    blocks = []
    for before, after in [(base.episode_turns_us, new.episode_turns_us), *played]:
        turns = [b / a if a else 0 for a, b in zip(before, after, strict=False)]
        # A rest of under half a block joins the block before it.
        starts = list(range(0, max(len(turns) - size // 2 + 1, 1), size))
        for start, end in pairwise([*starts, len(turns)]):
            if block := [ratio for ratio in turns[start:end] if ratio]:
                # The median, since the machine may change speed between the two turns of a pair.
                blocks.append(math.exp(np.median(np.log(block))))
    return blocks


def speedup(base: Run, new: Run) -> Speedup | None:
    ratio = paired_ratio(new, base)
    if ratio is None:
        return None
    return Speedup(ratio=ratio.value, low=ratio.low, high=ratio.high, too_wide=ratio.too_wide)


def separate_ratio(base: Run, new: Run, metric: str = "p50") -> Interval | None:
    """New over base time, for runs of two commands."""
    before = figures(base, metric)
    after = figures(new, metric)
    return unpaired_ratio(before, after) if before and after else None
