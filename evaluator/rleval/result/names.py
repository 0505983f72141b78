"""Short names for runs, made of what tells them apart."""

from collections.abc import Sequence

from rleval.options.scenario_table import SCENARIOS, find_scenario
from rleval.result.comparing import Comparison, Group
from rleval.result.fields import PolicyFacts
from rleval.result.model import Result, Run, RunKey
from rleval.result.yardstick import Yardstick

WORDING = {
    "device": "{}",
    "precision": "{}",
    "threads": "threads={}",
    "workers": "workers={}",
    "envs_per_worker": "envs={}",
    "batch_size": "batch={}",
}
USUAL = {"device": "cpu", "precision": "fp32"}


def run_names(runs: Sequence[Run], without: Sequence[str] = ()) -> list[str]:
    def is_telling(key: str) -> bool:
        values = {getattr(run, key) for run in runs}
        if key == "batch_size" and any(run.envs_per_worker for run in runs):
            return False  # it repeats the number of envs
        return key not in without and (len(values) > 1 or (key in USUAL and values != {USUAL[key]}))

    keys = [key for key in WORDING if is_telling(key)]
    labelled = is_telling("label")
    return [
        (f"{run.label} " if labelled else "")
        + " ".join([run.backend, *(WORDING[key].format(getattr(run, key)) for key in keys)])
        + (" (software)" if run.on_software_gpu else "")
        + (" with callbacks" if run.callbacks else "")
        for run in runs
    ]


def names_by_key(runs: Sequence[Run], without: Sequence[str] = ()) -> dict[RunKey, str]:
    return {run.key: name for run, name in zip(runs, run_names(runs, without), strict=True)}


def name_among(run: Run, runs: Sequence[Run]) -> str:
    return names_by_key(runs)[run.key]


def name_together(runs: Sequence[Run], result: Result) -> str:
    """Of one run, or of the runs of one checkpoint's policies on one set-up."""
    if len(runs) == 1:
        return name_among(runs[0], result.runs)
    setup = names_by_key(result.runs, without=["label"])[runs[0].key]
    return f"{checkpoint_of(runs[0], result).get('part_of')} on {setup}"


def places_by_key(result: Result) -> dict[RunKey, int]:
    return {run.key: place for place, run in enumerate(result.runs)}


def measuring_command(result: Result) -> str | None:
    """The one that its runs come from. A study and a comparison name it in their details."""
    name = result.command if result.command in SCENARIOS else result.details.get("measured")
    return name if name in SCENARIOS else None


def yardstick_of(result: Result) -> Yardstick:
    name = measuring_command(result)
    yardstick: Yardstick = find_scenario(name) if name else Yardstick()
    return yardstick


def measured(result: Result) -> list[Run]:
    """The runs to report on. Of the doctor's, those on samplers only serve to time callbacks."""
    runs = [run for run in result.runs if run.steps and "action" in run.latency_us]
    return runs if measuring_command(result) else [run for run in runs if not run.per_worker]


def policy_labels(result: Result) -> list[str]:
    return list(dict.fromkeys(run.label for run in measured(result)))


def checkpoint_of(run: Run, result: Result) -> PolicyFacts:
    if len(result.checkpoints) > 1:
        for facts in result.checkpoints:
            if facts.get("label") == run.label:
                return facts
    return result.checkpoint


def policy_name(run: Run) -> str:
    """Runs with the same name earn the same return, whatever their backend or layout."""
    return with_precision(run.label, run)


def with_precision(label: str, run: Run) -> str:
    return label if run.precision in ("fp32", label) else f"{label} {run.precision}"


def group_names(groups: Sequence[Group], result: Result) -> list[str]:
    """Each group's label, with what tells its set-up from the others."""
    setups = run_names([result.runs[group.runs[0]] for group in groups], without=["label"])
    return [f"{group.label} {setup}".strip() for group, setup in zip(groups, setups, strict=True)]


def comparison_of(run: Run, result: Result) -> Comparison | None:
    """This run against the first policy's."""
    for each in result.comparisons:
        if each.new_run is not None and result.runs[each.new_run] is run:
            return each
    return None


def runs_of(comparison: Comparison, result: Result) -> tuple[Run, Run] | None:
    """The base run and the new one, unless they are in other results."""
    if comparison.base_run is None or comparison.new_run is None:
        return None
    return result.runs[comparison.base_run], result.runs[comparison.new_run]


def by_policy(runs: Sequence[Run]) -> list[list[Run]]:
    labels = dict.fromkeys(run.label for run in runs)
    return [[run for run in runs if run.label == label] for label in labels]


def gpu_names(runs: Sequence[Run]) -> str | None:
    names = [
        run.gpu["name"] + (", a software adapter" if run.on_software_gpu else "")
        for run in runs
        if run.gpu and "name" in run.gpu
    ]
    return "; ".join(dict.fromkeys(names)) or None
