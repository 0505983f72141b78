"""What each command's report says, in which order: the answer, the setting, tables, findings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from evaluator.report import answers, bundle, commands, profile, side_by_side, tables
from evaluator.report.document import Answer, Block, Bullets, Heading, Paragraph, Table
from evaluator.report.numbers import ends
from evaluator.result.model import Finding, Result
from evaluator.result.names import checkpoint_of, measured, policy_labels, scenario_of
from evaluator.scenarios import SCENARIOS

MakeTable = Callable[[Result], Table]
#: A heading names up to this many policies.
MOST_NAMED = 3


@dataclass(frozen=True)
class View:
    """How one command's result reads."""

    answer: Callable[[Result], list[str]] = lambda result: []
    tables: Callable[[Result], list[Table]] = lambda result: []
    #: Lines under the answer, besides those that describe any runs.
    setting: Callable[[Result], list[str]] = lambda result: []
    #: For a terminal without --details, if that is fewer than all.
    main_tables: Callable[[Result], list[Table]] | None = None
    #: Whether the findings are the point, so that they come before the tables and stay whole.
    findings_first: bool = False


def _only(make: MakeTable, several_policies: bool) -> MakeTable:
    def table(result: Result) -> Table:
        applies = (len(policy_labels(result)) > 1) == several_policies
        return make(result) if applies else Table("", [], [])

    return table


TABLES: dict[str, MakeTable] = {
    "overview": _only(side_by_side.overview, several_policies=True),
    "comparisons": side_by_side.comparisons,
    "action": tables.action,
    "distribution": tables.distribution,
    "alone": tables.alone,
    "loop": tables.loop,
    "phases": tables.phases,
    "phases of one": _only(tables.phases, several_policies=False),
    "budget": tables.budget,
    "deadline": tables.deadline,
    "policies": tables.policies,
    "episodes": tables.episodes,
    "first episodes": _only(tables.first_episodes, several_policies=False),
    "returns": tables.returns,
    "returns of one": _only(tables.returns, several_policies=False),
    "throughput": tables.throughput,
    "scaling": tables.scaling,
    "workers": tables.workers,
    "forward": tables.forward,
    "parts": tables.parts,
    "model": tables.model,
    "gpus": tables.gpus,
    "startup": tables.startup,
}


def _named_tables(names: Sequence[str], result: Result) -> list[Table]:
    return [replace(TABLES[name](result), name=name) for name in names] if measured(result) else []


VIEWS = {
    name: View(
        answers.answer,
        partial(_named_tables, scenario.tables),
        main_tables=partial(_named_tables, scenario.main_tables),
    )
    for name, scenario in SCENARIOS.items()
} | {
    "inspect": View(bundle.inspect_answer, bundle.inspect_tables),
    "compare": View(commands.compare_answer, commands.compare_tables, commands.compare_setting),
    "export": View(bundle.export_answer, bundle.export_tables),
    "profile": View(profile.answer, profile.tables, profile.setting),
    "study": View(
        answers.answer,
        commands.study_tables,
        commands.study_setting,
        main_tables=partial(commands.study_tables, details=False),
    ),
    "doctor": View(
        commands.doctor_answer, commands.doctor_tables, commands.doctor_setting, findings_first=True
    ),
}


def view_of(result: Result) -> View:
    return VIEWS.get(result.command, View())


def blocks(result: Result, details: bool = True) -> list[Block]:
    shown, found = body(result, details), findings(result.findings)
    ordered = [*found, *shown] if view_of(result).findings_first else [*shown, *found]
    opening = [Heading(title(result)), *answer(result), *setting(result, details)]
    return opening + with_each_note_once(ordered)


def title(result: Result) -> str:
    labels, name = policy_labels(result), result.checkpoint.get("name")
    if len(labels) > 1:
        name = ", ".join(labels) if len(labels) <= MOST_NAMED else f"{len(labels)} policies"
    partial_note = " (partial result)" if result.status == "partial" else ""
    return f"rleval {result.command}" + (f": {name}" if name else "") + partial_note


def context(result: Result) -> str:
    """For the caption of a table that stands alone."""
    return " ".join([*_policies(result, details=False), _machine(result)]).removesuffix(".")


def answer(result: Result) -> list[Block]:
    lines = [" ".join(view_of(result).answer(result))]
    if result.status == "partial":
        lines.insert(0, f"PARTIAL RESULT: {result.error_cause}")
    return [Answer(line) for line in lines if line]


def body(result: Result, details: bool = True) -> list[Table]:
    view = view_of(result)
    make = view.tables if details else view.main_tables or view.tables
    return [table.without_empty_columns() for table in make(result) if table.rows]


def with_each_note_once(blocks: Sequence[Block]) -> list[Block]:
    seen: set[str] = set()
    kept = []
    for block in blocks:
        if isinstance(block, Table):
            block = replace(block, notes=[note for note in block.notes if note not in seen])
            seen.update(block.notes)
        kept.append(block)
    return kept


def findings(found: Sequence[Finding]) -> list[Block]:
    items = dict.fromkeys(f"[{finding.code}] {finding.message}" for finding in found)
    return [Bullets("Findings", list(items))] if items else []


def setting(result: Result, details: bool = True) -> list[Block]:
    lines = view_of(result).setting(result)
    if measured(result):
        described = [*_policies(result, details), _machine(result), *_work(result)]
        lines = [*described, *lines] if details else [" ".join(described), *lines]
    return [Paragraph(line) for line in lines]


def _policies(result: Result, details: bool) -> list[str]:
    """What was timed, and on which inputs."""
    runs = list({run.label: run for run in measured(result)}.values())
    acting = "exploring" if result.options.get("explore") else "greedy"
    lines, inputs = [], []
    for run in runs if details or len(runs) == 1 else ():
        facts = checkpoint_of(run, result)
        name = facts.get("name") or run.label
        words = [f"{run.label} is {name}" if len(runs) > 1 and run.label != name else name]
        words.append(facts.get("algorithm"))
        if stack := facts.get("api_stack"):
            words.append(f"{stack} API stack")
        words.append(acting)
        if details and (digest := facts.get("sha256")):
            words.append(f"sha256 {digest[:12]}")
        lines.append(f"Policy: {', '.join(map(str, filter(None, words)))}.")
    for run in runs:
        own = f" ({commands.settings(run.env_settings)})" if details and run.env_settings else ""
        inputs.append(f"{run.env or _without_env(result)}{own}")
    return [*lines, f"Env: {'; '.join(dict.fromkeys(inputs))}."]


def _without_env(result: Result) -> str:
    inputs = next((run.agreement.inputs for run in result.runs if run.agreement), None)
    return f"none, {inputs} inputs" if inputs else "none"


def _machine(result: Result) -> str:
    machine = result.machine
    gpu = f", {machine['gpu']}" if machine.get("gpu") else ""
    return f"Machine: {machine.get('cpu')}, {machine.get('cores')} cores{gpu}."


def _work(result: Result) -> list[str]:
    runs, scenario = measured(result), scenario_of(result)
    if scenario is None:
        return []
    first, layout = runs[0], ""
    if scenario.on_workers and len({(run.workers, run.envs_per_worker) for run in runs}) == 1:
        layout = f" on {first.workers} workers x {first.envs_per_worker} envs"
    each = [run.steps // max(1, len(run.repeats)) for run in runs]
    steps = f"{min(each):,}" + (f" to {max(each):,}" if max(each) > min(each) else "")
    work = f"Work: {len(first.repeats)} x {steps} {scenario.unit}{layout}"
    brackets = "Brackets are 95% intervals."
    if not any(ends(each.value, each) for run in runs for each in run.intervals.values()):
        brackets = "Too few repeats give no interval."
    return [f"{work}, seed {result.options.get('seed', 0)}. {brackets}"]
