"""The end of a study: its overview, its gates, its reports and its exit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluator.analysis.findings.registry import qualifies_figures, ranked
from evaluator.analysis.findings.timings import BUSY_PERCENT
from evaluator.analysis.gate import Gate
from evaluator.analysis.groups import unbeaten
from evaluator.analysis.return_drops import return_gate_failure
from evaluator.api.measuring import as_one
from evaluator.api.studying import folder as files
from evaluator.api.studying.cells import Cell, by_command
from evaluator.api.studying.joining import joined, part_of
from evaluator.messages.errors import RunFailed
from evaluator.options.declarations import Options
from evaluator.result.model import Finding, Result, StudyParts
from evaluator.result.names import measured, yardstick_of


def conclude(folder: Path, index: Result, cells: Sequence[Cell], options: Options) -> Result:
    """Completes study.json, and writes what people read."""
    index.status = "complete"
    gate = gather(index, cells, options, reopened=False)
    index.details["has_report"] = True
    files.write_reports(folder, index)
    index.save(folder / files.INDEX)
    if index.error:
        raise RunFailed(index.error).carrying(index)
    if failure := as_one([gate.failure() if gate else None, return_gate_failure(index)]):
        raise failure.carrying(index)
    return index


def gather(index: Result, cells: Sequence[Cell], options: Options, reopened: bool) -> Gate | None:
    """Fill the study's own result from its cells. Returns the gate of --fail-if-slower."""
    commands: list[Result] = []
    parts: dict[Cell, Result] = {}
    gate = None if options.fail_if_slower is None else Gate(options.fail_if_slower)
    for group in by_command(cells):
        whole, own_gate = joined(group, options, [run for each in commands for run in each.runs])
        commands.append(whole)
        parts |= {cell: _as_reported(cell, whole) for cell in group}
        if gate and own_gate:
            gate.include(own_gate, whole.command)
        if record := whole.details.get("return_gate"):  # the later commands have the same returns
            index.details["return_gate"] = record
            options = options.without("fail_if_return_drops")
    if gate:
        index.details["gate"] = gate.as_json()
    if failed := sum(not cell.is_finished for cell in cells):
        index.status = "partial"
        index.error = (
            f"{failed} of {len(cells)} measurements failed. Run the same command to retry them."
        )
    summarize(index, commands)
    index.attach(StudyParts(commands, [parts[cell] for cell in cells], reopened))
    return gate


def _as_reported(cell: Cell, whole: Result) -> Result:
    """With today's labels, and only the ratios that still hold."""
    assert cell.result
    if not any(run.label in cell.labels for run in whole.runs):
        return cell.result
    own = {"status": cell.result.status, "error": cell.result.error}
    return part_of(whole, cell).model_copy(update=own)


def summarize(index: Result, commands: Sequence[Result]) -> None:
    """The overview is of the first command that has runs. The conclusion is of all."""
    timed = [result for result in commands if measured(result)]
    if not timed:
        return
    headline = timed[0]
    bulk: dict[str, Any] = {"episodes": [], "series": [], "distributions": {}}
    index.runs = [run.model_copy(update=bulk) for run in headline.runs]
    index.checkpoints = headline.checkpoints
    index.comparisons = headline.comparisons
    index.groups = headline.groups
    index.machine = headline.machine
    index.details["measured"] = headline.command
    index.details["unbeaten"] = unbeaten(headline)
    index.details["conclusion"] = [
        sentence for result in timed for sentence in yardstick_of(result).in_conclusion(result)
    ]
    own = [finding for finding in index.findings if not qualifies_figures(finding)]
    index.findings = ranked([*_qualifications(timed), *own])


def _qualifications(commands: Sequence[Result]) -> list[Finding]:
    """Those of the first command, and each kind that only a later one has."""
    found = list(filter(qualifies_figures, commands[0].findings))
    for result in commands[1:]:
        known = set(map(_kind, found))
        found += [
            finding.model_copy(update={"message": f"In {result.command}: {finding.message}"})
            for finding in result.findings
            if qualifies_figures(finding) and _kind(finding) not in known
        ]
    return found


def _kind(finding: Finding) -> tuple[str, bool]:
    """Busy CPUs are other news than uneven repeats, though the two share a code."""
    return finding.code, finding.evidence.get("busy_percent", 0) > BUSY_PERCENT
