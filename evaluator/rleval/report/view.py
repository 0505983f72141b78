"""How one command's result reads: its answer, its tables, its plots and its CSV rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from rleval.report.document import Table
from rleval.result.comparing import Comparison
from rleval.result.estimates import Interval
from rleval.result.model import RUN_KEYS, Result, Run
from rleval.result.names import gpu_names, measured, policy_labels

Row = dict[str, Any]
Sentences = Callable[[Result], list[str]]
#: A table that does not apply to a result has no rows.
MakeTable = Callable[[Result], Table]
#: The names of the tables and plots of all checkpoints together.
OVERVIEW_PLOTS = ("overview", "model-size", "return")
OVERVIEW = (*OVERVIEW_PLOTS, "members")


def _nothing(result: Result) -> list[Any]:
    return []


@dataclass(frozen=True)
class View:
    answer: Sentences = _nothing
    tables: Callable[[Result], list[Table]] = _nothing
    #: Lines under the answer, besides those that describe any runs.
    setting: Sentences = _nothing
    #: For a terminal without --details, if that is fewer than all.
    main_tables: Callable[[Result], list[Table]] | None = None
    #: Keys of `plots.figures.PLOTS`.
    plots: Sequence[str] = ()
    #: The rows of its CSV, if those are not its runs.
    rows: Callable[[Result], list[Row]] | None = None
    #: Whether `answer` gives paragraphs, and not the sentences of one.
    in_paragraphs: bool = False
    #: Whether the findings are the point, so that they come before the tables and stay whole.
    findings_first: bool = False

    @classmethod
    def of_tables(
        cls,
        answer: Sentences,
        main: Sequence[MakeTable],
        every: Sequence[MakeTable],
        plots: Sequence[str] = (),
    ) -> "View":
        """For a result with runs. A terminal shows the `main` tables, unless --details is given."""
        return cls(answer, partial(_made, every), main_tables=partial(_made, main), plots=plots)


def _made(makers: Sequence[MakeTable], result: Result) -> list[Table]:
    """A table's name is its function's. A study names its .tex files after them."""
    if not measured(result):
        return []
    tables = [(make(result), make.__name__) for make in makers]
    return [replace(table, name=table.name or name) for table, name in tables]


def for_one_policy(make: MakeTable) -> MakeTable:
    return lambda result: make(result) if len(policy_labels(result)) == 1 else Table("", [], [])


def for_several_policies(make: MakeTable) -> MakeTable:
    return lambda result: make(result) if len(policy_labels(result)) > 1 else Table("", [], [])


def first_columns(result: Result) -> Row:
    """Those that the CSV rows of most commands start with."""
    name = result.checkpoint.get("name")
    return {"checkpoint": name, "command": result.command, "status": result.status}


def setup_columns(run: Run) -> Row:
    row = {key: getattr(run, key) for key in RUN_KEYS}
    return row | ({"gpu": gpu_names([run]), "software_gpu": run.on_software_gpu} if run.gpu else {})


def interval_columns(name: str, estimate: Interval | None) -> Row:
    ends = {name: "value", f"{name}_low": "low", f"{name}_high": "high"}
    return {column: getattr(estimate, field, None) for column, field in ends.items()}


def named_beside_return(info: Mapping[str, Any], by_policy: Mapping[str, Any]) -> Row:
    named = {f"info_{key}": value for key, value in info.items()}
    return named | {f"return_of_{policy}": value for policy, value in by_policy.items()}


def beside_return(
    info: Mapping[str, Interval], by_policy: Mapping[str, Interval], suffix: str = ""
) -> Row:
    row: Row = {}
    for name, interval in named_beside_return(info, by_policy).items():
        row |= interval_columns(name + suffix, interval)
    return row


def changes_beside_return(comparison: Comparison) -> Row:
    return beside_return(comparison.info_change, comparison.policy_return_change, "_change")
