"""What `inspect` says. Each section describes one thing that a result may hold."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rleval.messages.text import counted
from rleval.report import bundle
from rleval.report.commands import settings, shown
from rleval.report.document import Table
from rleval.report.view import Row, first_columns
from rleval.result.fields import Manifest, NetworkFacts, OnnxNetwork, PolicyFacts
from rleval.result.model import Result


class Section(NamedTuple):
    answer: list[str]
    tables: list[Table]
    #: For CSV: what each row has beside the first columns.
    rows: list[Row]


def answer(result: Result) -> list[str]:
    return [sentence for section in _sections(result) for sentence in section.answer]


def tables(result: Result) -> list[Table]:
    return [table for section in _sections(result) for table in section.tables]


def rows(result: Result) -> list[Row]:
    head = first_columns(result)
    head |= {key: result.checkpoint.get(key) for key in ("algorithm", "api_stack", "env")}
    return [head | row for section in _sections(result) for row in section.rows]


def _sections(result: Result) -> list[Section]:
    sections = [_experiment(result)] if result.checkpoints else []
    if "policies" in result.checkpoint:
        sections.append(_policies(result.checkpoint))
    if manifest := result.details.get("manifest"):
        sections.append(_manifest(manifest, result))
    if network := result.details.get("network"):
        sections.append(_network(network, result.checkpoint))
    return sections or [_facts_only(result.checkpoint)]


def _experiment(result: Result) -> Section:
    trials = result.checkpoints
    rows: list[Row] = [
        {
            "trial": facts.get("label"),
            "group": facts.get("group"),
            **{key: facts.get(key) for key in ("algorithm", "env")},
            "iteration": facts.get("training_iteration"),
            "parameters": sum(p["acting_parameters"] for p in facts.get("policies", {}).values()),
        }
        for facts in trials
    ]
    cells = [["" if value is None else str(value) for value in row.values()] for row in rows]
    groups = {facts["group"] for facts in trials if "group" in facts}
    pooled = f"in {counted(len(groups), 'group')}" if groups else "of which none form a group"
    needs = [need for facts in trials for need in facts.get("needs", [])]
    needs = list({need["flag"]: need for need in needs}.values())
    refused = [f"{f.get('label')} cannot run: {f['refused']}" for f in trials if f.get("refused")]
    return Section(
        [
            f"{result.checkpoint.get('name')} holds {len(trials)} trials, {pooled}.",
            *refused,
            *([_what_it_takes({"needs": needs})] if needs or not refused else []),
        ],
        [
            Table("Trials, each with its latest checkpoint", list(rows[0]), cells, 4),
            Table("To run it", ["flag", "for"], [[n["flag"], n["reason"]] for n in needs], 2),
        ],
        rows,
    )


def _facts_only(facts: PolicyFacts) -> Section:
    sentence = f"{facts.get('name')} is a policy that is saved as {facts.get('saved_as')}."
    return Section([sentence], [_fields("Policy", facts, *facts)], [{}])


def _fields(title: str, values: Mapping[str, Any], *keys: str) -> Table:
    rows = [[key.replace("_", " "), shown(values.get(key))] for key in keys]
    return Table(title, ["field", "value"], rows, 2)


def _shapes(layers: Mapping[str, list[int]]) -> list[list[str]]:
    return [[name, " x ".join(map(str, shape))] for name, shape in layers.items()]


def _policies(facts: PolicyFacts) -> Section:
    policies = facts["policies"]
    acting = sum(policy["acting_parameters"] for policy in policies.values())
    held = "one policy" if len(policies) == 1 else f"{len(policies)} policies"
    origin = f" from {facts['algorithm']}" if facts.get("algorithm") else ""
    sentence = f"{facts.get('name')} holds {held}{origin}, with {acting:,} acting parameters."

    keys = ("algorithm", "api_stack", "layout", "framework", "ray_version", "env", "sha256")
    general = _fields("Checkpoint", facts, *keys)
    general.rows.append(["env config", settings(facts.get("env_config", {})) or "-"])
    for place, name in enumerate(facts.get("connectors", [])):
        general.rows.append(["" if place else "connectors", name])
    needs = [[need["flag"], need["reason"]] for need in facts.get("needs", [])]
    return Section(
        [sentence, _what_it_takes(facts)],
        [
            general,
            *(_policy(name, policy) for name, policy in policies.items()),
            Table("To run it", ["flag", "for"], needs or [["none", "it runs as it is"]], 2),
        ],
        [
            {"policy": name} | {key: value for key, value in policy.items() if key != "layers"}
            for name, policy in policies.items()
        ],
    )


def _policy(name: str, policy: NetworkFacts) -> Table:
    rows = [
        ["network", shown(policy["model"])],
        ["observation space", shown(policy["observation_space"])],
        ["action space", shown(policy["action_space"])],
        ["parameters", f"{policy['parameters']:,} ({policy['acting_parameters']:,} act)"],
        *_shapes(policy["layers"]),
    ]
    return Table(f"Policy {name}", ["field or layer", "value"], rows, 2)


def _what_it_takes(facts: PolicyFacts) -> str:
    if refused := facts.get("refused"):
        return f"It cannot run: {refused}"
    needs = [need["flag"] for need in facts.get("needs", [])]
    if not all(need.startswith("--") for need in needs):
        return "The last table says what it takes to run it."
    return f"To run it, add {'; '.join(needs)}." if needs else "It runs as it is."


def _manifest(manifest: Manifest, result: Result) -> Section:
    facts = result.checkpoint
    faults = result.details.get("faults", {})
    env = f" for {manifest['env']}" if manifest.get("env") else ""
    sentences = [f"{facts.get('name')} is a bundle{env}."]
    if faults:
        sentences += [f"{name} {fault}." for name, fault in faults.items()]
    else:
        sentences.append(f"When it was exported, {bundle.agreement(manifest)}")

    keys = ("name", "algorithm", "api_stack", "ray_version", "sha256")
    sizes = result.details.get("bytes", {})
    files = [[name, "intact", f"{size:,}"] for name, size in sizes.items()]
    files += [[name, fault, ""] for name, fault in faults.items()]
    check = manifest["agreement"].get("policy.onnx")
    row = {"env": manifest["env"], "precision": facts.get("precision")}
    return Section(
        sentences,
        [
            _fields("Exported from", manifest["checkpoint"], *keys),
            Table("Files", ["file", "state", "bytes"], files, 2),
            *bundle.manifest_tables(manifest),
        ],
        [row | {"agreement": check["actions"] if check else None}],
    )


def _network(network: OnnxNetwork, facts: PolicyFacts) -> Section:
    batch = network["batch_size"]
    sizes = f"a fixed batch size of {batch}" if batch else "a free batch size"
    sentence = (
        f"{facts.get('name')} is an {facts.get('precision')} ONNX network with "
        f"{counted(network['parameters'], 'parameter')} and {sizes}."
    )
    ports = bundle.port_rows("input", network["inputs"], ())
    ports += bundle.port_rows("output", network["outputs"], ())
    row = {"parameters": network["parameters"], "batch_size": batch}
    return Section(
        [sentence, "`rleval forward` and `rleval latency --no-env` time it."],
        [
            Table("Inputs and outputs", ["port", "name", "type"], ports, 3),
            Table("Weights", ["name", "shape"], _shapes(network["layers"]), 2),
        ],
        [row | {"precision": facts.get("precision")}],
    )
