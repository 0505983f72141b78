"""Print only the digits that a figure's interval supports."""

import math

from evaluator.result.model import Interval, Speedup

MAX_DIGITS, PLAIN_DIGITS = 4, 3


def _place(value: float, digits: int) -> int:
    """The decimals to round to, negative for tens and above."""
    return digits - 1 - math.floor(math.log10(abs(value))) if value else 0


def _rounded(value: float, place: int) -> str:
    return f"{round(value, place) + 0:,.{max(place, 0)}f}"


def figure(value: float | None, digits: int = PLAIN_DIGITS) -> str:
    if value is None or not math.isfinite(value):
        return "-"
    return _rounded(value, min(_place(value, digits), 6))


def exact(value: float) -> str:
    return f"{value:,.0f}" if float(value).is_integer() else figure(value, MAX_DIGITS)


def with_interval(value: float | None, interval: Interval | Speedup | None, unit: str = "") -> str:
    if value is None:
        return "-"
    if interval is None or interval.low is None or interval.high is None:
        return figure(value) + unit
    width = interval.high - interval.low
    if not 0 < width < math.inf:
        return exact(value) + unit
    # Down to the width's first digit; one more where that digit is small.
    place = min(_place(width / 3, 1), _place(value or width, MAX_DIGITS))
    place = max(place, _place(value or width, 2))
    low, high = (_rounded(end, place) for end in (interval.low, interval.high))
    return f"{_rounded(value, place)}{unit} ({low}{' to ' if interval.low < 0 else '-'}{high})"


def times(speedup: Speedup | None) -> str:
    return with_interval(speedup.ratio, speedup, "x") if speedup else ""
