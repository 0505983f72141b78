"""What only reads files: inspect, compare, load and report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evaluator.analysis.comparison import compare_results
from evaluator.analysis.findings.apply import findings_for
from evaluator.analysis.return_drops import close_return_gate, return_gate_failure
from evaluator.analysis.verdicts import close_gate
from evaluator.api.keywords import takes_options
from evaluator.api.measuring import as_findings, as_one
from evaluator.api.policies import labels_for, name_of
from evaluator.api.regrouping import regrouped
from evaluator.api.studying.reopening import reopen
from evaluator.messages.errors import BadInput
from evaluator.options.declarations import FORMATS
from evaluator.options.reading import read_options
from evaluator.options.types import PathLike
from evaluator.report import render as formats
from evaluator.result import store
from evaluator.result.model import Result
from evaluator.sources.job import Subject
from evaluator.sources.saved import kind_of


def inspect(checkpoint: PathLike) -> Result:
    """What is in a checkpoint, a bundle or an ONNX file. Imports neither Ray nor torch."""
    kind = kind_of(checkpoint, Subject.NETWORK)
    facts, details, notes = kind.inspect(Path(checkpoint).expanduser())
    facts["name"] = name_of(checkpoint)
    return Result(command="inspect", checkpoint=facts, details=details, findings=as_findings(notes))


@takes_options
def compare(base: Result | PathLike, new: Result | PathLike, **options: Any) -> Result:
    """Ratios of new over base time. Raises RunFailed, with the result, if a gate fails."""
    given = read_options("compare", options)
    before, after = (side if isinstance(side, Result) else store.load(side) for side in (base, new))
    result, unjudged = compare_results(before, after, given)
    sides = {"base": base, "new": new}
    if files := {k: Path(file) for k, file in sides.items() if not isinstance(file, Result)}:
        names = labels_for(list(files.values()))  # a whole path would give away the user's name
        result.details["files"] = dict(zip(files, names, strict=True))
    result.findings = findings_for(result)
    gate = close_gate(result, given, unjudged)
    close_return_gate(result, given, unjudged)
    if failure := as_one([gate.failure() if gate else None, return_gate_failure(result)]):
        raise failure.carrying(result)
    return result


def load(path: PathLike, *, group_by: str | Sequence[str] | None = None) -> Result:
    """Open a saved result, or a study's folder. `group_by` groups its policies anew."""
    return regrouped(reopen(Path(path)) if Path(path).is_dir() else store.load(path), group_by)


def render(
    results: Result | Sequence[Result],
    format: str = "table",
    *,
    figures: PathLike | None = None,
    details: bool = False,
    group_by: str | Sequence[str] | None = None,
) -> str:
    """The results as table, json, csv, markdown, latex or html. Also saves plots in `figures`."""
    listed = [results] if isinstance(results, Result) else list(results)
    listed = [regrouped(result, group_by) for result in listed]
    format = format.lower()
    if format not in FORMATS:
        raise BadInput(f"--format takes {', '.join(FORMATS)}, not {format!r}.")
    if figures is not None:
        from evaluator.report.plots.figures import save_figures

        try:
            save_figures(listed, Path(figures))
        except OSError as error:
            raise BadInput(
                f"Cannot write to {figures}: {error.strerror}.", "Give another folder."
            ) from error
    return formats.render(listed, format, details)
