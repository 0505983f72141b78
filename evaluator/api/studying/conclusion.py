"""The end of a study: its overview, its gate, its reports and its exit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluator.api.studying import folder as files
from evaluator.api.studying.cells import Cell, by_command
from evaluator.api.studying.joining import joined, part_of
from evaluator.errors import RunFailed
from evaluator.options import Options
from evaluator.result.model import Result
from evaluator.result.names import measured

#: The findings that bear on the overview's ratios.
ABOUT_RATIOS = ("no-ratio", "policies-differ")


def conclude(folder: Path, index: Result, cells: Sequence[Cell], options: Options) -> Result:
    """Completes study.json, and writes what people read."""
    commands, gates = [], []
    parts: dict[Cell, Result] = {}
    for group in by_command(cells):
        whole, message = joined(group, options)
        commands.append(whole)
        parts |= {cell: _as_reported(cell, whole) for cell in group}
        if message:
            gates.append(f"In {whole.command}, {message}")
    failed = sum(not cell.is_finished for cell in cells)
    index.status = "partial" if failed else "complete"
    if failed:
        index.error = f"{failed} of {len(cells)} cells failed. Run the same command to retry them."
    _summarize(index, commands)
    index.save(folder / files.INDEX)
    files.write_reports(folder, index, commands, [parts[cell] for cell in cells])
    if index.error or gates:
        raise RunFailed(index.error or gates[0]).carrying(index)
    return index


def _as_reported(cell: Cell, whole: Result) -> Result:
    """With today's labels, and only the ratios that still hold."""
    assert cell.result
    if not any(run.label in cell.labels for run in whole.runs):
        return cell.result
    own = {"status": cell.result.status, "error": cell.result.error}
    return part_of(whole, cell).model_copy(update=own)


def _summarize(index: Result, commands: Sequence[Result]) -> None:
    """The overview is of the first command that has runs. The gate is over all of them."""
    if headline := next((result for result in commands if measured(result)), None):
        bulk: dict[str, Any] = {"episodes": [], "series": [], "distributions": {}}
        index.runs = [run.model_copy(update=bulk) for run in headline.runs]
        index.checkpoints, index.comparisons = headline.checkpoints, headline.comparisons
        index.machine, index.details["measured"] = headline.machine, headline.command
        index.findings = [each for each in headline.findings if each.code in ABOUT_RATIOS]
    gates = {r.command: r.details["gate"] for r in commands if "gate" in r.details}
    if "fail_if_slower" in index.options:
        slower = [
            f"{c.new} in {r.command}" for r in commands for c in r.comparisons if c.gate == "failed"
        ]
        unjudged = [f"in {name}, {why}" for name, gate in gates.items() for why in gate["reasons"]]
        unjudged += [f"{r.command} measured nothing" for r in commands if r.command not in gates]
        outcome = "failed" if slower else "cannot judge" if unjudged else "passed"
        index.details["gate"] = {"outcome": outcome, "reasons": unjudged, "slower": slower}
