"""Print only the digits that a figure's interval supports."""

import math

from evaluator.analysis.stats import WIDEST_INTERVAL
from evaluator.messages.figures import decimals, figure, rounded
from evaluator.result.comparing import Comparison
from evaluator.result.estimates import Interval, MeanReturn, Speedup

MAX_DIGITS = 4
#: In place of an interval whose ends lie too far apart to be worth printing.
TOO_WIDE = "unsure"
HasInterval = Interval | Speedup | Comparison


def exact(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() else figure(value, MAX_DIGITS)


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


def with_interval(
    value: float | None, interval: HasInterval | None, unit: str = "", least_digits: int = 1
) -> str:
    if value is None:
        return "-"
    if not (shown := ends(value, interval)):
        if interval and (interval.too_wide or interval.low is not None):
            return f"{figure(value, least_digits)}{unit} ({TOO_WIDE})"
        return figure(value) + unit
    width = shown[1] - shown[0]
    if not 0 < width < math.inf:
        return exact(value) + unit
    # Down to the width's first digit; one more where that digit is small. All three numbers are
    # rounded at the same place, which keeps their order.
    place = min(decimals(width / 3, 1), decimals(value or width, MAX_DIGITS))
    place = max(place, decimals(value or width, max(2, least_digits)))
    low, high = (rounded(end, place) for end in shown)
    return f"{rounded(value, place)}{unit} ({low}{' to ' if shown[0] < 0 else '-'}{high})"


def times(ratio: Speedup | Comparison | None) -> str:
    return with_interval(ratio.ratio, ratio, "x") if ratio else ""
