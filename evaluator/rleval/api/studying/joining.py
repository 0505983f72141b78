"""From one command's result to its cells' results, and from cells of any age back to one result."""

from collections.abc import Sequence

from rleval.analysis.findings.apply import findings_for
from rleval.analysis.findings.registry import notes_in
from rleval.analysis.judging import judge
from rleval.analysis.pairing import Gap
from rleval.analysis.policies import set_against_first, without_figure
from rleval.analysis.ratios import has_undisturbed_times, separate_ratio
from rleval.analysis.returns import use_return_episodes
from rleval.analysis.verdicts import compare_runs
from rleval.api.studying.cells import Cell
from rleval.checkpoint.plain import plain
from rleval.options.declarations import GATES, Options
from rleval.result.comparing import Comparison
from rleval.result.estimates import Ratio
from rleval.result.fields import MachineFacts
from rleval.result.model import Finding, Result, Run
from rleval.result.names import measured, policy_name


def part_of(whole: Result, cell: Cell) -> Result:
    """The cell's runs, with their ratios to the first checkpoint and their own findings."""
    places = [i for i, run in enumerate(whole.runs) if run.label in cell.labels]
    facts = cell.named([each for each in whole.checkpoints if each["label"] in cell.labels])
    comparisons = [
        each.model_copy(update={"base_run": None, "new_run": places.index(each.new_run)})
        for each in whole.comparisons
        if each.new_run in places
    ]
    own = {"runs": [whole.runs[i] for i in places], "comparisons": comparisons, "groups": []}
    part = whole.model_copy(update=own | {"checkpoint": facts[0], "checkpoints": facts})
    part.details = {}
    part.best = places.index(whole.best) if whole.best in places else None
    part.checks = []  # they are the study's
    part.options = {name: value for name, value in whole.options.items() if name not in GATES}
    part.findings = findings_for(part)
    for label in (cell.entry.label, *cell.labels):
        part.findings += [note for note in whole.notes_about(label) if note not in part.findings]
    return part


def joined(cells: Sequence[Cell], options: Options, earlier: Sequence[Run]) -> Result:
    """One command's cells as one judged result. `earlier` are other commands' runs."""
    results = {cell: cell.result for cell in cells if cell.result}
    usable = {cell: _relabelled(each, cell) for cell, each in results.items() if measured(each)}
    whole = Result(command=cells[0].scenario.name)
    if failed := {cell: each for cell, each in results.items() if not cell.is_finished}:
        causes = {cell: each.error_cause for cell, each in failed.items()}
        whole.status = "partial"
        whole.error = " ".join(f"{cell.entry.label}: {cause}" for cell, cause in causes.items())
    labels = [cell.entry.label for cell in failed]
    unfinished = [Gap(label, f"{label} failed", "Run the study again.") for label in labels]
    if not usable:
        judge(whole, options, unfinished=unfinished)
        return whole
    first = next((cell for cell in usable if cell.is_finished), next(iter(usable)))
    whole.checkpoint = usable[first].checkpoint
    whole.machine = _machine(list(usable.values()))
    own = usable[first].options
    whole.options = {name: own[name] for name in own if name not in (*GATES, "accept")}
    whole.checkpoints = [facts for each in usable.values() for facts in each.checkpoints]
    whole.flags = usable[first].flags
    whole.skipped = [skipped for each in usable.values() for skipped in each.skipped]
    whole.runs = [run for each in usable.values() for run in each.runs]
    _share_returns(whole.runs, earlier)
    whole.add_notes({cell.entry.label: notes_in(each) for cell, each in usable.items()})
    saved = SavedRatios(usable, first, options)
    gaps = set_against_first(whole, saved.compare, baseline=first.entry.label)
    if saved.lacking:
        no_ratio = _no_ratio(list(saved.lacking), first)
        whole.add_notes({cell.entry.label: [no_ratio] for cell in usable})
    judge(whole, options, lambda *_: gaps, unfinished)
    return whole


def _share_returns(runs: Sequence[Run], earlier: Sequence[Run]) -> None:
    """A study plays each policy's return episodes in one command only."""
    played = {policy_name(run): run.return_episodes for run in earlier if run.return_episodes}
    for run in runs:
        if episodes := played.get(policy_name(run)):
            use_return_episodes(run, episodes)


def _relabelled(result: Result, cell: Cell) -> Result:
    """Labels can change when a study resumes, and the first release saved none."""
    own = result.model_copy(deep=True)
    saved = own.checkpoints or [own.checkpoint]
    labels = {facts.get("label", ""): new for facts, new in zip(saved, cell.labels, strict=True)}
    own.checkpoints = cell.named(saved)
    own.checkpoint = own.checkpoints[0]
    for run in own.runs:
        run.label = labels.get(run.label, cell.labels[0])
        run.env_settings = plain(run.env_settings)  # earlier releases saved secrets
    return own


def _machine(results: Sequence[Result]) -> MachineFacts:
    """A study that moved to another machine names both."""
    machines = [result.machine for result in results]
    cpus = dict.fromkeys(str(machine.get("cpu")) for machine in machines)
    joint = machines[0] | MachineFacts(cpu=" and ".join(cpus))
    if any(machine.get("on_battery") for machine in machines):
        joint["on_battery"] = True
    return joint


class SavedRatios:
    """The ratios that cells got while they took turns with the first checkpoint."""

    def __init__(self, usable: dict[Cell, Result], first: Cell, options: Options) -> None:
        self._usable = usable
        self._first = first
        self._options = options
        #: The cells that were asked for a ratio which they do not have.
        self.lacking: dict[Cell, None] = {}

    def compare(self, base: Run, new: Run) -> Comparison | Gap:
        cell = next(cell for cell in self._usable if new.label in cell.labels)
        if not self._took_turns(cell, base):
            if has_undisturbed_times(base, new, self._options.metrics[0]):
                return self._from_times(base, new)
            self.lacking[cell] = None
            label = cell.entry.label
            return Gap(label, f"{label} has no ratio", "See the finding [no-ratio].")
        result = self._usable[cell]
        for each in result.comparisons:
            if each.new_run is not None and result.runs[each.new_run] is new:
                return each.model_copy()
        return without_figure(new.label, self._options)

    def _from_times(self, base: Run, new: Run) -> Comparison:
        """Undisturbed times compare across moments. The tail does not, so it is left out."""

        def typical_only(first: Run, second: Run, metric: str) -> Ratio | None:
            return separate_ratio(first, second) if metric == "p50" else None

        comparison = compare_runs((base, new), [base.label, new.label], typical_only, self._options)
        assert comparison and base.undisturbed and new.undisturbed
        comparison.probe_ratio = new.undisturbed.probe_us / base.undisturbed.probe_us
        return comparison

    def _took_turns(self, cell: Cell, base: Run) -> bool:
        assert cell.result
        if cell.result.details.get("baseline") != self._first.fingerprint:
            return False
        # An earlier release saved no ids, and set every policy against the very first one.
        paired_by_id = "policy_id" in cell.result.checkpoint
        return paired_by_id or base.label == self._first.labels[0]


def _no_ratio(unpaired: Sequence[Cell], first: Cell) -> Finding:
    labels = ", ".join(cell.entry.label for cell in unpaired)
    files = ", ".join(f"results/{cell.file.name}" for cell in unpaired)
    return Finding(
        code="no-ratio",
        message=f"{first.entry.label}, as it is now, was not timed side by side with {labels}, so "
        f"there is no ratio. To get one, delete {files} and run the study again.",
    )
