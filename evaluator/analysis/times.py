"""Times that can stand beside ratios: the quotient of two of them is their ratio.

A ratio comes from turns side by side. Two runs' own times do not, and in a study they can be from
different moments. So the first policy's time is its own, and each other's is that times the ratio.
"""

import math

from evaluator.analysis.stats import around, half_width
from evaluator.result.estimates import Interval
from evaluator.result.model import Result, Run
from evaluator.result.names import comparison_of, yardstick_of
from evaluator.result.yardstick import Estimate


def metric_of(result: Result) -> str:
    """The first of --metric. The tables show that one."""
    return str(result.options.get("metric", "p50")).split(",")[0]


def own_time(run: Run, result: Result) -> Interval | None:
    """In microseconds: the figure that comparisons judge. None if the run has too few calls."""
    metric = metric_of(result)
    if "action" not in run.latency_us:
        return None
    if metric == "p50":
        value, interval = yardstick_of(result).headline_us(run)
    else:
        value = getattr(run.latency_us["action"], metric)
        interval = run.intervals.get(f"action_{metric}_us")
    if not value:
        return None
    return interval.model_copy(update={"value": value}) if interval else Interval(value=value)


def paired_time(run: Run, result: Result) -> Interval | None:
    """The same, as it would have been beside the first policy's own time."""
    comparison = comparison_of(run, result)
    if comparison is None or comparison.base_run is None or comparison.ratio <= 0:
        return own_time(run, result)
    base = own_time(result.runs[comparison.base_run], result)
    if base is None:
        return own_time(run, result)
    value = base.value * comparison.ratio
    if base.too_wide or comparison.too_wide:
        return Interval(value=value, too_wide=True)
    halves = half_width(base.low, base.high), half_width(comparison.low, comparison.high)
    return around(value, math.hypot(*halves))


def paired_headline(run: Run, result: Result) -> Estimate:
    """For a sentence beside the tables, in a scenario whose headline figure is a time."""
    time = paired_time(run, result) if metric_of(result) == "p50" else None
    return Estimate(time.value, time) if time else yardstick_of(result).headline(run)
