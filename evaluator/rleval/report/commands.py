"""The answers and tables of `compare`, `study` and `doctor`."""

import json
from dataclasses import replace
from typing import Any

from rleval.analysis.findings.bottleneck import WORDS, shares
from rleval.analysis.times import metric_of
from rleval.messages.figures import figure
from rleval.messages.text import abbreviated, counted
from rleval.report import answers, side_by_side, tables
from rleval.report.document import Table
from rleval.report.view import Row, changes_beside_return, first_columns, interval_columns
from rleval.result.model import Result
from rleval.result.names import measured

#: Of a differing setting, in characters. JSON has it whole.
LONGEST_VALUE = 40


def settings(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={shown(value)}" for key, value in values.items())


def shown(value: Any) -> str:
    value = abbreviated(value)
    if isinstance(value, list):
        return " > ".join(map(str, value)) if all(isinstance(v, str) for v in value) else str(value)
    if isinstance(value, dict):
        return json.dumps(value)
    return "-" if value is None else str(value)


def compare_answer(result: Result) -> list[str]:
    files = result.details.get("files", {})
    base = files.get("base") or result.details.get("base")
    new = files.get("new") or result.details.get("new")
    if base == new or not (base and new):
        base, new = "the base", "the new result"
    changes = [
        (f"In {name}: " if name else "") + answers.changes(part, part.comparisons, base, new)
        for name, part in _by_command(result).items()
    ]
    software = [each.message for each in result.findings if each.code == "software-gpu"]
    return changes + answers.checks(result) + software


def _by_command(result: Result) -> dict[str | None, Result]:
    """Where two studies were compared, each command's ratios are of a figure of its own."""
    parts = {}
    for name in dict.fromkeys(each.command for each in result.comparisons):
        own = [each for each in result.comparisons if each.command == name]
        details = result.details | {"measured": name} if name else result.details
        parts[name] = result.model_copy(update={"comparisons": own, "details": details})
    return parts


def compare_setting(result: Result) -> list[str]:
    details = result.details
    lines = []
    for side in ("base", "new"):
        file = details.get("files", {}).get(side)
        if details.get(side) or file:
            what = f"{details.get('measured')} of {details.get(side) or 'a policy'}"
            if file and any(each.command for each in result.comparisons):
                what = ", ".join(filter(None, _by_command(result)))
            lines.append(f"{side.title()}: {what}" + (f", from {file}" if file else ""))
    return lines


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE - 3]}..."


def compare_tables(result: Result) -> list[Table]:
    differences = [
        [entry["what"], _shortened(shown(entry["base"])), _shortened(shown(entry["new"]))]
        for entry in result.details.get("differences", [])
    ]
    ratios = {name: side_by_side.comparisons(part) for name, part in _by_command(result).items()}
    return [
        *(
            replace(t, title=f"{name.title()}. {t.title}") if name else t
            for name, t in ratios.items()
        ),
        Table("What differs", ["setting", "base", "new"], differences, 3),
    ]


def compare_rows(result: Result) -> list[Row]:
    sides = {
        "base_checkpoint": result.details.get("base"),
        "new_checkpoint": result.details.get("new"),
        "metric": metric_of(result),
    }
    return [
        each.model_dump(
            exclude={"return_change", "info_change", "policy_return_change", "by_metric"}
        )
        | sides
        | interval_columns("return_change", each.return_change)
        | changes_beside_return(each)
        for each in result.comparisons
    ]


def study_setting(result: Result) -> list[str]:
    if not result.details.get("has_report", True):
        return [f"What was measured is in {result.details['folder']}/results."]
    if report := result.details.get("report"):
        return [f"The earlier report stays. This one is {result.details['folder']}/{report}."]
    return [f"Every table and figure is in {result.details['folder']}/report.html."]


def study_tables(result: Result, details: bool = True) -> list[Table]:
    """Without `details`, only the cells that need attention are listed."""
    rows = [
        [
            *(cell["checkpoint"], cell["command"], cell["status"]),
            cell["error"] or cell["file"],
        ]
        for cell in result.details["cells"]
        if details or cell["error"] or not result.runs
    ]
    cells = Table("Measurements", ["checkpoint", "command", "status", "result"], rows, 4)
    return [*side_by_side.opening_tables(result), cells]


def study_rows(result: Result) -> list[Row]:
    return [dict(cell) for cell in result.details["cells"]]


def doctor_answer(result: Result) -> list[str]:
    count = len(result.findings)
    verdict = f"{counted(count, 'finding')} below, the gravest first" if count > 1 else "1 finding"
    sentences = [f"There {'are' if count > 1 else 'is'} {verdict}."] if count else []
    for run in measured(result)[:1]:
        split = shares(run.seconds)
        part = max(split, key=split.__getitem__)
        speed = f"RLlib's serial loop plays {figure(run.steps_per_s)} steps/s"
        sentences.insert(0, f"{speed}, and spends {split[part]:.0%} of its time in {WORDS[part]}.")
    return sentences or ["Nothing in this log points to a fault."]


def doctor_setting(result: Result) -> list[str]:
    details = result.details
    if "log" not in details:
        return []
    return [f"Log: {details['log']}, {details.get('iterations')} iterations"]


def doctor_tables(result: Result) -> list[Table]:
    return [tables.phases(result)]


def doctor_rows(result: Result) -> list[Row]:
    head = first_columns(result)
    return [head | {"code": each.code, "message": each.message} for each in result.findings]
