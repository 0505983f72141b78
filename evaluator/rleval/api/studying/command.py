"""`rleval study`: every measurement for several checkpoints, in a folder that can resume."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rleval.api import planning
from rleval.api.keywords import takes_options
from rleval.api.measuring import as_findings, listed, measure, require_baseline
from rleval.api.outputs import check_outputs
from rleval.api.policies import expanded, pooling_notes
from rleval.api.studying import folder as files
from rleval.api.studying.cells import Cell, by_command, entries, open_cell
from rleval.api.studying.conclusion import conclude
from rleval.api.studying.joining import part_of
from rleval.api.studying.progress import StudyProgress
from rleval.checkpoint.plain import plain
from rleval.messages.errors import BadInput, Interrupted, NoGpu, RlevalError, SetupFault
from rleval.messages.secrets import without_secrets
from rleval.options.declarations import FEWEST_CHECKED_EPISODES, GATES, Options
from rleval.options.reading import read_options
from rleval.options.scenario_table import SCENARIOS, find_scenario
from rleval.options.types import PathLike
from rleval.result.model import Result
from rleval.result.saving import check_replaceable
from rleval.scenarios.scenario import Scenario
from rleval.sources.job import Subject
from rleval.system.own_files import check_ending

#: So many checkpoints take turns at once. That bounds the memory, and what Ctrl-C loses.
MOST_AT_ONCE = 12
#: Unasked, each policy plays so many episodes for its return, if they do not take too long.
STUDY_EPISODES = 30


@takes_options
def study(checkpoints: PathLike | Sequence[PathLike], out: PathLike, **options: Any) -> Result:
    """Measure every cell that `out` lacks, and write its tables, figures and report.

    Raises RunFailed, with the result, after the last cell if a cell or a gate failed.
    """
    given = read_options("study", options)
    folder = Path(out).expanduser()
    scenarios = _possible(given)
    chosen = _chosen(scenarios, given)
    scenarios = _shared_out(scenarios, chosen[0])
    named = listed(checkpoints)
    paths = expanded(named)
    if not paths:
        raise BadInput("No checkpoint is given.", "Name one.")
    require_baseline(given, len(paths))
    files.refuse_inside_checkpoints(folder, paths)
    check_ending(folder, "--out", "")
    every = entries(paths, given)
    with files.held(folder):
        check_outputs(given, paths)
        opened, index = files.open_folder(folder, named, given)
        index.findings += as_findings(pooling_notes([entry.not_pooled for entry in every]))
        cells = [
            open_cell(entry, scenario, own_options, folder / files.RESULTS, index)
            for entry in every
            for scenario, own_options in scenarios.items()
        ]
        # What an earlier --only has finished stays in the report.
        cells = [cell for cell in cells if cell.scenario in chosen or cell.is_finished]
        _check_cells(cells, scenarios)
        files.refuse_other_machine(folder, cells)
        opened.begin(index)
        try:
            try:
                _fill(cells, scenarios, given.progress)
            finally:
                index.details["cells"] = [cell.summary() for cell in cells if cell.result]
            return conclude(opened, index, cells, given)
        except (KeyboardInterrupt, SetupFault) as error:
            is_ctrl_c = isinstance(error, KeyboardInterrupt)
            stop = Interrupted("Interrupted. Run the same command again to resume.")
            index.status, index.error = "partial", plain(str(stop if is_ctrl_c else error))
            index.details["has_report"] = False
            opened.keep_unfinished(index)
            if not is_ctrl_c:
                raise
            stop.result = index
            raise stop from error


def _check_cells(cells: Sequence[Cell], options: Mapping[Scenario, Options]) -> None:
    """Refuse now what would otherwise fail after other cells had been measured."""
    if all(cell.unreadable for cell in cells) and (error := cells[0].unreadable):
        raise error
    for cell in cells:
        if not cell.is_finished:
            check_replaceable(cell.file)
        if cell.result is None:
            own = options[cell.scenario]
            planning.refuse_open_cluster(planning.combinations(cell.scenario, own), own)


def _possible(options: Options) -> dict[Scenario, Options]:
    """Each scenario that can run with the study's options, with those that it takes."""
    possible = {}
    for name in SCENARIOS:
        scenario: Scenario = find_scenario(name)
        if own_options := scenario.in_a_study(options):
            possible[scenario] = own_options
    return possible


def _chosen(possible: Mapping[Scenario, Options], options: Options) -> list[Scenario]:
    if impossible := set(options.only or ()) - {scenario.name for scenario in possible}:
        lack, fix = find_scenario(min(impossible)).needs_in_a_study
        raise BadInput(f"--only {min(impossible)} needs {lack}.", fix)
    usual = [each.name for each in possible if each.is_usual_in_a_study(options)]
    chosen = [each for each in possible if each.name in (options.only or usual)]
    for scenario in chosen:  # a bad flag is refused before anything is written
        planning.combinations(scenario, possible[scenario])
    return chosen


def _shared_out(scenarios: Mapping[Scenario, Options], first: Scenario) -> dict[Scenario, Options]:
    """Only the first command plays the episodes for the return, and times a budget's action."""
    own = {scenario: each.without("group_by", "junit") for scenario, each in scenarios.items()}
    for_return = "return_episodes", "fail_if_return_drops"
    own = {key: each if key == first else each.without(*for_return) for key, each in own.items()}
    own = {
        k: each if k == first or k.needs_budget else each.without("budget")
        for k, each in own.items()
    }
    plays_env = first.subject is Subject.ALL_POLICIES and not own[first].without_env
    if plays_env and not own[first].episodes:
        own[first] = dataclasses.replace(own[first], usual_episodes=STUDY_EPISODES)
    return own


def _fill(cells: Sequence[Cell], options: Mapping[Scenario, Options], shows_progress: bool) -> None:
    """Gives every cell a result, if only a failure."""
    progress = StudyProgress(shows_progress, sum(cell.result is None for cell in cells))
    if finished := sum(cell.is_finished for cell in cells):
        progress.say(f"{finished} of {len(cells)} measurements were taken already.")
    for cell in cells:
        if cell.result and not cell.is_finished:
            _keep(cell, cell.result, progress)
    for group in by_command(cells):
        _fill_command(group, options[group[0].scenario], progress)


def _fill_command(cells: Sequence[Cell], options: Options, progress: StudyProgress) -> None:
    """The first checkpoint that works takes turns with the others, even if its cell is finished."""
    usable = [cell for cell in cells if cell.is_finished or not cell.result]
    at_once = MOST_AT_ONCE
    while missing := [cell for cell in usable if cell.result is None]:
        first = usable[0]
        fewest = 2 if first.result else 1  # a group must have a cell that is still missing
        group = list(dict.fromkeys([first, *missing]))[: max(at_once, fewest)]
        new = [cell for cell in group if cell in missing]
        progress.begin(first.scenario.name, [cell.entry.label for cell in group], len(new))
        result, error = _measure(group, options, progress)
        if isinstance(error, SetupFault) and _meets_all(cells):
            raise error.changed(policy=None)
        if error:
            blamed = _blamed(error, group) or (new[0] if len(new) == 1 else None)
            if blamed is None:
                at_once = 1  # one at a time shows whose fault it is
                continue
            usable.remove(blamed)
            new = [blamed] if blamed in new else []
        for cell in new:
            part = part_of(result, cell) if result else cell.failure(str(error))
            if error:
                part.error = _text_for(cell, error)
            part.details["baseline"] = first.fingerprint
            _keep(cell, part, progress)
        progress.finish(len(new))


def _meets_all(cells: Sequence[Cell]) -> bool:
    """Checkpoints that name the same env and code all lack what one of them lacks."""
    needs = {cell.needs for cell in cells if not cell.unreadable}
    return len(needs) == 1 and not any(cell.is_finished for cell in cells)


def _keep(cell: Cell, result: Result, progress: StudyProgress) -> None:
    cell.keep(result)
    if result.error:
        progress.say(f"{cell.scenario.name} of {cell.entry.label} failed: {result.error_cause}")


def _measure(
    group: Sequence[Cell], options: Options, progress: StudyProgress
) -> tuple[Result | None, RlevalError | None]:
    """What was measured, and the error that cut it short."""
    scenario = group[0].scenario
    paths = [cell.entry.path for cell in group]
    labels = [label for cell in group for label in cell.labels]
    own = dataclasses.replace(options, label=labels)
    if len(group) == 1:  # its gates are judged at the end, when the other cells are there too
        own = dataclasses.replace(options.without(*GATES), label=labels)
        if options.fail_if_return_drops is not None:
            episodes = options.return_episodes or FEWEST_CHECKED_EPISODES
            own = dataclasses.replace(own, return_episodes=episodes)
    own = dataclasses.replace(own, usual_episodes=options.usual_episodes)
    try:
        return measure(scenario, paths, own, progress), None
    except NoGpu as error:
        precisions = [p for p in options.precision if p not in ("fp16", "tf32")]
        if "cpu" not in options.device or not precisions or options.device == ["cpu"]:
            return None, error
        # Without its GPU a cell fails, but keeps its CPU runs.
        on_cpu = options.for_command(scenario.name, device=["cpu"], precision=precisions)
        on_cpu = dataclasses.replace(on_cpu, usual_episodes=options.usual_episodes)
        result, later_error = _measure(group, on_cpu, progress)
        if result and not later_error:
            cause = _text_for(_blamed(error, group) or group[0], error)
            result.status = "partial"
            result.error = f"Measured on the CPU only: {cause}"
        return result, later_error
    except RlevalError as error:
        if error.result and error.result.status == "complete":
            return error.result, None  # only a gate failed, which is judged again at the end
        return error.result, error


def _blamed(error: RlevalError, group: Sequence[Cell]) -> Cell | None:
    return next((cell for cell in group if error.policy in cell.labels), None)


def _text_for(cell: Cell, error: RlevalError) -> str:
    """A cell's own file need not name the cell."""
    own = error.changed(policy=None) if error.policy == cell.entry.label else error
    return str(plain(without_secrets(str(own))))
