"""A result as rows of plain values, for the CSV and for a DataFrame."""

from collections.abc import Iterator, Mapping
from typing import Any

from rleval.analysis.groups import groups_or_singles, members
from rleval.analysis.times import compared_time, metric_of
from rleval.report.delay import summary_columns
from rleval.report.view import (
    Row,
    beside_return,
    changes_beside_return,
    first_columns,
    interval_columns,
    named_beside_return,
    setup_columns,
)
from rleval.report.views import view_of
from rleval.result.comparing import Comparison
from rleval.result.estimates import ReturnEpisodes
from rleval.result.model import PHASES, Result, Run
from rleval.result.names import checkpoint_of, comparison_of, policy_name
from rleval.result.settings import short

STATISTICS = ("mean", "p50", "p90", "p99", "max")


def csv_rows(result: Result) -> list[Row]:
    """A study has a row for each cell, as it was released, unless it was opened from its folder."""
    if result.study_parts and result.study_parts.reopened:
        return measurements(result)
    make = view_of(result).rows or _runs
    return make(result)


def measurements(result: Result) -> list[Row]:
    """The CSV's rows, but for a study always its runs."""
    if parts := result.study_parts:
        cells = zip(result.details["cells"], parts.cells, strict=True)
        return [
            row | {"status": cell["status"], "error": cell["error"], "file": cell["file"]}
            for cell, part in cells
            for row in _runs(part)
        ]
    return _runs(result) if "cells" in result.details and result.runs else csv_rows(result)


def _commands(result: Result) -> list[Result]:
    return result.study_parts.commands if result.study_parts else [result]


def episodes(result: Result) -> list[Row]:
    """Each run's timed episodes, and once for each policy and precision those for the return."""
    found = []
    listed = set()
    for part in _commands(result):
        for run in part.runs:
            own = [
                each.model_dump(exclude={"actions", "info", "policy_returns"})
                | {"timed": True}
                | _of_episode(run, each.info, each.policy_returns)
                for each in run.episodes
            ]
            played = run.return_episodes
            key = policy_name(run), bool(run.delay)
            if played and played.backend == run.backend and key not in listed:
                listed.add(key)
                own += _late_episodes(run) if run.delay else _return_episodes(run, played)
            if run.return_is_withheld:
                own = [row | {"return": None} for row in own]
            who = {"command": part.command, "label": run.label} | setup_columns(run)
            found += [_with_settings(who | row, checkpoint_of(run, part)) for row in own]
    return found


def _late_episodes(run: Run) -> Iterator[Row]:
    for point in run.delay.curve if run.delay else ():
        for row in _return_episodes(run, point.episodes) if point.episodes else ():
            yield row | {"delay_steps": point.steps}


def _return_episodes(run: Run, played: ReturnEpisodes) -> Iterator[Row]:
    for index, (total, steps) in enumerate(zip(played.returns, played.steps, strict=False)):
        seed = played.first_seed + index
        is_cut = seed in played.cut_seeds
        row = {"index": index, "seed": seed, "steps": steps, "return": total}
        yield (
            row
            | {"complete": not is_cut, "capped": is_cut, "timed": False}
            | _of_episode(run, played.info.get(index, {}), played.policy_returns.get(index, {}))
        )


def _of_episode(run: Run, info: dict[str, float], policy_returns: dict[str, float]) -> Row:
    by_policy = policy_returns if len(policy_returns) > 1 else {}
    return {} if run.return_is_withheld else dict(named_beside_return(info, by_policy))


def groups(result: Result) -> list[Row]:
    """Where no policy has a replicate, each is a group of one."""
    found = []
    for part in _commands(result):
        for group in groups_or_singles(part):
            comparison = group.comparison
            row = {"command": part.command, "label": group.label, "n": group.n}
            row |= setup_columns(part.runs[group.runs[0]])
            sizes = {run.model.parameters if run.model else None for run in members(group, part)}
            row["parameters"] = sizes.pop() if len(sizes) == 1 else None
            row |= interval_columns("time_us", group.time_us)
            row |= interval_columns("mean_return", group.mean_return)
            row |= beside_return(group.info, group.policy_returns)
            row |= _fields(comparison, "", "base", "ratio", "verdict")
            row |= _fields(comparison, "ratio_", "low", "high")
            row |= _return_change(comparison)
            row |= summary_columns(group.delay if group.n > 1 else part.runs[group.runs[0]].delay)
            found.append(_with_settings(row, {"settings": group.settings}))
    return found


#: What `to_dataframe` can hold.
FRAMES = {"runs": measurements, "episodes": episodes, "groups": groups}


def _return_change(comparison: Comparison | None) -> Row:
    row = interval_columns("return_change", comparison.return_change if comparison else None)
    return row | (changes_beside_return(comparison) if comparison else {})


def _with_settings(row: Row, facts: Mapping[str, Any]) -> Row:
    """A setting that has the name of another column gets a prefix."""
    own = row | ({"group": facts["group"]} if "group" in facts else {})
    if facts.get("training_iteration") is not None:
        own["training_iteration"] = facts["training_iteration"]
    for key, value in facts.get("settings", {}).items():
        is_plain = value is None or isinstance(value, int | float)
        own[f"setting_{key}" if key in own else key] = value if is_plain else short(value)
    return own


def _runs(result: Result) -> list[Row]:
    found = []
    for place, run in enumerate(result.runs):
        row = (
            first_columns(result)
            | {"checkpoint": checkpoint_of(run, result).get("name")}
            | _run(run)
        )
        row["label"] = run.label or None
        if run.steps:
            row |= _model(run) | _judgement(run, result)
            row["best"] = place == result.best if run.budget else None
            row |= _time_and_return(run, result) | _capacity(run) | summary_columns(run.delay)
        found.append(_with_settings(row, checkpoint_of(run, result)))
    return found or [first_columns(result)]


def _run(run: Run) -> dict[str, Any]:
    row = setup_columns(run) | {"env": run.env}
    if not run.steps:
        return row
    for key in (
        "steps",
        "discarded_steps",
        "wall_s",
        "steps_per_s",
        "episodes_per_s",
        "efficiency",
    ):
        row[key] = getattr(run, key)
    for name in ("action", "forward", "env"):
        for statistic in STATISTICS:
            row[f"{name}_{statistic}_us"] = getattr(run.latency_us.get(name), statistic, None)
    row |= {f"{phase}_s": run.seconds.get(phase) for phase in PHASES}
    row["speedup"] = getattr(run.speedup, "ratio", None)
    row["mean_return"] = getattr(run.mean_return, "value", None)
    ranges = {name: run.intervals.get(name) for name in ("action_p50_us", "steps_per_s")}
    for name, interval in {
        **ranges,
        "speedup": run.speedup,
        "mean_return": run.mean_return,
    }.items():
        row |= {f"{name}_{end}": getattr(interval, end, None) for end in ("low", "high")}
    return row | {
        "agreement": getattr(run.agreement, "actions", None),
        "miss_rate": getattr(run.deadline, "miss_rate", None),
        "startup_s": run.startup_s,
        "bottleneck": run.bottleneck,
    }


def _fields(record: object, prefix: str, *names: str) -> Row:
    return {f"{prefix}{name}": getattr(record, name, None) for name in names}


def _model(run: Run) -> Row:
    """What the policy costs apart from its env."""
    alone = run.latency_us.get("action_alone")
    row = {f"action_alone_{name}_us": getattr(alone, name, None) for name in STATISTICS}
    row |= _fields(run.intervals.get("action_alone_p50_us"), "action_alone_p50_us_", "low", "high")
    return row | _fields(run.model, "model_", "parameters", "flops", "bytes")


def _judgement(run: Run, result: Result) -> Row:
    """The run against its peers, the first policy and the budget."""
    comparison = comparison_of(run, result)
    like_for_like = run.speedup_like_for_like
    return {
        "speedup_like_for_like": getattr(like_for_like, "ratio", None),
        **_fields(like_for_like, "speedup_like_for_like_", "low", "high"),
        **_fields(run.mean_return, "mean_return_", "n"),
        **_fields(run.agreement, "agreement_", "timed_actions", "max_action_error"),
        **_fields(comparison, "", "base", "ratio"),
        **_fields(comparison, "ratio_", "low", "high"),
        **_fields(comparison, "", "verdict", "gate", "p99_ratio"),
        **_fields(run.budget, "budget_", "met", "statistic", "limit_us", "upper_us", "of"),
        "mean_return_cut": run.cut_episodes if run.mean_return else None,
        **_fields(run.agreement, "agreement_", "commonest_action"),
    }


def _time_and_return(run: Run, result: Result) -> Row:
    """The quotient of two policies' `time_us` is their `ratio`."""
    comparison = comparison_of(run, result)
    time = (metric_of(result) == "p50" and run.time_us) or compared_time(run, result)
    return {
        "time_us": comparison.new_us if comparison else time and time.value,
        **_return_change(comparison),
        **interval_columns("precision_return_change", run.return_change),
        **interval_columns("evaluation_s", run.intervals.get("evaluation_s")),
        **beside_return(run.info, run.policy_returns),
        **beside_return(run.info_change, {}, "_precision_change"),
        **_fields(time, "time_us_", "low", "high"),
        "undisturbed_share": run.undisturbed_share,
    }


def _capacity(run: Run) -> Row:
    if run.capacity is None:
        return {}
    row = interval_columns("requests_per_s", run.capacity.requests_per_s)
    row |= _fields(run.capacity, "", "agents", "mean_batch", "offered_per_s", "queue_grew")
    row |= _fields(run.capacity, "", "judged_s", "cores_needed", "agents_on_one_tick")
    response = run.latency_us.get("response")
    return row | {f"response_{name}_us": getattr(response, name, None) for name in STATISTICS}
