"""CSV with one row per run, comparison or finding, and plain numbers in its columns."""

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Any

from evaluator.report.document import printable
from evaluator.result.model import PHASES, RUN_KEYS, Result, Run

STATISTICS = ("mean", "p50", "p90", "p99", "max")


def to_csv(results: Sequence[Result]) -> str:
    rows = [row for result in results for row in _rows(result)]
    stream = io.StringIO()
    writer = csv.DictWriter(
        stream, list(dict.fromkeys(k for row in rows for k in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return stream.getvalue()


def _inert(value: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _rows(result: Result) -> Iterator[dict[str, Any]]:
    head = {
        "checkpoint": result.checkpoint.get("name"),
        "command": result.command,
        "status": result.status,
    }
    if result.command == "compare":
        yield from (comparison.model_dump() for comparison in result.comparisons)
    elif result.command == "doctor":
        yield from (head | {"code": f.code, "message": f.message} for f in result.findings)
    elif result.command == "study":
        yield from result.details["cells"]
    elif result.command == "inspect":
        facts = {key: result.checkpoint.get(key) for key in ("algorithm", "api_stack", "env")}
        for name, policy in result.checkpoint["policies"].items():
            yield (
                head | facts | {"policy": name} | {k: v for k, v in policy.items() if k != "layers"}
            )
    else:
        yield from [head | _run(run) for run in result.runs] or [head]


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
