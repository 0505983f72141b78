"""What `export` and `inspect` say about a bundle's manifest."""

from collections.abc import Sequence

from rleval.analysis.findings.agreement import LOW_AGREEMENT
from rleval.messages.text import abbreviated
from rleval.report import answers
from rleval.report.document import Table
from rleval.result.fields import Manifest, PortSpec
from rleval.result.model import Result


def export_answer(result: Result) -> list[str]:
    manifest = result.details["manifest"]
    if not all(check.passed for check in result.checks):
        return ["No bundle was written.", *answers.checks(result)]
    sentences = [f"The bundle is in {result.details['folder']}: {agreement(manifest)}"]
    if "return_holds" in manifest:
        sentences += answers.checks(result)
    if "policy.c" in manifest["sha256"]:
        sentences.append("policy.c is the same policy in C.")
    if "selftest.c" in manifest["sha256"]:
        sentences.append("selftest.c checks and times that on any machine.")
    return sentences


def export_tables(result: Result) -> list[Table]:
    is_written = all(check.passed for check in result.checks)
    return manifest_tables(result.details["manifest"]) if is_written else []


def manifest_tables(manifest: Manifest) -> list[Table]:
    return [_checks(manifest), _ports(manifest), _surroundings(manifest), _left_out(manifest)]


def agreement(manifest: Manifest) -> str:
    check = manifest["agreement"].get("policy.onnx")
    precision = manifest.get("precision", "fp32")
    if not check:
        return "policy.onnx was not checked."
    inputs = "random observations" if check["inputs"] == "synthetic" else "recorded steps"
    share = f"{check['actions']:.1%} of the {inputs}"
    if (check.get("commonest_action") or 0) >= LOW_AGREEMENT:
        share += ", but RLlib's action hardly varied there, so that proves little"
    return f"policy.onnx ({precision}) chose RLlib's action in {share}."


def _checks(manifest: Manifest) -> Table:
    rows = [
        [name, f"{check['actions']:.1%}", f"{check['max_abs_error']:.1e}", check["inputs"]]
        for name, check in manifest["agreement"].items()
    ]
    return Table("Checked against RLlib", ["file", "same actions", "largest error", "inputs"], rows)


def _ports(manifest: Manifest) -> Table:
    policy = manifest["policy"]
    outputs = policy.get("output_specs") or [
        PortSpec(name=name, dtype=None, shape=None) for name in policy["outputs"]
    ]
    rows = port_rows("input", policy["inputs"], ["batch"])
    rows += port_rows("output", outputs, ["batch"])
    return Table("policy.onnx", ["port", "name", "type"], rows, 3)


def port_rows(side: str, ports: Sequence[PortSpec], first: Sequence[str]) -> list[list[str]]:
    rows = []
    for port in ports:
        shape = port.get("shape")
        axes = "" if shape is None else f" [{', '.join(map(str, (*first, *shape)))}]"
        rows.append([side, port["name"], f"{port.get('dtype') or ''}{axes}"])
    return rows


def _surroundings(manifest: Manifest) -> Table:
    settings = {k: v for k, v in manifest["env_settings"].items() if k != "wrappers"}
    listed = manifest["env_settings"].get("wrappers")
    wrappers = [str(name) for name in listed] if isinstance(listed, list) else []
    if described := manifest.get("env_wrappers"):
        wrappers = [
            each["name"] + (f" (keeps {each['state']})" if each["state"] else "")
            for each in described
        ]
    rows = [["env", manifest["env"] or "none"]]
    rows += [
        ["" if i else "settings", f"{key}={abbreviated(value)}"]
        for i, (key, value) in enumerate(settings.items())
    ]
    rows += [["" if i else "wrappers", name] for i, name in enumerate(wrappers)]
    return Table("Its env, which is not in the bundle", ["field", "value"], rows, 2)


def _left_out(manifest: Manifest) -> Table:
    rows = [[name, why] for name, why in manifest.get("left_out", {}).items()]
    return Table("Left out", ["file", "why"], rows, 2)
