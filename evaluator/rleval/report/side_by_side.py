"""The tables that set several policies, or two saved results, against each other."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rleval.analysis.checks.rule import worst_outcome
from rleval.analysis.groups import FEWEST_FOR_INTERVAL, singles
from rleval.analysis.groups import members as group_members
from rleval.analysis.times import metric_of
from rleval.messages.figures import figure
from rleval.options.scenario_table import SCENARIOS
from rleval.report import columns, delay
from rleval.report.columns import statistic
from rleval.report.document import Remark, Table
from rleval.report.numbers import mean_alone, times, with_interval
from rleval.result.comparing import Comparison, Group
from rleval.result.model import Result, Run
from rleval.result.names import (
    checkpoint_of,
    measured,
    policy_labels,
    run_names,
    yardstick_of,
)
from rleval.result.settings import MOST_SETTINGS, settings_label, short, telling_keys

#: Given a row's group, and the run of its first member.
Cell = Callable[[Group, Run], str]


def judged_figure(result: Result) -> str:
    """What a comparison's ratio is of."""
    return yardstick_of(result).compared_time(metric_of(result))


def group_comparisons(result: Result) -> list[Comparison]:
    """Those to show in place of the runs' own. Earlier releases' gates judged only the runs."""
    if any(each.gate for each in result.comparisons):
        return []
    return [group.comparison for group in result.groups if group.comparison]


def first_policy(result: Result) -> str:
    """The label of the policy that the others are set against."""
    bases = (each.base_run for each in result.comparisons if each.base_run is not None)
    place = next(bases, None)
    return "the first policy" if place is None else result.runs[place].label


def opening_tables(result: Result) -> list[Table]:
    """Those that a report of several checkpoints starts with."""
    if not measured(result):
        return []
    plays_late = yardstick_of(result).plays_late
    tables = [delay.overview(result)] if plays_late else [overview(result), members(result)]
    return [table.without_empty_columns() for table in tables if table.rows]


def overview(result: Result) -> Table:
    """Every group's size, time and return. Without groups, every checkpoint's."""
    return groups(result) if result.groups else replace(_checkpoints(result), name="overview")


def members(result: Result) -> Table:
    return replace(_checkpoints(result), name="members") if result.groups else Table("", [], [])


def groups(result: Result) -> Table:
    if not result.groups:
        return Table("", [], [])
    shown: dict[str, Cell] = {
        "n": lambda group, _: str(group.n),
        **_size_and_time(result),
        "return": lambda group, _: _group_return(group, result),
        **_beside_return(result.groups),
    }
    title = _title(
        "The means of each group's n policies", result.groups, result.groups[0].label, result
    )
    how = "The intervals are over a group's policies, and its time is their geometric mean."
    notes = [Remark(how), *_time_notes(result), *columns.return_notes(result)]
    if any(map(_shows_members, result.groups)):
        few = "Two or three policies are too few for an interval of the return, so its brackets "
        notes.insert(1, Remark(f"{few}list their own returns."))
    if not columns.where_returns_are_from(result) and (episodes := columns.episodes_each(result)):
        notes.append(Remark(episodes))
    return _table(title, "group", result.groups, shown, notes, result, "overview")


def _shows_members(group: Group) -> bool:
    return group.mean_return is not None and 1 < group.n < FEWEST_FOR_INTERVAL


def _group_return(group: Group, result: Result) -> str:
    if group.mean_return is None:
        return ""
    if not _shows_members(group):
        return columns.shown_return(group.mean_return, bool(group.mean_return.cut))
    means = (run.mean_return for run in group_members(group, result))
    own = "; ".join(mean_alone(mean.value) for mean in means if mean)
    return f"{mean_alone(group.mean_return.value)} ({own})" + " (cut)" * bool(group.mean_return.cut)


def _checkpoints(result: Result) -> Table:
    rows = singles(result)
    shown = _size_and_time(result)
    notes = _time_notes(result)
    # Beside ratios, a p99 would be from another moment than the time.
    if yardstick_of(result).has_tail and not result.comparisons and metric_of(result) != "p99":
        shown["p99 (us)"] = lambda _, run: statistic("action", "p99", interval=False)(run)
        notes += columns.tail_notes(result)
    shown["return"] = lambda _, run: columns.mean_return(run)
    shown |= _beside_return(rows)
    if not columns.where_returns_are_from(result):
        shown["n"] = lambda _, run: columns.episode_count(run)
        if any(run.mean_return for run in measured(result)):
            notes.append(Remark("A return is the mean of n episodes."))
    title = _title("All checkpoints", rows, first_policy(result), result)
    return _table(title, "policy", rows, shown, notes + columns.return_notes(result), result)


def _beside_return(rows: Sequence[Group]) -> dict[str, Cell]:
    def column(header: str) -> Cell:
        return lambda group, _: columns.beside_return(group).get(header, "")

    return {header: column(header) for header in columns.columns_of(rows, columns.beside_return)}


def _size_and_time(result: Result) -> dict[str, Cell]:
    def parameters(group: Group, _: Run) -> str:
        sizes = {columns.parameters(run) for run in group_members(group, result)}
        return sizes.pop() if len(sizes) == 1 else "several"

    def time(group: Group, _: Run) -> str:
        return with_interval(group.time_us.value, group.time_us) if group.time_us else "-"

    def iteration(group: Group, _: Run) -> str:
        own = {
            checkpoint_of(run, result).get("training_iteration")
            for run in group_members(group, result)
        }
        known = sorted(each for each in own if each is not None)
        return "-".join(dict.fromkeys(f"{each:,}" for each in known[:1] + known[-1:]))

    is_a_setting = any("iteration" in facts.get("settings", {}) for facts in result.checkpoints)
    of_trials = any("settings" in facts or "group" in facts for facts in result.checkpoints)
    differs = len({facts.get("training_iteration") for facts in result.checkpoints} - {None}) > 1
    return {
        **({"iteration": iteration} if (of_trials or differs) and not is_a_setting else {}),
        "parameters": parameters,
        "time (us)": time,
        "ratio": lambda group, _: times(group.comparison),
    }


def _title(what: str, rows: Sequence[Group], base: str, result: Result) -> str:
    title = f"{what}: the {judged_figure(result)}"
    if any(row.comparison for row in rows):
        title += f" with its ratio to that of {base}"
    return f"{title}, and the return" if any(row.mean_return for row in rows) else title


def _time_notes(result: Result) -> list[Remark]:
    if not result.comparisons:
        return []
    how = (
        f"Each policy was timed side by side with {first_policy(result)}. Its time is that "
        "policy's time multiplied by their ratio, so that a change in the machine's speed cancels."
    )
    return [Remark(how)]


def _table(
    title: str,
    noun: str,
    rows: Sequence[Group],
    shown: dict[str, Cell],
    notes: list[Remark],
    result: Result,
    name: str = "",
) -> Table:
    """The first columns say who each row is: by its settings where those can, or its label."""
    runs = [result.runs[group.runs[0]] for group in rows]
    keys = telling_keys([group.settings for group in rows])
    if len(keys) > MOST_SETTINGS:
        keys = []
    who = []
    if any(group.label != settings_label(group.settings, keys) for group in rows):
        who.append((noun, [group.label for group in rows]))
        keys = [key for key in keys if not all(f"{key}=" in group.label for group in rows)]
    who += [(key, [short(group.settings.get(key, "")) for group in rows]) for key in keys]
    algorithms = [str(checkpoint_of(run, result).get("algorithm") or "") for run in runs]
    if len(set(algorithms)) > 1:
        who.append(("algorithm", algorithms))
    who.append(("backend", run_names(runs, without=["label"])))
    cells = [
        [*(texts[row] for _, texts in who), *(cell(group, run) for cell in shown.values())]
        for row, (group, run) in enumerate(zip(rows, runs, strict=True))
    ]
    return Table(title, [*(header for header, _ in who), *shown], cells, len(who), notes, name)


def comparisons(result: Result) -> Table:
    """Within one command, the runs' own figures are in the other tables."""
    apart = not result.runs
    of_groups = group_comparisons(result)
    # An earlier release's gate may have passed what today's checks do not.
    today = worst_outcome(check for check in result.checks if check.kind == "slowdown")
    gate_stands = result.details.get("gate", {}).get("outcome") == today
    beside = columns.columns_of(of_groups or result.comparisons, columns.changes_beside_return)
    rows = [
        [
            f"{each.base} -> {each.new}" if apart and each.new != each.base else each.new,
            "" if apart or of_groups or each.base_run is not None else each.base,
            *(figure(us) if apart else "" for us in (each.base_us, each.new_us)),
            *(times(each), each.verdict, (each.gate or "") if gate_stands else ""),
            columns.shown_change(each.return_change),
            *(columns.changes_beside_return(each).get(header, "") for header in beside),
        ]
        for each in of_groups or result.comparisons
    ]
    what = judged_figure(result)
    base = result.groups[0].label if of_groups else first_policy(result)
    title = f"The {what}, in us" if apart else f"The {what}, divided by that of {base}"
    if (effect := result.options.get("min_effect")) is not None:
        shared = f", allowing for chance among {len(rows)} comparisons" if len(rows) > 1 else ""
        title += f"; a verdict needs a clear {effect:g}% change{shared}"
    ratio = "new / base" if apart else "ratio"
    gate = f"time gate at {result.options.get('fail_if_slower', 0):g}%"
    headers = ["run", "against", "base", "new", ratio, "verdict", gate, "change in return"]
    return Table(title, headers + beside, rows, 2)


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
                (columns.time(result) if run.undisturbed else statistic("action", "p50"))(run),
                columns.steps_per_s(run),
            ]
            for result in same
            for name, run in zip(
                run_names(measured(result), without=["label"]), measured(result), strict=True
            )
        ]
        if len(same) > 1 and yardstick_of(same[0]).plays_late:
            found.append(delay.across(same))
        elif len(same) > 1:
            headers = ["checkpoint", "run", "action p50 (us)", f"{yardstick_of(same[0]).unit}/s"]
            found.append(Table(f"{command.title()} by checkpoint", headers, rows, 2))
    return found
