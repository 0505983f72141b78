"""CSV with one row per run, comparison or finding, and plain numbers in its columns."""

import csv
import io
from collections.abc import Sequence
from typing import Any

from evaluator.messages.text import inert
from evaluator.report.view import Row, first_columns
from evaluator.report.views import view_of
from evaluator.result.model import PHASES, RUN_KEYS, Result, Run
from evaluator.result.names import checkpoint_of, comparison_of

STATISTICS = ("mean", "p50", "p90", "p99", "max")


def rows(result: Result) -> list[Row]:
    """The CSV's rows, with their values as they are."""
    make = view_of(result).rows or _runs
    return make(result)


def to_csv(results: Sequence[Result]) -> str:
    every = [row for result in results for row in rows(result)]
    stream = io.StringIO()
    writer = csv.DictWriter(
        stream, list(dict.fromkeys(k for row in every for k in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in every)
    return stream.getvalue()


def _inert(value: Any) -> Any:
    return inert(value) if isinstance(value, str) else value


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
        found.append(row)
    return found or [first_columns(result)]


def _run(run: Run) -> dict[str, Any]:
    row = {key: getattr(run, key) for key in (*RUN_KEYS, "env")}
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
