"""The end of a study: its overview, its gate, its reports and its exit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluator.analysis.gate import Gate
from evaluator.api.studying import folder as files
from evaluator.api.studying.cells import Cell, by_command
from evaluator.api.studying.joining import joined, part_of
from evaluator.messages.errors import RunFailed
from evaluator.options.declarations import Options
from evaluator.result.model import Result
from evaluator.result.names import measured

#: The findings that a reader of the overview's ratios should see.
ABOUT_RATIOS = ("no-ratio", "policies-differ")


def conclude(folder: Path, index: Result, cells: Sequence[Cell], options: Options) -> Result:
    """Completes study.json, and writes what people read."""
    commands: list[Result] = []
    parts: dict[Cell, Result] = {}
    gate = None if options.fail_if_slower is None else Gate(options.fail_if_slower)
    for group in by_command(cells):
        whole, own_gate = joined(group, options)
        commands.append(whole)
        parts |= {cell: _as_reported(cell, whole) for cell in group}
        if gate and own_gate:
            gate.include(own_gate, whole.command)
    if gate:
        index.details["gate"] = gate.as_json()
    failed = sum(not cell.is_finished for cell in cells)
    index.status = "partial" if failed else "complete"
    if failed:
        index.error = (
            f"{failed} of {len(cells)} measurements failed. Run the same command to retry them."
        )
    _summarize(index, commands)
    index.details["has_report"] = True
    files.write_reports(folder, index, commands, [parts[cell] for cell in cells])
    index.save(folder / files.INDEX)
    if failed:
        raise RunFailed(index.error or "").carrying(index)
    if gate and (failure := gate.failure()):
        raise failure.carrying(index)
    return index


def _as_reported(cell: Cell, whole: Result) -> Result:
    """With today's labels, and only the ratios that still hold."""
    assert cell.result
    if not any(run.label in cell.labels for run in whole.runs):
        return cell.result
    own = {"status": cell.result.status, "error": cell.result.error}
    return part_of(whole, cell).model_copy(update=own)


def _summarize(index: Result, commands: Sequence[Result]) -> None:
    """The overview is of the first command that has runs."""
    if headline := next((result for result in commands if measured(result)), None):
        bulk: dict[str, Any] = {"episodes": [], "series": [], "distributions": {}}
        index.runs = [run.model_copy(update=bulk) for run in headline.runs]
        index.checkpoints = headline.checkpoints
        index.comparisons = headline.comparisons
        index.machine = headline.machine
        index.details["measured"] = headline.command
        index.findings += [each for each in headline.findings if each.code in ABOUT_RATIOS]
