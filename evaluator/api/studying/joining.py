"""From one command's result to its cells' results, and from cells of any age back to one result."""

import re
from collections.abc import Iterator, Sequence

from evaluator.analysis.findings import findings_for
from evaluator.analysis.policies import compare_policies
from evaluator.analysis.rules import RULES
from evaluator.analysis.verdicts import close_gate, least_effect
from evaluator.api.studying.cells import Cell
from evaluator.options import Options
from evaluator.result.model import Finding, Result
from evaluator.result.names import measured, run_names


def part_of(whole: Result, cell: Cell) -> Result:
    """The cell's runs, with their ratios to the first checkpoint and their own findings."""
    places = [i for i, run in enumerate(whole.runs) if run.label in cell.labels]
    facts = [
        each | {"name": cell.entry.name}
        for each in whole.checkpoints
        if each["label"] in cell.labels
    ]
    comparisons = [
        each.model_copy(update={"base_run": None, "new_run": places.index(each.new_run)})
        for each in whole.comparisons
        if each.new_run in places
    ]
    own = {"runs": [whole.runs[i] for i in places], "comparisons": comparisons, "details": {}}
    part = whole.model_copy(update=own | {"checkpoint": facts[0], "checkpoints": facts})
    part.findings = [*findings_for(part), *_notes_about(whole, cell)]
    return part


def _notes(result: Result) -> list[Finding]:
    """The findings that no rule can make again from the runs."""
    by_rules = {rule.code for rule in RULES}
    return [finding for finding in result.findings if finding.code not in by_rules]


def _notes_about(whole: Result, cell: Cell) -> Iterator[Finding]:
    """A note that is not about all policies starts with the labels of those that it is about."""
    label = "|".join(re.escape(facts["label"]) for facts in whole.checkpoints)
    for note in _notes(whole):
        about = re.match(rf"((?:{label})(?:, (?:{label}))*): ", note.message)
        if not about:
            yield note
        elif any(f", {own}, " in f", {about[1]}, " for own in cell.labels):
            yield note.model_copy(update={"message": note.message[about.end() :]})


def joined(cells: Sequence[Cell], options: Options) -> tuple[Result, str | None]:
    """One command's cells as one result, and the gate's message if it did not hold."""
    results = {cell: cell.result for cell in cells if cell.result}
    usable = {cell: _relabelled(each, cell) for cell, each in results.items() if measured(each)}
    whole = Result(command=cells[0].scenario.name)
    if failed := {cell: each for cell, each in results.items() if not cell.is_finished}:
        causes = {cell: (each.error or "").partition("\n")[0] for cell, each in failed.items()}
        whole.status = "partial"
        whole.error = " ".join(f"{cell.entry.label}: {cause}" for cell, cause in causes.items())
    if not usable:
        return whole, None
    first = next((cell for cell in usable if cell.is_finished), next(iter(usable)))
    whole.checkpoint, whole.machine = usable[first].checkpoint, _machine(list(usable.values()))
    whole.options = usable[first].options | {"min_effect": least_effect(options)}
    if options.fail_if_slower is not None:
        whole.options["fail_if_slower"] = options.fail_if_slower
    whole.checkpoints = [facts for each in usable.values() for facts in each.checkpoints]
    whole.runs = [run for each in usable.values() for run in each.runs]
    unpaired = _place_comparisons(whole, usable, first)
    whole.findings = [*findings_for(whole), *_merged_notes(usable)]
    unjudged = [f"{cell.entry.label} failed" for cell in failed]
    if unpaired:
        whole.findings.append(_no_ratio(unpaired, first))
        unjudged += [f"{cell.entry.label} has no ratio" for cell in unpaired]
    if options.fail_if_slower is not None:
        unjudged += compare_policies(whole, options)[1]
    return whole, close_gate(whole, options, unjudged)


def _relabelled(result: Result, cell: Cell) -> Result:
    """Labels can change when a study resumes, and the first release saved none."""
    own = result.model_copy(deep=True)
    saved = own.checkpoints or [own.checkpoint]
    labels = {facts.get("label", ""): new for facts, new in zip(saved, cell.labels, strict=True)}
    own.checkpoints = [
        facts | {"name": cell.entry.name, "label": label}
        for facts, label in zip(saved, cell.labels, strict=True)
    ]
    own.checkpoint = own.checkpoints[0]
    for run in own.runs:
        run.label = labels.get(run.label, cell.labels[0])
    return own


def _machine(results: Sequence[Result]) -> dict[str, object]:
    """A study that moved to another machine names both."""
    machines = [result.machine for result in results]
    cpus = dict.fromkeys(str(machine.get("cpu")) for machine in machines)
    return machines[0] | {"cpu": " and ".join(cpus)}


def _place_comparisons(whole: Result, usable: dict[Cell, Result], first: Cell) -> list[Cell]:
    """A ratio holds only if its cell took turns with this first checkpoint. Returns the others."""
    names, start, unpaired = run_names(whole.runs), 0, []
    bases = [i for i, run in enumerate(whole.runs) if run.label == first.labels[0]]
    for cell, result in usable.items():
        is_paired = result.details.get("baseline") == first.fingerprint
        if not is_paired and cell is not first:
            unpaired.append(cell)
        for each in result.comparisons if is_paired else ():
            new = start + (each.new_run or 0)
            base = next((i for i in bases if whole.runs[i].matches(whole.runs[new])), new)
            if base != new:
                places = {"base_run": base, "new_run": new, "base": names[base], "new": names[new]}
                whole.comparisons.append(each.model_copy(update=places))
        start += len(result.runs)
    return unpaired


def _no_ratio(unpaired: Sequence[Cell], first: Cell) -> Finding:
    labels = ", ".join(cell.entry.label for cell in unpaired)
    files = ", ".join(f"results/{cell.file.name}" for cell in unpaired)
    return Finding(
        code="no-ratio",
        message=f"{labels} did not take turns with {first.entry.label} as it is now, so there is "
        f"no ratio. To get one, delete {files} and run the study again.",
    )


def _merged_notes(usable: dict[Cell, Result]) -> Iterator[Finding]:
    """Each note once, naming its checkpoints unless it is about all of them."""
    about: dict[tuple[str, str], dict[str, None]] = {}
    for cell, result in usable.items():
        for note in _notes(result):
            about.setdefault((note.code, note.message), {})[cell.entry.label] = None
    for (code, message), labels in about.items():
        prefix = f"{', '.join(labels)}: " if len(labels) < len(usable) else ""
        yield Finding(code=code, message=prefix + message)
