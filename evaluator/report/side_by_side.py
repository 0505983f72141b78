"""The tables that set several policies, or two saved results, against each other."""

from collections.abc import Sequence

from evaluator.options.scenario_table import SCENARIOS
from evaluator.report import columns
from evaluator.report.columns import Column, statistic
from evaluator.report.document import Table
from evaluator.report.numbers import figure, times, with_interval
from evaluator.result.model import Result, Run
from evaluator.result.names import (
    checkpoint_of,
    comparison_of,
    measured,
    policy_labels,
    run_names,
    yardstick_of,
)


def judged_figure(result: Result) -> str:
    """What a comparison's ratio is of."""
    return yardstick_of(result).compared_time(result.options.get("metric", "p50"))


def first_policy(result: Result) -> str:
    """The label of the policy that the others are set against."""
    bases = (each.base_run for each in result.comparisons if each.base_run is not None)
    place = next(bases, None)
    return "the first policy" if place is None else result.runs[place].label


def overview(result: Result) -> Table:
    """Every checkpoint's size, latency and return."""
    runs = measured(result)
    yardstick = yardstick_of(result)
    headline: dict[str, Column] = {
        yardstick.column: lambda run: with_interval(*yardstick.headline(run))
    }
    notes = []
    if any(map(yardstick.tail, runs)):
        headline["p99 (us)"] = statistic("action", "p99", interval=False)
        notes = columns.tail_notes(result)
    shown: dict[str, Column] = {
        "algorithm": lambda run: str(checkpoint_of(run, result).get("algorithm") or ""),
        "parameters": columns.parameters,
        **headline,
        "ratio": lambda run: times(comparison_of(run, result)),
        **columns.MEAN_RETURN,
    }
    title = "All checkpoints"
    if result.comparisons:
        title += f"; the ratio is the {judged_figure(result)} over that of {first_policy(result)}"
    if any(run.mean_return for run in runs):
        notes.append("A return is the mean of n episodes.")
    table = columns.table_of(title, runs, shown, notes + columns.return_notes(result))
    for row, name in zip(table.rows, labelled_names(result), strict=False):
        row[0] = name
    table.labels = 2
    table.name = "overview"
    return table


def labelled_names(result: Result) -> list[str]:
    """Each run's name with its policy's label, even if there is only one policy."""
    runs = measured(result)
    names = zip(runs, run_names(runs, without=["label"]), strict=True)
    return [f"{run.label} {name}".strip() for run, name in names]


def comparisons(result: Result) -> Table:
    """Within one command, the runs' own figures are in the other tables."""
    apart = not result.runs
    rows = [
        [
            f"{each.base} -> {each.new}" if apart and each.new != each.base else each.new,
            "" if apart or each.base_run is not None else each.base,
            *(figure(us) if apart else "" for us in (each.base_us, each.new_us)),
            *(times(each), each.verdict, each.gate or ""),
        ]
        for each in result.comparisons
    ]
    what = judged_figure(result)
    title = f"The {what} (us)" if apart else f"The {what}, over that of {first_policy(result)}"
    if (effect := result.options.get("min_effect")) is not None:
        title += f"; a verdict needs the 95% interval beyond {effect:g}%"
    ratio = "new / base" if apart else "ratio"
    gate = f"gate at {result.options.get('fail_if_slower', 0):g}%"
    return Table(title, ["run", "against", "base", "new", ratio, "verdict", gate], rows, 2)


def across(results: Sequence[Result]) -> list[Table]:
    """One table for each command that several of these results come from."""

    def checkpoint(run: Run, result: Result) -> str:
        several = len(policy_labels(result)) > 1
        return run.label if several else str(result.checkpoint.get("name"))

    found = []
    for command in SCENARIOS:
        same = [result for result in results if result.command == command and measured(result)]
        rows = [
            [
                checkpoint(run, result),
                name,
                statistic("action", "p50")(run),
                columns.steps_per_s(run),
            ]
            for result in same
            for name, run in zip(
                run_names(measured(result), without=["label"]), measured(result), strict=True
            )
        ]
        if len(same) > 1:
            headers = ["checkpoint", "run", "action p50 (us)", f"{yardstick_of(same[0]).unit}/s"]
            found.append(Table(f"{command.title()} by checkpoint", headers, rows, 2))
    return found
