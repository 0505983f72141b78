"""The ratio of two runs' times: paired within one command, unpaired across two."""

import math
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rleval.analysis.stats import (
    COMMAND_SCATTER,
    PROCESS_SCATTER,
    RISK,
    Mean,
    around,
    difference,
    half_width,
    mean_over_time,
    middle_mean_over_time,
    t_quantile,
)
from rleval.result.estimates import Interval, Ratio, Speedup
from rleval.result.model import Run

#: With fewer undisturbed rounds, all rounds count.
FEWEST_ROUNDS = 16
FEWEST_IN_BLOCK, FEWEST_BLOCKS = 3, 5
#: As measured, a disturbance changes a ratio by up to this power of what it does to a time.
UNLIKE = 0.7
#: The rounds' ratio must lie within the first factor of the whole work's interval. That counts as
#: reaching no further than the second.
SAME_RATIO, FURTHEST_RATIO = 1.1, 1.5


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


def as_time(time: Ratio, wander: float) -> Interval:
    """An undisturbed time, with an interval that is meant to hold for the next command too."""
    logs = _logs(time).plus_scatter(math.hypot(COMMAND_SCATTER, wander))
    return as_interval(time.model_copy(update={"error": logs.error, "freedom": logs.freedom}))


def _logs(ratio: Ratio) -> Mean:
    return Mean(math.log(ratio.value), ratio.error, ratio.freedom)


def paired_ratio(base: Run, new: Run, metric: str = "p50") -> Ratio | None:
    """New over base time. Each block or repeat is set against its neighbour in time."""
    ratio = _paired_ratio(base, new, metric)
    if ratio and not base.undisturbed and not base.shares_process(new):
        # A disturbance does not cancel between, say, one thread and two.
        ratio.too_low_by, ratio.too_high_by = (run.raised_by or 1 for run in (base, new))
    return ratio


def _paired_ratio(base: Run, new: Run, metric: str) -> Ratio | None:
    pairs = zip(figures(base, metric), figures(new, metric), strict=False)
    of_repeats = [after / before for before, after in pairs]
    if not of_repeats:
        return None
    if len(of_repeats) == 1:
        whole = Mean(math.log(of_repeats[0]))
    else:
        whole = mean_over_time(np.log(of_repeats)).plus_scatter(process_scatter(base, new))
    ratio = ratio_from(whole, _ratio_of_cores(base, new))
    if metric != "p50":
        return _as_quotient(ratio, *(_pooled(run, metric) for run in (base, new)))
    if _were_disturbed(base, new):
        ratio = _ratio_of_times(base, new, math.sqrt(2) * PROCESS_SCATTER)
    of_rounds = _ratio_of_rounds(base, new)
    if of_rounds is None or not _bears_out(ratio, of_rounds.value, base, new):
        return ratio
    if ratio.error is None:
        return Ratio(value=of_rounds.value)
    is_stand_in = of_rounds.too_high_by > 1
    is_wider = half_width(*bounds(of_rounds)) > half_width(*bounds(ratio))
    return ratio if is_stand_in and is_wider else of_rounds


def _ratio_of_rounds(base: Run, new: Run) -> Ratio | None:
    """None without short turns."""
    undisturbed, every = _rounds(base, new)
    if not every:
        return None
    has_enough = len(undisturbed) >= max(min(FEWEST_ROUNDS, len(every) / 2), 2)
    # Between two turns, a busy machine can change speed by a tenth, which is too little for the
    # probe. A few such blocks would outweigh the small difference between two policies.
    average = middle_mean_over_time if base.shares_process(new) else mean_over_time
    logs = average(_by_block(undisturbed if has_enough else every))
    ratio = ratio_from(logs.plus_scatter(process_scatter(base, new)), _ratio_of_cores(base, new))
    if not has_enough and _were_disturbed(base, new):
        # Work that differs more in its time may differ more in how it suffers.
        slowing = max(run.undisturbed.slowing for run in (base, new) if run.undisturbed)
        ratio.too_high_by = ratio.too_low_by = slowing ** min(abs(logs.value), UNLIKE)
    return ratio


def _bears_out(of_whole_work: Ratio, of_rounds: float, *runs: Run) -> bool:
    """Where steps differ in cost, the typical ratio of two turns is not that of the medians."""
    times = [run.undisturbed.action for run in runs if run.undisturbed]
    if any(time.too_low_by > SAME_RATIO for time in times):
        return False  # a median lies at the edge between two kinds of step
    low, high = bounds(of_whole_work)
    value = of_whole_work.value
    low, high = max(low, value / FURTHEST_RATIO), min(high, value * FURTHEST_RATIO)
    return low / SAME_RATIO <= of_rounds <= high * SAME_RATIO


def _pooled(run: Run, metric: str) -> float | None:
    return getattr(run.latency_us.get("action"), metric, None)


def _as_quotient(ratio: Ratio, before: float | None, after: float | None) -> Ratio:
    """Of the two figures that tables show. Its interval also holds what it was.

    Short repeats can each miss a tail that all of them together show.
    """
    if not (before and after):
        return ratio
    value = after / before
    return ratio.model_copy(update={"value": value, "bias": ratio.bias * value / ratio.value})


def _were_disturbed(*runs: Run) -> bool:
    idle = [run.undisturbed.is_idle for run in runs if run.undisturbed]
    return len(idle) == len(runs) and not all(idle)


def process_scatter(base: Run, new: Run) -> float:
    """Of the logarithm of their ratio in one command.

    In a shared process it cancels only as far as the two do the same work, which their times show.
    """
    unlike = 1.0
    if base.shares_process(new):
        before, after = (_pooled(run, "p50") for run in (base, new))
        unlike = min(abs(math.log(after / before)), 1) if before and after else 0
    return unlike * math.sqrt(2) * PROCESS_SCATTER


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
    scatter = math.sqrt(2) * COMMAND_SCATTER
    if has_undisturbed_times(base, new, metric):
        ratio = _ratio_of_times(base, new, scatter)
    elif all(sides := (figures(base, metric), figures(new, metric))):
        logs = difference(*(mean_over_time(np.log(each)) for each in sides))
        ratio = ratio_from(logs.plus_scatter(scatter))
        ratio.too_low_by, ratio.too_high_by = (raised_by(run, metric) for run in (base, new))
    else:
        return None
    return _as_quotient(ratio, *compared_figures(base, new, metric))


def raised_by(run: Run, metric: str) -> float:
    """The factor by which other programs may have raised a figure of all calls.

    A slow call does not show whose fault it was, so all that lies above the median may be theirs.
    """
    figure, median = _pooled(run, metric), _pooled(run, "p50")
    return run.raised_by * max(figure / median, 1) if run.raised_by and figure and median else 1


def compared_figures(base: Run, new: Run, metric: str) -> tuple[float | None, float | None]:
    """As their own commands printed them, unless only one of the two counted every call."""
    if metric != "p50" or bool(base.undisturbed) != bool(new.undisturbed):
        return _pooled(base, metric), _pooled(new, metric)
    if base.time_us and new.time_us:
        return base.time_us.value, new.time_us.value
    return None, None


def _ratio_of_times(base: Run, new: Run, scatter: float) -> Ratio:
    assert base.undisturbed and new.undisturbed
    times = base.undisturbed.action, new.undisturbed.action
    ratio = ratio_from(difference(*map(_logs, times)).plus_scatter(scatter))
    ratio.too_low_by = times[0].too_high_by * times[1].too_low_by
    ratio.too_high_by = times[1].too_high_by * times[0].too_low_by
    return ratio
