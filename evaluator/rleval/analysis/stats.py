"""95% t-intervals. Steps are correlated, so the unit is the repeat, or for returns the episode."""

import importlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rleval.result.estimates import Interval

Values = Sequence[float] | np.ndarray
#: The chance that the truth lies beyond one given end of a 95% interval.
RISK = 0.025
#: Below this many values on one side, Welch's interval holds only if both sides have as many.
FEW_VALUES = 5
#: An interval whose ends lie further apart than this says nothing, so it is left out.
WIDEST_INTERVAL = 10
#: Successive figures count as at most this many independent ones.
STRETCHES = 8
MOST_FREEDOM = 1000
#: With fewer values, the middle half alone gives too wide an interval.
FEWEST_TO_TRIM = 10
#: Measured standard deviations of the logarithm of a time (docs/benchmarks.md). The same work
#: differs from one process to the next, and all processes from one command to the next.
PROCESS_SCATTER = 0.012
COMMAND_SCATTER = math.hypot(PROCESS_SCATTER, 0.012)
#: A trend needs this many points, this much order (Kendall's tau), and to be still under way.
TREND_POINTS, TREND_ORDER, TREND_SHARE = 8, 0.7, 0.2


def import_statistics() -> None:
    """It takes a quarter of a second, which a command can spend while it waits for its workers."""
    importlib.import_module("scipy.special")


def t_quantile(freedom: float, risk: float = RISK) -> float:
    from scipy.special import stdtrit  # slow to import, and `inspect` has no use for it

    return float(stdtrit(freedom, 1 - risk))


def _freedom_of(quantile: float) -> float:
    """The inverse of `t_quantile`."""
    from scipy.special import stdtridf

    return min(max(float(stdtridf(1 - RISK, quantile)), 1), MOST_FREEDOM)


class Mean(NamedTuple):
    """A mean or a difference of two, with its standard error. One value gives no error."""

    value: float
    error: float | None = None
    freedom: float = 1

    def margin(self, risk: float = RISK) -> float:
        return math.inf if self.error is None else t_quantile(self.freedom, risk) * self.error

    def plus_scatter(self, scatter: float) -> "Mean":
        """With a further standard deviation that is known, and that more values cannot narrow."""
        if self.error is None or not scatter:
            return self
        error = math.hypot(self.error, scatter)
        # The margins add as the errors do. Satterthwaite's freedom could make the sum the narrower.
        margin = math.hypot(self.margin(), t_quantile(MOST_FREEDOM) * scatter)
        return Mean(self.value, error, _freedom_of(margin / error))

    def interval(self, risk: float = RISK) -> Interval:
        if self.error is None:
            return Interval(value=self.value)
        margin = self.margin(risk)
        return Interval(value=self.value, low=self.value - margin, high=self.value + margin)


def mean_of(values: Values) -> Mean:
    mean = float(np.mean(values))
    if len(values) < 2:
        return Mean(mean)
    return Mean(mean, float(np.std(values, ddof=1)) / math.sqrt(len(values)), len(values) - 1)


def mean_over_time(values: Values) -> Mean:
    """Of successive figures, which a machine's slow changes make alike.

    Many of them are not worth much more than a few, so the error is that of a few long stretches.
    """
    mean = mean_of(values)
    if len(values) <= STRETCHES:
        return mean
    stretches = mean_of([np.mean(each) for each in np.array_split(np.asarray(values), STRETCHES)])
    return (
        stretches._replace(value=mean.value) if (stretches.error or 0) > (mean.error or 0) else mean
    )


def middle_mean_over_time(values: Values) -> Mean:
    """The same without the lowest and the highest quarter, with Yuen's error for such a mean."""
    count = len(values)
    if count < FEWEST_TO_TRIM:
        return mean_over_time(values)
    middle = np.sort(values)[count // 4 : count - count // 4]
    clipped = np.clip(values, middle[0], middle[-1])
    widening = math.sqrt(count * (count - 1) / (len(middle) * (len(middle) - 1)))
    mean = mean_over_time(middle.mean() + widening * (clipped - clipped.mean()))
    return mean._replace(freedom=min(mean.freedom, len(middle) - 1))


def mean_interval(values: Values) -> Interval:
    return mean_of(values).interval()


def is_all_0_or_1(values: Values) -> bool:
    return bool(np.isin(values, (0, 1)).all())


def rate_interval(values: Values) -> Interval:
    """Of yes or no, by Clopper and Pearson. A t-interval fails near 0 and 1."""
    from scipy.special import betaincinv

    yes, no = np.sum(values), len(values) - np.sum(values)
    low = betaincinv(yes, no + 1, RISK) if yes else 0
    high = betaincinv(yes + 1, no, 1 - RISK) if no else 1
    return Interval(value=float(np.mean(values)), low=float(low), high=float(high))


def log_interval(values: Values) -> Interval:
    logs = mean_of(np.log(values))
    return around(math.exp(logs.value), logs.margin())


def time_interval(values: Values) -> Interval:
    """Of a run's repeats. It is meant to hold for the next command too."""
    logs = mean_over_time(np.log(values)).plus_scatter(COMMAND_SCATTER)
    return around(math.exp(logs.value), logs.margin())


def half_width(low: float | None, high: float | None) -> float:
    """Of an interval, on the logarithm. Infinite if there is none."""
    return math.log(high / low) / 2 if low and high and 0 < low <= high else math.inf


def around(value: float, half_log: float) -> Interval:
    if 2 * half_log > math.log(WIDEST_INTERVAL):
        return Interval(value=value, too_wide=math.isfinite(half_log))
    return Interval(value=value, low=value / math.exp(half_log), high=value * math.exp(half_log))


def difference(base: Mean, new: Mean) -> Mean:
    """New minus base, by Welch's method."""
    value = new.value - base.value
    if base.error is None or new.error is None:
        return Mean(value)
    variances = base.error**2, new.error**2
    freedom = min(base.freedom, new.freedom)
    if any(variances) and (base.freedom == new.freedom or freedom + 1 >= FEW_VALUES):
        parts = variances[0] ** 2 / base.freedom + variances[1] ** 2 / new.freedom
        freedom = max(sum(variances) ** 2 / parts, freedom) if parts else freedom
    return Mean(value, math.sqrt(sum(variances)), freedom)


def group_difference(base: Values, new: Values) -> Mean:
    """The same, but a single member is taken to scatter as those of the other group do."""
    fewer, more = sorted((base, new), key=len)
    mean = difference(mean_of(base), mean_of(new))
    if len(fewer) == 1 and (error := mean_of(more).error) is not None:
        return Mean(mean.value, error * math.sqrt(len(more) + 1), len(more) - 1)
    return mean


def lowest_mean(values: Values, unseen: float, risk: float) -> float:
    """A lower bound on the mean that allows for rare values, as low as `unseen`, that did not come.

    It is Gaffke's bound: a quantile of the mean, under random weights, of the values and that one.
    For n equal values it lies 3.7 / n of the way to `unseen`, at the usual risk. The quantile is
    that of a gamma distribution with the same first three moments.
    """
    from scipy.special import gammaincinv, ndtri

    points = np.append(values, unseen)
    mean, spread, count = float(points.mean()), float(points.std()), len(points)
    if not spread:
        return mean
    skew = 2 * float(np.mean(((points - mean) / spread) ** 3)) * math.sqrt(count + 1) / (count + 2)
    if abs(skew) < 1e-3:
        deviations = float(ndtri(risk))
    else:
        shape = 4 / skew**2
        deviations = (float(gammaincinv(shape, risk if skew > 0 else 1 - risk)) - shape) * skew / 2
    return max(mean + deviations * spread / math.sqrt(count + 1), float(points.min()))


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
