"""Each run's one time, which every sentence, table and plot shows.

Two policies' turns side by side give a closer ratio than their own times do. So the first policy's
time is its own, and each other's is that time multiplied by its ratio.
"""

import math

from rleval.analysis.ratios import as_time
from rleval.analysis.undisturbed import CLOSE_ENOUGH
from rleval.result.estimates import Interval
from rleval.result.model import Result, Run
from rleval.result.names import comparison_of, yardstick_of
from rleval.result.yardstick import Yardstick

MUCH_SLOWER = 1.1


def metric_of(result: Result) -> str:
    """The first of --metric. The tables show that one."""
    return str(result.options.get("metric", "p50")).split(",")[0]


def typical_time(run: Run, yardstick: Yardstick) -> Interval | None:
    """In microseconds, by the run's own calls: the undisturbed ones where those are known."""
    if run.undisturbed:
        return as_time(run.undisturbed.action, run.undisturbed.wander)
    time = _with_value(*yardstick.headline_us(run)) if "action" in run.latency_us else None
    if time and time.low and run.raised_by:
        time.low /= run.raised_by
    return time


def _with_value(value: float | None, interval: Interval | None) -> Interval | None:
    if not value:
        return None
    return interval.model_copy(update={"value": value}) if interval else Interval(value=value)


def own_time(run: Run, result: Result) -> Interval | None:
    """The same for the figure that --metric names. None if the run has too few calls."""
    if (metric := metric_of(result)) == "p50":
        return typical_time(run, yardstick_of(result))
    value = getattr(run.latency_us.get("action"), metric, None)
    return _with_value(value, run.intervals.get(f"action_{metric}_us"))


def compared_time(run: Run, result: Result) -> Interval | None:
    """That figure, as it would have been beside the first policy's own."""
    comparison = comparison_of(run, result)
    if comparison is None or comparison.base_run is None or comparison.ratio <= 0:
        return own_time(run, result)
    base = own_time(result.runs[comparison.base_run], result)
    if base is None:
        return own_time(run, result)
    value = base.value * comparison.ratio
    if not (base.low and base.high and comparison.low and comparison.high):
        return Interval(value=value, too_wide=base.too_wide or comparison.too_wide)
    below = math.hypot(math.log(base.low / base.value), math.log(comparison.low / comparison.ratio))
    above = math.hypot(
        math.log(base.high / base.value), math.log(comparison.high / comparison.ratio)
    )
    return Interval(value=value, low=value / math.exp(below), high=value * math.exp(above))


def add_times(result: Result) -> None:
    """Once the comparisons are known."""
    is_typical = metric_of(result) == "p50"
    for run in result.runs:
        own = typical_time(run, yardstick_of(result))
        run.time_us = compared_time(run, result) if is_typical else own


def shown_time(run: Run, result: Result) -> Interval:
    """A measured run's `time_us`. An earlier release did not save it."""
    if run.time_us:
        return run.time_us
    time = compared_time(run, result) if metric_of(result) == "p50" else None
    return time or typical_time(run, yardstick_of(result)) or Interval(value=0)


def differs_over_all_calls(run: Run) -> bool:
    """Whether the disturbed calls raise the median by enough to tell the user."""
    if run.undisturbed is None:
        return False
    return run.latency_us["action"].p50 > MUCH_SLOWER * run.undisturbed.action.value


def may_be_much_too_high(run: Run) -> bool:
    """Whether its time is not known to be that of an idle machine."""
    if run.undisturbed:
        return not run.undisturbed.is_enough
    return (run.raised_by or 1) > CLOSE_ENOUGH


def time_alone(run: Run) -> float | None:
    """The typical action with no env between the calls. None if too few of those were calm."""
    if run.undisturbed and (alone := run.undisturbed.alone):
        return alone.value if alone.too_high_by <= CLOSE_ENOUGH else None
    return run.latency_us["action_alone"].p50
