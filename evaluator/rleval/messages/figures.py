"""Numbers as they stand in a sentence or a table."""

import math

PLAIN_DIGITS = 3


def decimals(value: float, digits: int) -> int:
    """Those that leave so many digits. They are negative for tens and above."""
    return digits - 1 - math.floor(math.log10(abs(value))) if value else 0


def rounded(value: float, place: int) -> str:
    return f"{round(value, place) + 0:,.{max(place, 0)}f}"


def figure(value: float | None, digits: int = PLAIN_DIGITS) -> str:
    if value is None or not math.isfinite(value):
        return "-"
    return rounded(value, min(decimals(value, digits), 6))


def percent_up(share: float) -> str:
    """For an upper bound, which is never rounded down."""
    return f"{math.ceil(round(share * 1000, 6)) / 10:,g}%"


def percent_down(share: float) -> str:
    return f"{math.floor(round(share * 1000, 6)) / 10:,g}%"
