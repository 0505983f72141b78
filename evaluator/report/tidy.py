"""CSV with one row per run, comparison or finding, and plain numbers in its columns."""

import csv
import io
from collections.abc import Callable, Sequence
from typing import Any

from evaluator.result.model import PHASES, RUN_KEYS, Result, Run
from evaluator.text import inert

Row = dict[str, Any]
STATISTICS = ("mean", "p50", "p90", "p99", "max")


def to_csv(results: Sequence[Result]) -> str:
    rows = [row for result in results for row in ROWS.get(result.command, _runs)(result)]
    stream = io.StringIO()
    writer = csv.DictWriter(
        stream, list(dict.fromkeys(k for row in rows for k in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return stream.getvalue()


def _inert(value: Any) -> Any:
    return inert(value) if isinstance(value, str) else value


def _head(result: Result) -> Row:
    name = result.checkpoint.get("name")
    return {"checkpoint": name, "command": result.command, "status": result.status}


def _runs(result: Result) -> list[Row]:
    return [_head(result) | _run(run) for run in result.runs] or [_head(result)]


def _policies(result: Result) -> list[Row]:
    facts = {key: result.checkpoint.get(key) for key in ("algorithm", "api_stack", "env")}
    return [
        _head(result) | facts | {"policy": name} | {k: v for k, v in own.items() if k != "layers"}
        for name, own in result.checkpoint.get("policies", {}).items()
    ]


#: The rows of the commands whose result is not its runs.
ROWS: dict[str, Callable[[Result], list[Row]]] = {
    "compare": lambda result: [comparison.model_dump() for comparison in result.comparisons],
    "doctor": lambda r: [_head(r) | {"code": f.code, "message": f.message} for f in r.findings],
    "study": lambda result: result.details.get("cells", []),
    "inspect": _policies,
}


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
