"""The answers and tables of the commands that are no Scenario."""

import json
from typing import Any

from evaluator.analysis.bottleneck import shares
from evaluator.report import answers, side_by_side, tables
from evaluator.report.document import Table
from evaluator.report.numbers import counted, figure
from evaluator.result.model import Result
from evaluator.result.names import measured
from evaluator.text import abbreviated

#: Of a differing setting, in characters. JSON has it whole.
LONGEST_VALUE = 40


def settings(values: dict[str, Any]) -> str:
    return ", ".join(f"{key}={shown(value)}" for key, value in values.items())


def shown(value: Any) -> str:
    value = abbreviated(value)
    if isinstance(value, list):
        return " > ".join(map(str, value)) if all(isinstance(v, str) for v in value) else str(value)
    return "-" if value is None else json.dumps(value) if isinstance(value, dict) else str(value)


def inspect_answer(result: Result) -> list[str]:
    facts = result.checkpoint
    policies = facts.get("policies", {})
    acting = sum(policy["acting_parameters"] for policy in policies.values())
    held = "one policy" if len(policies) == 1 else f"{len(policies)} policies"
    origin = f" from {facts['algorithm']}" if facts.get("algorithm") else ""
    return [
        f"{facts.get('name')} holds {held}{origin}, with {acting:,} acting parameters.",
        _what_it_takes(facts),
    ]


def _what_it_takes(facts: dict[str, Any]) -> str:
    if refused := facts.get("refused"):
        return f"It cannot run: {refused}"
    needs = [need["flag"] for need in facts.get("needs", [])]
    if not all(need.startswith("--") for need in needs):
        return "The last table says what it takes to run it."
    return f"To run it, add {'; '.join(needs)}." if needs else "It runs as it is."


def inspect_tables(result: Result) -> list[Table]:
    facts = result.checkpoint
    keys = ("algorithm", "api_stack", "layout", "framework", "ray_version", "env", "sha256")
    rows = [[key.replace("_", " "), shown(facts.get(key))] for key in keys]
    rows.append(["env config", settings(facts.get("env_config", {})) or "-"])
    rows += [
        ["" if i else "connectors", name] for i, name in enumerate(facts.get("connectors", []))
    ]
    found = [Table("Checkpoint", ["field", "value"], rows, 2)]
    for name, policy in facts.get("policies", {}).items():
        rows = [
            [key.replace("_", " "), shown(policy[key])]
            for key in ("model", "observation_space", "action_space")
        ]
        rows.append(
            ["parameters", f"{policy['parameters']:,} ({policy['acting_parameters']:,} act)"]
        )
        rows += [[layer, " x ".join(map(str, shape))] for layer, shape in policy["layers"].items()]
        found.append(Table(f"Policy {name}", ["field or layer", "value"], rows, 2))
    needs = [[need["flag"], need["reason"]] for need in facts.get("needs", [])]
    return [*found, Table("To run it", ["flag", "for"], needs or [["none", "it runs as it is"]], 2)]


def compare_answer(result: Result) -> list[str]:
    files = result.details.get("files", {})
    base, new = (files.get(side) or result.details.get(side) for side in ("base", "new"))
    if base == new or not (base and new):
        base, new = "the base", "the new result"
    changes = [answers.changes(result, base, new)] if result.comparisons else []
    return changes + answers.gate(result)


def compare_setting(result: Result) -> list[str]:
    details, lines = result.details, []
    for side in ("base", "new"):
        file = details.get("files", {}).get(side)
        if details.get(side) or file:
            what = f"{details.get('measured')} of {details.get(side) or 'a policy'}"
            lines.append(f"{side.title()}: {what}" + (f", from {file}" if file else ""))
    return lines


def compare_tables(result: Result) -> list[Table]:
    differences = [
        [entry["what"], *(shown(entry[side])[:LONGEST_VALUE] for side in ("base", "new"))]
        for entry in result.details.get("differences", [])
    ]
    return [
        side_by_side.comparisons(result),
        Table("What differs", ["setting", "base", "new"], differences, 3),
    ]


def study_setting(result: Result) -> list[str]:
    if not result.details.get("has_report", True):
        return [f"The cells that were measured are in {result.details['folder']}/results."]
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
    cells = Table("Cells", ["checkpoint", "command", "status", "result"], rows, 4)
    return [side_by_side.overview(result), cells]


def doctor_answer(result: Result) -> list[str]:
    count = len(result.findings)
    verdict = f"{counted(count, 'finding')} below, the gravest first" if count > 1 else "1 finding"
    sentences = [f"There {'are' if count > 1 else 'is'} {verdict}."] if count else []
    for run in measured(result)[:1]:
        split = shares(run.seconds)
        part = max(split, key=split.__getitem__)
        speed = f"RLlib's serial loop plays {figure(run.steps_per_s)} steps/s"
        sentences.insert(0, f"{speed}, and spends {split[part]:.0%} of its time in the {part}.")
    return sentences or ["Nothing in this log points to a fault."]


def doctor_setting(result: Result) -> list[str]:
    details = result.details
    if "log" not in details:
        return []
    return [f"Log: {details['log']}, {details.get('iterations')} iterations"]


def doctor_tables(result: Result) -> list[Table]:
    return [tables.phases(result)]
