"""What each command's report says, in which order."""

import json
from collections.abc import Sequence
from typing import Any

from evaluator.report import tables
from evaluator.report.document import Block, Bullets, Heading, Paragraph, Table
from evaluator.report.numbers import figure, times, with_interval
from evaluator.result.model import Result, Speedup
from evaluator.result.names import measured, run_names
from evaluator.scenarios import SCENARIOS


def title(result: Result) -> str:
    name = result.checkpoint.get("name")
    return f"rleval {result.command}" + (f": {name}" if name else "")


def blocks(result: Result) -> list[Block]:
    return [Heading(title(result)), *setting(result), *body(result), *findings(result)]


def body(result: Result) -> list[Block]:
    runs, parts = measured(result), []
    if result.command in OTHERS:
        parts = OTHERS[result.command](result)
    elif runs and (scenario := SCENARIOS.get(result.command)):
        parts = [tables.TABLES[name](runs) for name in scenario.tables]
    return [table.without_empty_columns() for table in parts if table.rows]


def findings(result: Result) -> list[Block]:
    items = [f"[{finding.code}] {finding.message}" for finding in result.findings]
    return [Bullets("Findings", items)] if items else []


def _settings(values: Any) -> str:
    return ", ".join(f"{key}={_shown(value)}" for key, value in dict(values).items())


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " > ".join(map(str, value)) if all(isinstance(v, str) for v in value) else str(value)
    return "-" if value is None else json.dumps(value) if isinstance(value, dict) else str(value)


def setting(result: Result) -> list[Block]:
    lines, runs, facts = [], measured(result), result.checkpoint
    if result.status == "partial":
        lines.append(f"PARTIAL RESULT: {(result.error or 'unfinished').splitlines()[0]}")
    if "log" in result.details:
        lines.append(
            f"Log: {result.details.get('log')}, {result.details.get('iterations')} iterations"
        )
    if not runs:
        return [Paragraph(line) for line in lines]
    first, machine = runs[0], result.machine
    acting = "exploring" if result.options.get("explore") else "greedy"
    lines.append(
        f"Policy: {facts.get('algorithm')}, {facts.get('api_stack')} API stack, {acting}, "
        f"sha256 {str(facts.get('sha256'))[:12]}"
    )
    settings = f" ({_settings(first.env_settings)})" if first.env_settings else ""
    lines.append(f"Env: {first.env or 'none, synthetic inputs'}{settings}")
    lines.append(f"Machine: {machine.get('cpu')}, {machine.get('cores')} cores")
    if scenario := SCENARIOS.get(result.command):
        unit, layout = scenario.unit, ""
        if scenario.on_workers and len({(r.workers, r.envs_per_worker) for r in runs}) == 1:
            layout = f" on {first.workers} workers x {first.envs_per_worker} envs"
        lines.append(
            f"Work: {len(first.repeats)} x {first.steps // max(1, len(first.repeats)):,} {unit}"
            f"{layout}, seed {result.options.get('seed')}. Brackets are 95% intervals over repeats."
        )
    if fused := next((run for run in runs if run.fused), None):
        lines.append(
            f"Fused: {fused.backend} does part of {' and '.join(fused.fused)} inside forward."
        )
    return [Paragraph(line) for line in lines]


def conclusion(result: Result) -> str | None:
    """One sentence with the headline figure."""
    runs, scenario = measured(result), SCENARIOS.get(result.command)
    if not (scenario and runs):
        return None
    names = dict(zip(map(id, runs), run_names(runs), strict=True))
    if scenario.serial:
        best = min(runs, key=lambda run: run.latency_us["action"].p50)
        p50 = with_interval(best.latency_us["action"].p50, best.intervals.get("action_p50_us"))
        claim, gain = f"takes {p50} us per action", best.speedup
    else:
        best = max(runs, key=lambda run: run.steps_per_s)
        claim = f"reaches {tables.steps_per_s(best)} {scenario.unit}/s"
        gain = best.speedup if scenario.on_workers else None
    versus = f", {times(gain)} the speed of {names[id(runs[0])]}" if gain else ""
    return f"{names[id(best)]} {claim}{versus}."


def overview(results: Sequence[Result]) -> list[Block]:
    """One table per command across several results."""
    found: list[Block] = []
    for command in SCENARIOS:
        same = [result for result in results if result.command == command and measured(result)]
        rows = [
            [
                str(result.checkpoint.get("name")),
                name,
                with_interval(run.latency_us["action"].p50, run.intervals.get("action_p50_us")),
                tables.steps_per_s(run),
            ]
            for result in same
            for name, run in zip(run_names(measured(result)), measured(result), strict=True)
        ]
        if len(same) > 1:
            headers = ["checkpoint", "run", "action p50 (us)", "steps/s"]
            found.append(Table(f"{command.title()} by checkpoint", headers, rows, 2))
    return found


def _inspect(result: Result) -> list[Table]:
    facts = result.checkpoint
    keys = ("algorithm", "api_stack", "layout", "framework", "ray_version", "env", "sha256")
    rows = [[key.replace("_", " "), _shown(facts.get(key))] for key in keys]
    rows.append(["env config", _settings(facts.get("env_config", {})) or "-"])
    rows += [
        ["" if i else "connectors", name] for i, name in enumerate(facts.get("connectors", []))
    ]
    found = [Table("Checkpoint", ["field", "value"], rows, 2)]
    for name, policy in facts.get("policies", {}).items():
        rows = [
            [key.replace("_", " "), _shown(policy[key])]
            for key in ("model", "observation_space", "action_space")
        ]
        rows.append(
            ["parameters", f"{policy['parameters']:,} ({policy['acting_parameters']:,} act)"]
        )
        rows += [[layer, " x ".join(map(str, shape))] for layer, shape in policy["layers"].items()]
        found.append(Table(f"Policy {name}", ["field or layer", "value"], rows, 2))
    needs = [[need["flag"], need["reason"]] for need in facts.get("needs", [])]
    return [*found, Table("To run it", ["flag", "for"], needs or [["none", "it runs as it is"]], 2)]


def _compare(result: Result) -> list[Table]:
    rows = [
        [
            c.new if c.new == c.base else f"{c.base} -> {c.new}",
            figure(c.base_us),
            figure(c.new_us),
            with_interval(c.ratio, Speedup(ratio=c.ratio, low=c.low, high=c.high)),
            c.verdict,
        ]
        for c in result.comparisons
    ]
    scenario = SCENARIOS.get(str(result.details.get("measured")))
    what = "Time per step" if scenario and scenario.on_workers else "Action p50"
    heading = (
        f"{what} (us); a verdict needs the 95% interval beyond {result.options.get('min_effect')}%"
    )
    differences = [
        [entry["what"], _shown(entry["base"])[:40], _shown(entry["new"])[:40]]
        for entry in result.details.get("differences", [])
    ]
    return [
        Table(heading, ["run", "base", "new", "new / base", "verdict"], rows),
        Table("What differs", ["setting", "base", "new"], differences, 3),
    ]


def _export(result: Result) -> list[Table]:
    manifest = result.details["manifest"]
    checks = [
        [name, f"{check['actions']:.1%}", f"{check['max_abs_error']:.1e}", check["inputs"]]
        for name, check in manifest["agreement"].items()
    ]
    ports = [
        ["input", port["name"], f"{port['dtype']} {['batch', *port['shape']]}".replace("'", "")]
        for port in manifest["policy"]["inputs"]
    ]
    ports += [["output", name, ""] for name in manifest["policy"]["outputs"]]
    headers = ["file", "same actions", "largest error", "inputs"]
    return [
        Table(f"Written to {result.details['folder']}, and checked against RLlib", headers, checks),
        Table("policy.onnx", ["port", "name", "type"], ports, 3),
    ]


def _study(result: Result) -> list[Table]:
    rows = [
        [
            cell["checkpoint"],
            cell["command"],
            cell["status"],
            (cell["error"] or cell["file"]).splitlines()[0],
        ]
        for cell in result.details["cells"]
    ]
    heading = f"Cells; open {result.details['folder']}/report.html"
    return [Table(heading, ["checkpoint", "command", "status", "result"], rows, 4)]


def _doctor(result: Result) -> list[Table]:
    return [tables.phases(measured(result))]


#: The tables of the commands that are no Scenario.
OTHERS = {
    "inspect": _inspect,
    "compare": _compare,
    "export": _export,
    "study": _study,
    "doctor": _doctor,
}
