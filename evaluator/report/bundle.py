"""What `export` says about the bundle that it wrote, and `inspect` about a bundle or ONNX file."""

from collections.abc import Sequence
from typing import Any

from evaluator.analysis.agreement_rules import LOW_AGREEMENT
from evaluator.report import commands
from evaluator.report.document import Table
from evaluator.report.numbers import counted
from evaluator.result.model import Result
from evaluator.text import abbreviated


def export_answer(result: Result) -> list[str]:
    manifest = result.details["manifest"]
    has_c = "policy.c" in manifest["sha256"]
    return [
        f"The bundle is in {result.details['folder']}: {_agreement(manifest)}",
        *(["policy.c is the same policy in C."] if has_c else []),
    ]


def export_tables(result: Result) -> list[Table]:
    manifest = result.details["manifest"]
    return [_checks(manifest), _ports(manifest), _surroundings(manifest), _left_out(manifest)]


def inspect_answer(result: Result) -> list[str]:
    facts, details = result.checkpoint, result.details
    if "manifest" in details:
        manifest, faults = details["manifest"], details.get("faults", {})
        env = f" for {manifest['env']}" if manifest.get("env") else ""
        opening = f"{facts.get('name')} is a bundle{env}."
        if faults:
            return [opening, *(f"{name} {fault}." for name, fault in faults.items())]
        return [opening, f"When it was exported, {_agreement(manifest)}"]
    if network := details.get("network"):
        batch = network["batch_size"]
        sizes = f"a fixed batch size of {batch}" if batch else "a free batch size"
        return [
            f"{facts.get('name')} is an {facts.get('precision')} ONNX network with "
            f"{counted(network['parameters'], 'parameter')} and {sizes}.",
            "`rleval forward` times it.",
        ]
    return commands.inspect_answer(result)


def inspect_tables(result: Result) -> list[Table]:
    details = result.details
    if manifest := details.get("manifest"):
        files = [[name, "intact", f"{size:,}"] for name, size in details.get("bytes", {}).items()]
        files += [[name, fault, ""] for name, fault in details.get("faults", {}).items()]
        return [
            _origin(result),
            Table("Files", ["file", "state", "bytes"], files, 2),
            *(table(manifest) for table in (_checks, _ports, _surroundings, _left_out)),
        ]
    if network := details.get("network"):
        rows = _port_rows("input", network["inputs"], ()) + _port_rows(
            "output", network["outputs"], ()
        )
        layers = [[name, " x ".join(map(str, shape))] for name, shape in network["layers"].items()]
        return [
            Table("Inputs and outputs", ["port", "name", "type"], rows, 3),
            Table("Weights", ["name", "shape"], layers, 2),
        ]
    return commands.inspect_tables(result)


def _agreement(manifest: dict[str, Any]) -> str:
    check, precision = manifest["agreement"].get("policy.onnx"), manifest.get("precision", "fp32")
    if not check:
        return "policy.onnx was not checked."
    inputs = "random observations" if check["inputs"] == "synthetic" else "recorded steps"
    share = f"{check['actions']:.1%} of the {inputs}"
    if (check.get("commonest_action") or 0) >= LOW_AGREEMENT:
        share += ", but RLlib's action hardly varied there, so that proves little"
    return f"policy.onnx ({precision}) chose RLlib's action in {share}."


def _origin(result: Result) -> Table:
    manifest = result.details["manifest"]
    keys = ("name", "algorithm", "api_stack", "ray_version", "sha256")
    rows = [[k.replace("_", " "), commands.shown(manifest["checkpoint"].get(k))] for k in keys]
    return Table("Exported from", ["field", "value"], rows, 2)


def _checks(manifest: dict[str, Any]) -> Table:
    rows = [
        [name, f"{check['actions']:.1%}", f"{check['max_abs_error']:.1e}", check["inputs"]]
        for name, check in manifest["agreement"].items()
    ]
    return Table("Checked against RLlib", ["file", "same actions", "largest error", "inputs"], rows)


def _ports(manifest: dict[str, Any]) -> Table:
    policy = manifest["policy"]
    outputs = policy.get("output_specs") or [{"name": name} for name in policy["outputs"]]
    rows = _port_rows("input", policy["inputs"], ["batch"]) + _port_rows(
        "output", outputs, ["batch"]
    )
    return Table("policy.onnx", ["port", "name", "type"], rows, 3)


def _port_rows(side: str, ports: Sequence[dict[str, Any]], first: Sequence[str]) -> list[list[str]]:
    rows = []
    for port in ports:
        shape = port.get("shape")
        axes = "" if shape is None else f" [{', '.join(map(str, (*first, *shape)))}]"
        rows.append([side, port["name"], f"{port.get('dtype') or ''}{axes}"])
    return rows


def _surroundings(manifest: dict[str, Any]) -> Table:
    settings = {k: v for k, v in manifest["env_settings"].items() if k != "wrappers"}
    listed = manifest["env_settings"].get("wrappers")
    wrappers = [str(name) for name in listed] if isinstance(listed, list) else []
    if manifest.get("env_wrappers"):
        wrappers = [
            each["name"] + (f" (keeps {each['state']})" if each["state"] else "")
            for each in manifest["env_wrappers"]
        ]
    rows = [["env", manifest["env"] or "none"]]
    rows += [
        ["" if i else "settings", f"{key}={abbreviated(value)}"]
        for i, (key, value) in enumerate(settings.items())
    ]
    rows += [["" if i else "wrappers", name] for i, name in enumerate(wrappers)]
    return Table("Its env, which is not in the bundle", ["field", "value"], rows, 2)


def _left_out(manifest: dict[str, Any]) -> Table:
    rows = [[name, why] for name, why in manifest.get("left_out", {}).items()]
    return Table("Left out", ["file", "why"], rows, 2)
