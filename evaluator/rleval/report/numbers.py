"""Figures with their intervals, rounded alike in every sentence and table."""

import math

from rleval.analysis.stats import WIDEST_INTERVAL
from rleval.messages.figures import PLAIN_DIGITS, decimals, figure, rounded
from rleval.result.comparing import Comparison
from rleval.result.estimates import Interval, MeanReturn, Speedup

MAX_DIGITS = 4
MOST_DECIMALS = 6
#: In place of an interval whose ends lie too far apart to be worth printing.
TOO_WIDE = "unsure"
#: A change whose interval is at least this wide is given in whole percents.
WHOLE_PERCENTS = 0.03
HasInterval = Interval | Speedup | Comparison


def exact(value: float) -> str:
    if float(value).is_integer() or abs(value) >= 10 ** (MAX_DIGITS - 1):
        return f"{value:,.0f}"
    text = figure(value, MAX_DIGITS)
    return text.rstrip("0").removesuffix(".") if "." in text else text


def mean_alone(value: float) -> str:
    """A return without an interval, rounded where it would be with one."""
    place = max(0, min(decimals(value, PLAIN_DIGITS), MOST_DECIMALS)) if value else 0
    return exact(value) if float(value).is_integer() else rounded(value, place)


def ends(value: float, interval: HasInterval | None) -> tuple[float, float] | None:
    """The interval to show around a figure, if it has one that says something.

    Saved results may hold an interval of two repeats that spans many powers of ten, or one that
    just misses the figure over all repeats together.
    """
    if interval is None or interval.low is None or interval.high is None:
        return None
    is_signed = isinstance(interval, MeanReturn) or interval.low < 0
    if not is_signed and interval.high > WIDEST_INTERVAL * interval.low:
        return None
    return min(interval.low, value), max(interval.high, value)


def with_interval(value: float | None, interval: HasInterval | None, unit: str = "") -> str:
    """The one rule for rounding: three digits, and a fourth where the interval is that close.

    A return keeps its units too, since rounding 1,996 up could claim the env's maximum.
    """
    if value is None:
        return "-"
    shown = ends(value, interval)
    width = shown[1] - shown[0] if shown else 0
    if shown and not 0 < width < math.inf:
        return exact(value) + unit
    place = min(decimals(value or width, PLAIN_DIGITS), MOST_DECIMALS)
    if isinstance(interval, MeanReturn):
        place = max(place, 0)
    if not shown:
        if interval and (interval.too_wide or interval.low is not None):
            return f"{rounded(value, place)}{unit} ({TOO_WIDE})"
        return figure(value) + unit
    # All three numbers are rounded at the same place, which keeps their order.
    place = max(place, min(decimals(width / 3, 1), decimals(value or width, MAX_DIGITS)))
    low, high = (rounded(end, place) for end in shown)
    return f"{rounded(value, place)}{unit} ({low}{' to ' if shown[0] < 0 else '-'}{high})"


def times(ratio: Speedup | Comparison | None) -> str:
    return with_interval(ratio.ratio, ratio, "x") if ratio else ""


def time_change(ratio: Comparison, what: str) -> str:
    """A ratio of times in the words that follow "takes", as in "27% (25-29) less time per step"."""
    shown = ends(ratio.ratio, ratio)
    if ratio.ratio >= 2:
        return f"{with_interval(ratio.ratio, ratio, 'x')} as much {what}"
    low, high = shown or (ratio.ratio, ratio.ratio)
    place = 1 if shown and high - low < WHOLE_PERCENTS else 0
    if low > 0:  # 99.6% less must not read as 100% less
        place = max(place, decimals(100 * low, 1))

    def percent(value: float) -> str:
        return rounded(100 * abs(value - 1), place)

    if low < 1 < high:
        return f"between {percent(low)}% less and {percent(high)}% more {what}"
    near, far = (high, low) if low < 1 else (low, high)
    interval = f" ({percent(near)}-{percent(far)})" if shown and low < high else ""
    return f"{percent(ratio.ratio)}%{interval} {'less' if low < 1 else 'more'} {what}"
