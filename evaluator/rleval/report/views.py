"""What each command's report says, in which order: the answer, the setting, tables, findings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from rleval.analysis.checks.rule import WORST_FIRST
from rleval.analysis.stats import WIDEST_INTERVAL
from rleval.checkpoint.plain import plain
from rleval.messages.codes import code_of
from rleval.options.scenario_table import SCENARIOS, find_scenario
from rleval.report import (
    answers,
    bundle,
    commands,
    conclusion,
    inspection,
    profile,
    tables,
    verification,
)
from rleval.report.document import Answer, Block, Bullets, Heading, Paragraph, Remark, Table
from rleval.report.numbers import TOO_WIDE, ends
from rleval.report.view import OVERVIEW_PLOTS, View
from rleval.result.model import Finding, Result
from rleval.result.names import (
    checkpoint_of,
    measured,
    measuring_command,
    policy_labels,
    yardstick_of,
)

#: A heading names up to this many policies.
MOST_NAMED = 3
#: A summary lists up to this many checks.
MOST_CHECKS = 10
#: For the commands that are no scenario.
VIEWS = {
    "inspect": View(inspection.answer, inspection.tables, rows=inspection.rows),
    "compare": View(
        commands.compare_answer,
        commands.compare_tables,
        commands.compare_setting,
        rows=commands.compare_rows,
    ),
    "export": View(bundle.export_answer, bundle.export_tables),
    "verify": View(
        verification.answer, verification.tables, verification.setting, rows=verification.rows
    ),
    "profile": View(
        profile.answer, profile.tables, profile.setting, plots=("parts",), rows=profile.rows
    ),
    "study": View(
        conclusion.paragraphs,
        commands.study_tables,
        commands.study_setting,
        main_tables=partial(commands.study_tables, details=False),
        plots=OVERVIEW_PLOTS,
        rows=commands.study_rows,
        in_paragraphs=True,
        findings_first=True,
    ),
    "doctor": View(
        commands.doctor_answer,
        commands.doctor_tables,
        commands.doctor_setting,
        plots=("phases", "over-time"),
        rows=commands.doctor_rows,
        findings_first=True,
    ),
}


def view_of(result: Result) -> View:
    if result.command in SCENARIOS:
        view: View = find_scenario(result.command).view()
        return view
    return VIEWS.get(result.command, View())


def blocks(
    result: Result, details: bool = True, listed: Sequence[Finding] | None = None
) -> list[Block]:
    """`listed` are the findings to spell out, if not all. The answer goes by all of them."""
    shown = body(result, details)
    if details and result.checks:
        shown.insert(0, tables.checks(result))
    found = findings(result.findings if listed is None else listed)
    ordered = [*found, *shown] if view_of(result).findings_first else [*shown, *found]
    opening = [Heading(title(result)), *answer(result), *setting(result, details)]
    return opening + with_each_note_once(ordered)


def title(result: Result) -> str:
    labels = policy_labels(result)
    name = result.checkpoint.get("name")
    if len(labels) > 1:
        name = ", ".join(labels) if len(labels) <= MOST_NAMED else f"{len(labels)} policies"
    partial_note = " (partial result)" if result.status == "partial" else ""
    return f"rleval {result.command}" + (f": {name}" if name else "") + partial_note


def context(result: Result) -> str:
    """For the caption of a table that stands alone."""
    return " ".join([*_policies(result, details=False), _machine(result)]).removesuffix(".")


def answer(result: Result) -> list[Block]:
    view = view_of(result)
    parts = view.answer(result)
    lines = parts if view.in_paragraphs else [" ".join(parts)]
    if doubts := answers.doubts(result) if measuring_command(result) else []:
        first, *rest = [line for line in lines if line] or [""]
        lines = [" ".join([first, *doubts]).strip(), *rest]
    if result.status == "partial":
        lines.insert(0, f"PARTIAL RESULT: {result.error_cause}")
    return [Answer(line) for line in lines if line]


def body(result: Result, details: bool = True) -> list[Table]:
    view = view_of(result)
    make = view.tables if details else view.main_tables or view.tables
    return [table.without_empty_columns() for table in make(result) if table.rows]


def summary(result: Result) -> list[Block]:
    """Short enough for a pull request: the answer, the checks that matter most, and any doubts."""
    listed = sorted(result.checks, key=lambda check: WORST_FIRST.index(check.outcome))[:MOST_CHECKS]
    table = tables.checks(result.model_copy(update={"checks": listed}))
    if more := len(result.checks) - len(listed):
        table.notes.append(
            Remark(f"{more} more are in the JSON result, and none of them is worse.")
        )
    grave = [each for each in result.findings if code_of(each.code).doubt and not each.harmless]
    fixes = dict.fromkeys(check.fix for check in listed if check.fix)
    return [
        Heading(title(result)),
        *answer(result),
        table,
        *([Paragraph(" ".join(fixes))] if fixes else []),
        *findings(grave[:MOST_CHECKS]),
        *setting(result, details=False),
        Paragraph("--details shows every table."),
    ]


def with_each_note_once(blocks: Sequence[Block]) -> list[Block]:
    seen: set[Remark] = set()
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
    lines = []
    if details or len(runs) == 1:
        for run in runs:
            facts = checkpoint_of(run, result)
            name = facts.get("name") or run.label
            if len(runs) > 1 and run.label != name:
                name = f"{run.label} is {name}"
            words = [name, facts.get("algorithm")]
            if stack := facts.get("api_stack"):
                words.append(f"{stack} API stack")
            words.append(acting)
            if details and (digest := facts.get("sha256")):
                words.append(f"sha256 {digest[:12]}")
            lines.append(f"Policy: {', '.join(map(str, filter(None, words)))}.")
    inputs = []
    for run in runs:
        own = (
            f" ({commands.settings(plain(run.env_settings))})"
            if details and run.env_settings
            else ""
        )
        inputs.append(f"{run.env or _without_env(result)}{own}")
    return [*lines, f"Env: {'; '.join(dict.fromkeys(inputs))}."]


def _without_env(result: Result) -> str:
    inputs = next((run.agreement.inputs for run in result.runs if run.agreement), None)
    return f"none, {inputs} inputs" if inputs else "none"


def _machine(result: Result) -> str:
    machine = result.machine
    gpu = f", {machine['gpu']}" if machine.get("gpu") else ""
    cores = f", {machine['cores']} cores" if "cores" in machine else ""
    battery = ", on battery" if machine.get("on_battery") else ""
    return f"Machine: {machine.get('cpu')}{cores}{gpu}{battery}."


def _work(result: Result) -> list[str]:
    if not measuring_command(result):
        return []
    runs = measured(result)
    work = yardstick_of(result).work(runs)
    brackets = "Brackets are 95% intervals."
    intervals = [each for run in runs for each in run.intervals.values()]
    are_of_times = not yardstick_of(result).plays_late
    if are_of_times and any(each.too_wide for each in intervals):
        brackets += f" One that spans over a factor of {WIDEST_INTERVAL} reads ({TOO_WIDE})."
    elif are_of_times and not any(ends(each.value, each) for each in intervals):
        is_single = any(len(run.repeats) == 1 for run in runs)
        brackets = "One repeat is too few for an interval." if is_single else ""
    return [f"{work}, from seed {result.options.get('seed', 0)}. {brackets}".strip()]
