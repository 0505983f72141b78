"""Short names for runs, made of what tells them apart."""

from collections.abc import Sequence
from typing import Any

from evaluator.result.model import Comparison, Result, Run
from evaluator.scenarios import SCENARIOS, Scenario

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
        + (" with callbacks" if run.callbacks else "")
        for run in runs
    ]


def scenario_of(result: Result) -> Scenario | None:
    """How its runs were measured. A study and a comparison say so in their details."""
    return SCENARIOS.get(result.command) or SCENARIOS.get(result.details.get("measured", ""))


def measured(result: Result) -> list[Run]:
    """The runs to report on. Of the doctor's, those on samplers only serve to time callbacks."""
    runs = [run for run in result.runs if run.steps and "action" in run.latency_us]
    return [run for run in runs if scenario_of(result) or not run.per_worker]


def policy_labels(result: Result) -> list[str]:
    return list(dict.fromkeys(run.label for run in measured(result)))


def checkpoint_of(run: Run, result: Result) -> dict[str, Any]:
    own = (facts for facts in result.checkpoints if facts.get("label") == run.label)
    return next(own, result.checkpoint) if len(result.checkpoints) > 1 else result.checkpoint


def comparison_of(run: Run, result: Result) -> Comparison | None:
    """This run against the first policy's."""
    placed = (each for each in result.comparisons if each.new_run is not None)
    return next((each for each in placed if result.runs[each.new_run or 0] is run), None)
