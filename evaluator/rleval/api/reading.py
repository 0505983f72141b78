"""What only reads files: inspect, compare, load and report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rleval.analysis.checks.outcome import failure_of
from rleval.analysis.comparison import compare_results
from rleval.analysis.judging import judge
from rleval.analysis.pairing import Gap
from rleval.api.concluding import concluded, save_junit
from rleval.api.keywords import takes_options
from rleval.api.measuring import as_findings
from rleval.api.outputs import check_outputs
from rleval.api.policies import expanded, in_group, labels_for, name_of, pooling_notes
from rleval.api.rejudging import add_checks, judged_again
from rleval.api.studying.cells import entries
from rleval.api.studying.comparing import compare_studies
from rleval.api.studying.folder import INDEX, RESULTS
from rleval.api.studying.reopening import reopen
from rleval.checkpoint.plain import plain
from rleval.messages.errors import BadInput, RunFailed
from rleval.options.declarations import DECLARATIONS, FORMATS, Options
from rleval.options.reading import read_options
from rleval.options.scenario_table import SCENARIOS
from rleval.options.types import PathLike
from rleval.report import render as formats
from rleval.result import store
from rleval.result.fields import PolicyFacts
from rleval.result.model import Result
from rleval.result.names import yardstick_of
from rleval.sources.job import Subject
from rleval.sources.saved import kind_of
from rleval.system.own_files import WrittenFiles


def inspect(checkpoint: PathLike) -> Result:
    """What is in a checkpoint, experiment, bundle or ONNX file. Imports neither Ray nor torch."""
    if len(trials := expanded([checkpoint])) > 1:
        return _experiment(name_of(checkpoint), trials)
    kind = kind_of(checkpoint, Subject.NETWORK)
    facts, details, notes = kind.inspect(Path(checkpoint).expanduser())
    facts["name"] = name_of(checkpoint)
    return Result(command="inspect", checkpoint=facts, details=details, findings=as_findings(notes))


def _experiment(name: str, trials: Sequence[Path]) -> Result:
    """Its trials as a study would name and group them."""
    every = entries(trials, Options({}, {}))
    result = Result(command="inspect", checkpoint={"name": name})
    for entry in every:
        try:
            facts = inspect(entry.path).checkpoint
        except BadInput as error:
            facts = PolicyFacts(name=entry.name, refused=plain(error.on_one_line()))
        facts["label"] = entry.label
        result.checkpoints.append(in_group(facts, entry.settings, entry.group))
    result.findings = as_findings(pooling_notes([entry.not_pooled for entry in every]))
    return result


@takes_options
def compare(base: Result | PathLike, new: Result | PathLike, **options: Any) -> Result:
    """Ratios of new over base time. Raises RunFailed, with the result, unless all checks pass."""
    given = read_options("compare", options)
    sides = {"base": base, "new": new}
    files = {name: Path(side) for name, side in sides.items() if not isinstance(side, Result)}
    check_outputs(given, [*files.values(), *(f for p in files.values() for f in files_of_study(p))])
    results = {k: v if isinstance(v, Result) else _opened(v, whole=True) for k, v in sides.items()}
    # A whole path would give away the user's name.
    names = dict(zip(files, labels_for(list(files.values())), strict=True)) if files else {}
    for side, each in results.items():
        if failure := _without_measurement(each, names.get(side, f"The {side} result")):
            result = Result(command="compare", status="partial", error=str(failure))
            judge(result, given, unfinished=[Gap(side, f"the {side} result holds no times", "")])
            result.checks += [check for check in each.checks if check.kind == "agreement"]
            return concluded(result, given, failure)
    if any(each.study_parts for each in results.values()):
        result = compare_studies(results["base"], results["new"], given)
    else:
        if given.budget:
            yardstick_of(results["new"]).check_budget(results["new"], given.budget)
        result = compare_results(results["base"], results["new"], given)
    if names:
        result.details["files"] = names
    return concluded(result, given)


def _without_measurement(result: Result, name: str) -> RunFailed | None:
    """Such as a self-test that stopped at a wrong action. Its own error is the one to give."""
    if result.status == "complete" or result.runs or result.command not in SCENARIOS:
        return None
    fix = (result.error or "").partition("\n")[2]
    return RunFailed(f"{name} holds no times: {result.error_cause}", fix)


def load(
    path: PathLike,
    *,
    group_by: str | Sequence[str] | None = None,
    budget: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
) -> Result:
    """Open a saved result, or a study's folder.

    `group_by` groups its policies anew, `budget` judges its runs, and `accept` vouches for doubts.
    The outcomes are in the result's `checks`.
    """
    result = _opened(path, whole=bool(group_by or budget or accept))
    add_checks(result)
    return _as_asked(result, group_by, budget, accept)


def _opened(path: PathLike, whole: bool) -> Result:
    """With `whole`, a study.json stands for its folder, which has the whole runs."""
    file = Path(path).expanduser()
    if whole and file.name == INDEX and (file.parent / RESULTS).is_dir():
        file = file.parent
    return reopen(file) if file.is_dir() else store.load(file)


def _as_asked(result: Result, group_by: Any, budget: Any, accept: Any) -> Result:
    keys = DECLARATIONS["group_by"].type.parse("--group-by", group_by) if group_by else []
    asked = read_options("report", {"budget": budget, "accept": accept or None})
    return judged_again(result, keys, asked.given)


def report(paths: Sequence[PathLike], group_by: str | None, **options: Any) -> list[Result]:
    """What `rleval report` shows. Raises RunFailed, with those, unless all their checks passed."""
    given = read_options("report", options)
    check_outputs(given, [file for path in paths for file in (path, *files_of_study(Path(path)))])
    results = [
        load(path, group_by=group_by, budget=given.budget, accept=given.accept) for path in paths
    ]
    save_junit(results, given)
    for path, result in zip(paths, results, strict=True):
        if failure := _without_measurement(result, str(path)) or failure_of(result):
            raise failure.carrying(results[0] if len(results) == 1 else results)
    return results


def files_of_study(folder: Path) -> list[Path]:
    return [*folder.glob(f"{RESULTS}/*.json"), *folder.glob(INDEX)]


def render(
    results: Result | Sequence[Result],
    format: str = "table",
    *,
    figures: PathLike | None = None,
    details: bool = False,
    group_by: str | Sequence[str] | None = None,
    budget: str | Sequence[str] | None = None,
    accept: str | Sequence[str] | None = None,
    junit: PathLike | None = None,
) -> str:
    """The results as table, json, csv, markdown, latex or html.

    Also saves their plots in `figures`, and their checks in `junit`. The others are as in `load`.
    """
    listed = [results] if isinstance(results, Result) else list(results)
    listed = [_as_asked(result, group_by, budget, accept) for result in listed]
    if junit is not None:
        check_outputs(given := read_options("report", {"junit": junit}), [])
        save_junit(listed, given)
    format = format.lower()
    if format not in FORMATS:
        raise BadInput(f"--format takes {', '.join(FORMATS)}, not {format!r}.")
    if figures is not None:
        from rleval.report.plots.figures import figure_files

        try:
            WrittenFiles(Path(figures).expanduser()).write(figure_files(listed))
        except OSError as error:
            raise BadInput(
                f"Cannot write to {figures}: {error.strerror}.", "Give another folder."
            ) from error
    return formats.render(listed, format, details)
