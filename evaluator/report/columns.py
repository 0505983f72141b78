"""The columns that tables of runs are made of, and the notes that explain a missing figure."""

import math
from collections.abc import Callable, Sequence

from evaluator.analysis.findings.agreement import is_one_sided
from evaluator.options.declarations import declared_for
from evaluator.report.document import Table
from evaluator.report.numbers import exact, figure, with_interval
from evaluator.result.model import ENOUGH, Result, Run
from evaluator.result.names import measured, measuring_command, run_names

Column = Callable[[Run], str]


def table_of(
    title: str, runs: Sequence[Run], columns: dict[str, Column], notes: Sequence[str] = ()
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


def distribution(name: str) -> dict[str, Column]:
    return {which: statistic(name, which) for which in ("p50", "mean", "p90", "p99")}


def steps_per_s(run: Run) -> str:
    return with_interval(run.steps_per_s, run.intervals.get("steps_per_s"))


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


def _mean_return(run: Run) -> str:
    if run.mean_return is None:
        return "-" if run.episode_totals else ""
    mark = " (cut)" if run.cut_episodes else ""
    if run.mean_return.low is None:
        return exact(run.mean_return.value) + mark
    return with_interval(run.mean_return.value, run.mean_return) + mark


def _episode_count(run: Run) -> str:
    if run.mean_return is None:
        return ""
    return f"{run.mean_return.n:,}" if run.mean_return.n else "?"


MEAN_RETURN: dict[str, Column] = {"return": _mean_return, "n": _episode_count}


def return_notes(result: Result) -> list[str]:
    runs = measured(result)
    notes = []
    if any(run.mean_return and not run.mean_return.n for run in runs):
        notes.append("The release that saved this result did not keep the n of a mean return.")
    if any(run.cut_episodes for run in runs):
        notes.append("A return marked (cut) counts episodes that --max-episode-steps ended early.")
    if any(run.mean_return is None and run.episode_totals for run in runs):
        has_flag = "episodes" in declared_for(measuring_command(result) or result.command)
        command = "" if has_flag else "rleval latency "
        notes.append(
            "A return is withheld (-): too few episodes ended in these steps, and the short ones "
            f"end first. {command}--episodes N plays whole ones."
        )
    return notes


def tail_notes(result: Result, name: str = "action") -> list[str]:
    """Why a p99 is missing, and what would give it."""
    runs = measured(result)
    lacking = [r for r in runs if name in r.latency_us and r.latency_us[name].p99 is None]
    if not lacking:
        return []
    run = min(lacking, key=lambda run: run.latency_us[name].n)
    calls = max(run.latency_us[name].n, 1)
    repeats = max(len(run.repeats), 1)
    needed = ENOUGH["p99"]
    if "episodes" in result.options or name != "action":
        fix = f"--repeats {math.ceil(needed * repeats / calls)}"
    else:
        steps = math.ceil(needed / repeats) * math.ceil(run.steps / calls)
        fix = f"--steps {steps}, which counts for each repeat"
    return [
        f"A p99 is missing (-) because it needs {needed} timed calls, and a run made only {calls} "
        f"in all. To get it, use {fix}."
    ]
