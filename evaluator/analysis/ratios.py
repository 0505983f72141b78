"""The ratio of two runs' times: paired within one command, unpaired across two."""

import math
from itertools import pairwise

import numpy as np

from evaluator.analysis.stats import RISK, Mean, around, difference, mean_of, t_quantile
from evaluator.result.estimates import Interval, Ratio, Speedup
from evaluator.result.model import Run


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
    return ratio.value / factor / max(biases), ratio.value * factor / min(biases)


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
    of_blocks = _block_ratios(base, new) if metric == "p50" else []
    logs = mean_of(np.log(of_blocks or of_repeats))
    if len(of_repeats) == 1:
        return ratio_from(Mean(logs.value))
    return ratio_from(logs, _ratio_of_cores(base, new) * _rough_bias(base, new, metric, logs))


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
    if (ratio := paired_ratio(new, base)) is None:
        return None
    shown = as_interval(ratio)
    return Speedup(ratio=shown.value, low=shown.low, high=shown.high, too_wide=shown.too_wide)


def separate_ratio(base: Run, new: Run, metric: str = "p50") -> Ratio | None:
    """New over base time, for runs of two commands."""
    before = figures(base, metric)
    after = figures(new, metric)
    if not (before and after):
        return None
    logs = difference(np.log(before), np.log(after))
    return ratio_from(logs, _rough_bias(base, new, metric, logs))
