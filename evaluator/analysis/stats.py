"""95% t-intervals. Steps are correlated, so the unit is the repeat, or for returns the episode."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evaluator.result.estimates import Interval

#: An interval whose ends lie further apart than this says nothing, so it is left out.
WIDEST_INTERVAL = 10
#: A trend needs this many points, this much order (Kendall's tau), and to be still under way.
TREND_POINTS, TREND_ORDER, TREND_SHARE = 8, 0.7, 0.2


def t95(freedom: float) -> float:
    from scipy.special import stdtrit  # slow to import, and `inspect` has no use for it

    return float(stdtrit(freedom, 0.975))


def mean_interval(values: Sequence[float] | np.ndarray) -> Interval:
    mean = float(np.mean(values))
    if len(values) < 2:
        return Interval(value=mean)
    half = t95(len(values) - 1) * float(np.std(values, ddof=1)) / math.sqrt(len(values))
    return Interval(value=mean, low=mean - half, high=mean + half)


def log_interval(values: Sequence[float] | np.ndarray) -> Interval:
    return _from_logs(mean_interval(np.log(values)))


def _from_logs(logs: Interval) -> Interval:
    half = math.inf if logs.high is None else logs.high - logs.value
    return around(math.exp(logs.value), half)


def half_width(low: float | None, high: float | None) -> float:
    """Of an interval, on the logarithm. Infinite if there is none."""
    return math.log(high / low) / 2 if low and high and 0 < low <= high else math.inf


def around(value: float, half_log: float) -> Interval:
    if 2 * half_log > math.log(WIDEST_INTERVAL):
        return Interval(value=value, too_wide=math.isfinite(half_log))
    return Interval(value=value, low=value / math.exp(half_log), high=value * math.exp(half_log))


def unpaired_difference(
    base: Sequence[float] | np.ndarray, new: Sequence[float] | np.ndarray
) -> Interval:
    """New minus base mean, with Welch's interval."""
    difference = float(np.mean(new) - np.mean(base))
    if min(len(base), len(new)) < 2:
        return Interval(value=difference)
    variances = [float(np.var(side, ddof=1)) / len(side) for side in (base, new)]
    if not sum(variances):
        return Interval(value=difference, low=difference, high=difference)
    freedom = sum(variances) ** 2 / (
        variances[0] ** 2 / (len(base) - 1) + variances[1] ** 2 / (len(new) - 1)
    )
    half = t95(freedom) * math.sqrt(sum(variances))
    return Interval(value=difference, low=difference - half, high=difference + half)


def unpaired_ratio(base: Sequence[float], new: Sequence[float]) -> Interval:
    """New over base: the same, on the logarithms."""
    return _from_logs(unpaired_difference(np.log(base), np.log(new)))


class Rise(NamedTuple):
    """A steady rise: the medians of the first and last thirds, and the slope between them."""

    first: float
    last: float
    slope: float


def steady_rise(x: Sequence[float], y: Sequence[float]) -> Rise | None:
    """None for noise, for a single jump, and for growth that has levelled off."""
    if len(y) < TREND_POINTS:
        return None
    first, middle, last = (float(np.median(third)) for third in np.array_split(np.array(y), 3))
    start, _, end = (float(np.median(third)) for third in np.array_split(np.array(x), 3))
    if min(middle - first, last - middle) <= TREND_SHARE * abs(last - first) or end <= start:
        return None
    # Kendall's tau-b. scipy.stats has it, but takes most of a second to import.
    signs = [np.sign(np.subtract.outer(each, each)).ravel() for each in (x, y)]
    ordered = np.corrcoef(signs)[0, 1] >= TREND_ORDER
    return Rise(first, last, (last - first) / (end - start)) if ordered else None
