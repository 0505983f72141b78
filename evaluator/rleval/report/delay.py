"""The tables of `rleval delay`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rleval.analysis.groups import groups_or_singles, singles
from rleval.messages.figures import figure
from rleval.messages.text import counted
from rleval.options.declarations import Options
from rleval.report import columns
from rleval.report.document import Remark, Table
from rleval.report.numbers import exact
from rleval.report.view import Row, beside_return, first_columns, interval_columns, setup_columns
from rleval.result.comparing import Group
from rleval.result.delay import Delay, LateReturn
from rleval.result.model import Result, Run
from rleval.result.names import checkpoint_of, group_names, policy_labels, run_names, with_precision

HOLDS = {"passed": "yes", "failed": "no", "cannot judge": "not shown", None: ""}
LONGEST = "The longest delay at which the return is shown to hold"


class Played(NamedTuple):
    """A policy or a group, with what it played."""

    name: str
    delay: Delay
    group: Group
    #: Of its first member.
    run: Run


def setups(result: Result, rows: Sequence[Group] | None = None) -> list[Played]:
    rows = groups_or_singles(result) if rows is None else rows
    runs = [result.runs[row.runs[0]] for row in rows]
    names = group_names(rows, result) if len(policy_labels(result)) > 1 else run_names(runs)
    return [
        Played(name, delay, row, run)
        for name, row, run in zip(names, rows, runs, strict=True)
        if (delay := row.delay if row.n > 1 else run.delay)
    ]


def curves(result: Result, rows: Sequence[Group] | None = None) -> list[Played]:
    """All backends of a policy and precision share one."""
    named = {with_precision(each.group.label, each.run): each for each in setups(result, rows)}
    return [each._replace(name=name) for name, each in named.items()]


def tolerance(result: Result) -> str:
    return f"{result.options.get('tolerance', Options.tolerance):g}%"


def milliseconds(steps: int, result: Result) -> str:
    rate = result.options.get("rate")
    return exact(1e3 * steps / rate) if rate else ""


def work(runs: Sequence[Run]) -> str:
    played = [point.episodes for run in runs if run.delay for point in run.delay.curve]
    if not (counts := [len(each.returns) for each in played if each]):
        return ""
    backends = " or ".join(dict.fromkeys(each.backend for each in played if each))
    fewest = f"{min(counts):,} to " if min(counts) < max(counts) else ""
    said = f"Each delay played the same {fewest}{counted(max(counts), 'episode')} on {backends}"
    if ticks := [run.deadline.ticks for run in runs if run.deadline]:
        return f"Each run timed {min(ticks):,} actions or more. {said}"
    return said


def _cells(part: LateReturn, is_base: bool = False) -> dict[str, str]:
    mean = part.mean_return
    return {
        "return": columns.shown_return(mean, bool(mean.cut)) if mean else "-",
        "change": "" if is_base else columns.shown_change(part.return_change),
        "holds": "" if is_base else HOLDS[part.outcome],
        **columns.beside_return(part),
    }


def _table(title: str, rows: Sequence[dict[str, str]], notes: Sequence[Remark]) -> Table:
    headers = columns.columns_of(rows, lambda row: row)
    cells = [[row.get(header, "") for header in headers] for row in rows]
    return Table(title, headers, cells, notes=list(notes))


def _notes(result: Result, parts: Sequence[LateReturn]) -> list[Remark]:
    whose = ", for each policy too" if any(part.policy_returns for part in parts) else ""
    notes = [
        Remark(
            "The change compares each episode with the same one without a delay. Its interval "
            "allows for a rare bad episode. The return holds where a fall of over "
            f"{tolerance(result)} is ruled out{whose}."
        )
    ]
    if any(part.mean_return is None for part in parts):
        notes = [Remark(columns.RETURN_IN_DOUBT)]
    if any(part.mean_return and part.mean_return.cut for part in parts):
        notes.append(Remark(columns.CUT_RETURN, "--accept cut-return judges it anyhow."))
    return notes


def _curve_table(result: Result, shown: Sequence[Played], whose: str) -> Table:
    rows = [
        {
            whose: each.name if len(shown) > 1 else "",
            "delay (steps)": f"{point.steps:,}",
            "delay (ms)": milliseconds(point.steps, result),
            **_cells(point, is_base=not point.steps),
        }
        for each in shown
        for point in each.delay.curve
    ]
    how = (
        "a new action at every step" if result.options.get("pipelined") else "one action at a time"
    )
    points = [point for each in shown for point in each.delay.curve]
    return _table(f"The mean return at each delay, with {how}", rows, _notes(result, points))


def curve(result: Result) -> Table:
    return _curve_table(result, curves(result), "group" if result.groups else "policy")


def curves_of_members(result: Result) -> Table:
    return _curve_table(result, curves(result, singles(result)) if result.groups else [], "member")


def _tolerated_cells(own: Played, result: Result) -> dict[str, str]:
    steps = own.delay.tolerated_steps
    return {
        "n": str(own.group.n) if result.groups else "",
        "return without a delay": _cells(own.delay.curve[0])["return"],
        "steps": "-" if steps is None else f"{steps:,}",
        "ms": "" if steps is None else milliseconds(steps, result),
    }


def overview(result: Result) -> Table:
    whose = "group" if result.groups else "policy"
    rows = [{whose: each.name} | _tolerated_cells(each, result) for each in curves(result)]
    return replace(_table(f"{LONGEST} within {tolerance(result)}", rows, []), name="overview")


def tolerated(result: Result) -> Table:
    """Of one policy, the answer says it."""
    return replace(overview(result), name="") if len(curves(result)) > 1 else Table("", [], [])


def across(results: Sequence[Result]) -> Table:
    """Of separate commands, whose flags may differ."""
    rows = [
        {
            "checkpoint": each.name,
            "within": tolerance(result),
            "actions": "pipelined" if result.options.get("pipelined") else "one at a time",
            **_tolerated_cells(each, result),
        }
        for result in results
        for each in curves(result)
    ]
    return _table(LONGEST, rows, []).without_empty_columns()


def real_time(result: Result) -> Table:
    timed = [(each.name, each.delay.measured) for each in setups(result) if each.delay.measured]
    rows = [
        {
            "run": name,
            "delay (ms)": figure(own.typical_ms),
            "longest": figure(own.longest_ms),
            "margin": "-" if own.margin_ms is None else figure(own.margin_ms),
            "late": f"{own.late_share:.1%}",
            **_cells(own),
            **({} if own.late_share else {"change": ""}),
            "against the first": columns.shown_change(own.change_from_first),
        }
        for name, own in timed
    ]
    title = f"The return in real time at {result.options.get('rate', 0):g} Hz, with measured delays"
    if extra := result.options.get("extra_ms"):
        title += f" plus {extra:g} ms"
    note = Remark(
        "The delay is an action's median time. The margin is how much longer that may be before "
        "the return is no longer shown to hold. An action is late if it takes a whole step or more."
    )
    return _table(title, rows, [note])


def summary_columns(delay: Delay | None) -> Row:
    if delay is None:
        return {}
    row: Row = {"tolerated_steps": delay.tolerated_steps, "tolerated_ms": delay.tolerated_ms}
    if own := delay.measured:
        row |= interval_columns("real_time_return", own.mean_return)
        row |= interval_columns("real_time_change", own.return_change)
        row |= {"late_share": own.late_share, "typical_ms": own.typical_ms}
        row |= {"margin_ms": own.margin_ms}
    return row


def rows(result: Result) -> list[Row]:
    """One for each run and delay."""
    found = [
        first_columns(result)
        | {"checkpoint": checkpoint_of(run, result).get("name"), "label": run.label}
        | setup_columns(run)
        | {"env": run.env, "delay_steps": point.steps, "outcome": point.outcome}
        | interval_columns("mean_return", point.mean_return)
        | interval_columns("return_change", point.return_change)
        | beside_return(point.info, point.policy_returns)
        | summary_columns(run.delay)
        for run in result.runs
        if run.delay
        for point in run.delay.curve
    ]
    return found or [first_columns(result)]
