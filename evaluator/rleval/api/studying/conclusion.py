"""The end of a study: its overview, its gates, its reports and its exit."""

from collections.abc import Sequence
from typing import Any

from rleval.analysis.checks.outcome import record_gates
from rleval.analysis.findings.registry import qualifies_figures, ranked
from rleval.analysis.findings.timings import BUSY_PERCENT
from rleval.analysis.ranking import beaten_and_not, returns_differ
from rleval.api.concluding import concluded
from rleval.api.studying.cells import Cell, by_command
from rleval.api.studying.folder import Folder
from rleval.api.studying.joining import joined, part_of
from rleval.messages.errors import RunFailed
from rleval.options.declarations import JUDGED_BY, Options
from rleval.result.checks import Check
from rleval.result.model import Finding, Result, StudyParts
from rleval.result.names import measured, yardstick_of
from rleval.result.yardstick import Yardstick


def conclude(folder: Folder, index: Result, cells: Sequence[Cell], options: Options) -> Result:
    """Completes study.json, and writes what people read."""
    index.status = "complete"
    gather(index, cells, options, reopened=False)
    folder.finish(index)
    return concluded(index, options, RunFailed(index.error) if index.error else None)


def gather(index: Result, cells: Sequence[Cell], options: Options, reopened: bool) -> None:
    """Fill the study's own result from its cells."""
    commands: list[Result] = []
    parts: dict[Cell, Result] = {}
    for place, group in enumerate(by_command(cells)):
        earlier = [run for each in commands for run in each.runs]
        own = options_for_command(options, place, group[0].scenario)
        commands.append(joined(group, own, earlier))
        parts |= {cell: _as_reported(cell, commands[-1]) for cell in group}
    if failed := sum(not cell.is_finished for cell in cells):
        index.status = "partial"
        index.error = (
            f"{failed} of {len(cells)} measurements failed. Run the same command to retry them."
        )
    summarize(index, commands, options)
    index.attach(StudyParts(commands, [parts[cell] for cell in cells], reopened))


def options_for_command(options: Options, place: int, yardstick: Yardstick) -> Options:
    """All commands have the same returns, and the first has the whole action."""
    if place == 0:
        return options
    later = options.without("fail_if_return_drops")
    if yardstick.plays_late:
        later = later.without("fail_if_slower")
    return later if yardstick.needs_budget else later.without("budget")


def _as_reported(cell: Cell, whole: Result) -> Result:
    """With today's labels, and only the ratios that still hold."""
    assert cell.result
    if not any(run.label in cell.labels for run in whole.runs):
        return cell.result
    own = {"status": cell.result.status, "error": cell.result.error}
    return part_of(whole, cell).model_copy(update=own)


def summarize(index: Result, commands: Sequence[Result], options: Options) -> None:
    """The overview is of the first command that has runs. The checks and conclusion are of all."""
    index.options |= {name: options.given[name] for name in JUDGED_BY if name in options.given}
    index.checks = [named_check(check, each.command) for each in commands for check in each.checks]
    record_gates(index)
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
    index.details["beaten"], index.details["unbeaten"] = beaten_and_not(headline)
    index.details["returns_differ"] = returns_differ(headline)
    index.details["conclusion"] = [
        sentence for result in timed for sentence in yardstick_of(result).in_conclusion(result)
    ]
    own = [finding for finding in index.findings if not qualifies_figures(finding)]
    index.findings = ranked([*_qualifications(timed), *own])


def named_check(check: Check, command: str) -> Check:
    if check.kind not in ("slowdown", "budget"):
        return check
    own = {"subject": f"{check.subject} in {command}", "reason": f"in {command}, {check.reason}"}
    return check.model_copy(update=own)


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
