"""The columns that tables of runs are made of, and the notes that explain a missing figure."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from rleval.analysis.findings.agreement import is_one_sided
from rleval.analysis.groups import FEWEST_FOR_INTERVAL
from rleval.analysis.ratios import as_time
from rleval.analysis.times import differs_over_all_calls, shown_time
from rleval.analysis.undisturbed import IDLE_SHARE
from rleval.messages.figures import figure
from rleval.messages.text import counted
from rleval.report.document import Remark, Table
from rleval.report.numbers import TOO_WIDE, mean_alone, with_interval
from rleval.result.comparing import Comparison, Group
from rleval.result.delay import LateReturn
from rleval.result.estimates import MeanReturn, ReturnChange
from rleval.result.model import ENOUGH, Result, Run
from rleval.result.names import measured, run_names

Column = Callable[[Run], str]
Owner = TypeVar("Owner")
CUT_RETURN = "A return marked (cut) counts episodes that were ended at a limit on their steps."
RETURN_IN_DOUBT = "A return is withheld (-) where the actions may not be the policy's."
#: An entry of the info with one of these names gets a prefix, since tables have that column.
OWN_HEADERS = (
    *(
        "run",
        "policy",
        "group",
        "backend",
        "algorithm",
        "iteration",
        "parameters",
        "ratio",
        "return",
        "n",
    ),
    *("speedup", "efficiency", "bottleneck", "episode", "seed", "steps"),
    *("change", "holds", "late", "margin", "longest", "member"),
)


def table_of(
    title: str, runs: Sequence[Run], columns: dict[str, Column], notes: Sequence[Remark] = ()
) -> Table:
    rows = [
        [name, *(column(run) for column in columns.values())]
        for name, run in zip(run_names(runs), runs, strict=True)
    ]
    table = Table(title, ["run", *columns], rows, notes=list(notes))
    if not any(cell for row in rows for cell in row[1:]):
        table.rows = []
    return table


def statistic(name: str, which: str, interval: bool = True) -> Column:
    """Empty if the run does not time `name`, and a dash if it has too few samples."""

    def cell(run: Run) -> str:
        if name not in run.latency_us:
            return ""
        estimate = run.intervals.get(f"{name}_{which}_us") if interval else None
        return with_interval(getattr(run.latency_us[name], which), estimate)

    return cell


def time(result: Result) -> Column:
    def cell(run: Run) -> str:
        shown = shown_time(run, result)
        return with_interval(shown.value, shown)

    return cell


def time_alone(run: Run) -> str:
    if run.undisturbed and run.undisturbed.alone:
        alone = as_time(run.undisturbed.alone, run.undisturbed.wander)
        return with_interval(alone.value, alone)
    return statistic("action_alone", "p50")(run)


def distribution(name: str) -> dict[str, Column]:
    return {which: statistic(name, which) for which in ("p50", "mean", "p90", "p99")}


def steps_per_s(run: Run) -> str:
    return with_interval(run.steps_per_s, run.intervals.get("steps_per_s"))


def evaluation_seconds(run: Run) -> str:
    seconds = run.intervals["evaluation_s"]
    return with_interval(seconds.value, seconds)


def agreement(run: Run) -> str:
    if run.agreement is None:
        return ""
    share = run.agreement.lowest
    shown = f"{min(share, 0.999) if share < 1 else share:.1%}"  # 100% means every action
    return f"{shown} (one action)" if is_one_sided(run.agreement) else shown


def parameters(run: Run) -> str:
    return f"{run.model.parameters:,}" if run.model else ""


def per_step_us(run: Run, phase: str) -> float:
    return run.seconds.get(phase, 0) * 1e6 / (run.steps + run.discarded_steps)


def per_step(phase: str) -> Column:
    return lambda run: figure(round(us, 2)) if (us := per_step_us(run, phase)) else ""


def shown_return(mean: MeanReturn, is_cut: bool) -> str:
    mark = " (cut)" if is_cut else ""
    return (mean_alone(mean.value) if mean.low is None else with_interval(mean.value, mean)) + mark


def shown_change(change: ReturnChange | None) -> str:
    if change is None:
        return ""
    if 1 < (change.n or 0) < FEWEST_FOR_INTERVAL and (change.low or 0) < 0 < (change.high or 0):
        # From so few, the interval runs far beyond what the env can give.
        change = change.model_copy(update={"low": None, "high": None})
        return shown_return(change, bool(change.cut)) + f" ({TOO_WIDE})"
    return shown_return(change, bool(change.cut))


def mean_return(run: Run) -> str:
    if run.mean_return is None:
        return "-" if run.episode_totals else ""
    return shown_return(run.mean_return, run.cut_episodes > 0)


def episode_count(run: Run) -> str:
    if run.mean_return is None:
        return ""
    return f"{run.mean_return.n:,}" if run.mean_return.n else "?"


def beside_return(owner: Run | Group | LateReturn) -> dict[str, str]:
    """By column: the means of the info's entries, and each policy's own return."""
    means = {info_header(key): mean for key, mean in owner.info.items()}
    means |= {f"return of {policy}": mean for policy, mean in owner.policy_returns.items()}
    return {header: shown_return(mean, bool(mean.cut)) for header, mean in means.items()}


def changes_beside_return(comparison: Comparison) -> dict[str, str]:
    changes = {f"change in {info_header(k)}": each for k, each in comparison.info_change.items()}
    changes |= {f"change for {p}": each for p, each in comparison.policy_return_change.items()}
    return {header: shown_change(change) for header, change in changes.items()}


def info_header(key: str) -> str:
    return f"info.{key}" if key in OWN_HEADERS else key


def columns_of(owners: Sequence[Owner], cells: Callable[[Owner], dict[str, str]]) -> list[str]:
    """The headers that any of them has a cell under."""
    return list(dict.fromkeys(header for owner in owners for header in cells(owner)))


def return_columns(runs: Sequence[Run]) -> dict[str, Column]:
    def cells(run: Run) -> dict[str, str]:
        changes = {
            f"{info_header(k)} from fp32": shown_change(c) for k, c in run.info_change.items()
        }
        return beside_return(run) | changes

    def column(header: str) -> Column:
        return lambda run: cells(run).get(header, "")

    return {
        "return": mean_return,
        "change from fp32": lambda run: shown_change(run.return_change),
        **{header: column(header) for header in columns_of(runs, cells)},
        "n": episode_count,
    }


def where_returns_are_from(result: Result) -> str:
    """A sentence, if they are from --return-episodes."""
    played = [r.return_episodes for r in measured(result) if r.return_episodes and r.mean_return]
    if not played:
        return ""
    backends = " or ".join(dict.fromkeys(each.backend for each in played))
    fewest, *_, most = sorted(len(each.returns) for each in played * 2)
    episodes = (f"{fewest:,} to " if fewest < most else "") + counted(most, "whole episode")
    return f"Each policy's return is from {episodes}, played on {backends} apart from the timing."


def episodes_each(result: Result) -> str:
    """A sentence on how many episodes the returns have. Empty if there is no return."""
    counts = [run.mean_return.n or 0 for run in measured(result) if run.mean_return]
    if (source := where_returns_are_from(result)) or not all(counts) or not counts:
        return source
    fewest = f"{min(counts):,} to " if min(counts) < max(counts) else ""
    return f"Each policy's return is from {fewest}{counted(max(counts), 'episode')}."


def time_notes(result: Result) -> list[Remark]:
    """For a table that has a run's time beside figures of all its calls."""
    notes = tail_notes(result)
    shares = [run.undisturbed_share or 0 for run in measured(result) if run.undisturbed]
    if min(shares, default=1) < IDLE_SHARE or any(map(differs_over_all_calls, measured(result))):
        notes.append(
            Remark(
                "Other programs disturbed the machine. The p50 is of the least disturbed calls, "
                "and the other figures count every call."
            )
        )
    return notes


def return_notes(result: Result) -> list[Remark]:
    runs = measured(result)
    notes = []
    if source := where_returns_are_from(result):
        notes.append(Remark(source))
    if any(run.mean_return and not run.mean_return.n for run in runs):
        older = "The release that saved this result did not keep the n of a mean return."
        notes.append(Remark(older))
    if any(run.cut_episodes for run in runs):
        notes.append(Remark(CUT_RETURN, "--max-episode-steps sets it."))
    notes += lateness_notes(result)
    if any(run.return_is_withheld for run in runs):
        notes.append(Remark(RETURN_IN_DOUBT))
    if any(not (r.mean_return or r.return_is_withheld) and r.episode_totals for r in runs):
        withheld = (
            "A return is withheld (-): too few episodes ended in these steps, and those "
            "would be the short ones."
        )
        notes.append(Remark(withheld, "--return-episodes N plays whole ones."))
    return notes


def lateness_notes(result: Result) -> list[Remark]:
    if any(run.deadline and run.env and not run.delay for run in measured(result)):
        waited = "The env waited for every action, so a late one cost no return."
        return [Remark(waited, "`rleval delay` shows what it would cost.")]
    return []


def tail_notes(result: Result, name: str = "action") -> list[Remark]:
    """Why a p99 is missing, and what would give it."""
    runs = measured(result)
    needed = ENOUGH["p99"]
    lacking = [r for r in runs if name in r.latency_us and r.latency_us[name].n < needed]
    if not lacking:
        return []
    run = min(lacking, key=lambda run: run.latency_us[name].n)
    calls = max(run.latency_us[name].n, 1)
    repeats = max(len(run.repeats), 1)
    if "episodes" in result.options or name != "action":
        fix = f"--repeats {math.ceil(needed * repeats / calls)}"
    else:
        steps = math.ceil(needed / repeats) * math.ceil(run.steps / calls)
        fix = f"--steps {steps}, which counts for each repeat"
    missing = (
        f"A p99 is missing (-) because it needs {needed} timed calls, and a run made only {calls} "
        "in all."
    )
    return [Remark(missing, f"To get it, use {fix}.")]
