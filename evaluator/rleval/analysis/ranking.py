"""Which of several groups or policies is shown to be faster, or to earn more, than another."""

from collections.abc import Sequence

from rleval.analysis.groups import groups_or_singles, members
from rleval.analysis.returns import return_change
from rleval.analysis.stats import RISK
from rleval.result.comparing import Group
from rleval.result.model import RUN_KEYS, Result
from rleval.result.names import measured, with_precision


def is_shown_faster(one: Group, other: Group, result: Result) -> bool:
    """Times share the machine's uncertainty, so ratios to the same base can show more."""
    first, second = (result.runs[group.runs[0]] for group in (one, other))
    if all(getattr(first, key) == getattr(second, key) for key in RUN_KEYS):
        ratios = [
            (g.comparison.low, g.comparison.high) if g.comparison else None for g in (one, other)
        ]
        is_base = [g.label == groups_or_singles(result)[0].label for g in (one, other)]
        ends = [
            ratio or ((1, 1) if base else (None, None))
            for ratio, base in zip(ratios, is_base, strict=True)
        ]
        if _is_below(ends[0][1], ends[1][0]):
            return True
    elif one.label == other.label and not result.groups:
        own_first = next(run for run in result.runs if run.label == first.label)
        if second is own_first and first.speedup and _is_below(1, first.speedup.low):
            return True
        if first is own_first and second.speedup and _is_below(second.speedup.high, 1):
            return True
    return bool(one.time_us and other.time_us and _is_below(one.time_us.high, other.time_us.low))


def _is_below(high: float | None, low: float | None) -> bool:
    return high is not None and low is not None and high < low


def close_rivals(best: Group, rows: Sequence[Group], result: Result) -> list[Group]:
    """Those that it is not shown to be faster than."""
    return [row for row in rows if row is not best and not is_shown_faster(best, row, result)]


def earners(result: Result) -> dict[str, Group]:
    """Each group or policy, at each precision, by its fastest set-up."""
    found: dict[str, Group] = {}
    for group in groups_or_singles(result):
        name = with_precision(group.label, result.runs[group.runs[0]])
        if name not in found or _cost(group) < _cost(found[name]):
            found[name] = group
    return found


def _cost(group: Group) -> tuple[bool, float]:
    return group.mean_return is None, group.time_us.value if group.time_us else float("inf")


def _earns_more(one: Group, other: Group, among: int, result: Result) -> bool:
    """Any two of them could have been picked, so the pairs share the risk."""
    risk = RISK / max(among * (among - 1) // 2, 1)
    change = return_change(members(other, result), members(one, result), risk)
    return bool(change and _is_below(0, change.low))


def returns_differ(result: Result) -> bool:
    """Whether the highest mean return is shown to be above the lowest."""
    rows = [(row.mean_return.value, row) for row in earners(result).values() if row.mean_return]
    rows.sort(key=lambda each: each[0])
    return len(rows) > 1 and _earns_more(rows[-1][1], rows[0][1], len(rows), result)


def beaten_and_not(result: Result) -> tuple[list[str], list[str]]:
    """One is beaten if another is shown to be faster and to earn more.

    Both lists are empty unless there are several, and all have a time and a return in one env.
    """
    rows = earners(result)
    has_both = all(row.time_us and row.mean_return for row in rows.values())
    if len(rows) < 2 or not has_both or len({run.env for run in measured(result)}) > 1:
        return [], []
    names = sorted(rows, key=lambda name: _cost(rows[name]))
    beaten = [
        name
        for name in names
        if any(
            is_shown_faster(row, rows[name], result)
            and _earns_more(row, rows[name], len(rows), result)
            for row in rows.values()
        )
    ]
    return beaten, [name for name in names if name not in beaten]
