"""`rleval doctor`: a short battery on the checkpoint, and a reading of the training log."""

import dataclasses
from pathlib import Path
from typing import Any

from rleval.analysis.findings import doctor as diagnosis
from rleval.analysis.findings import training_log as log_findings
from rleval.analysis.findings.registry import ranked
from rleval.api.concluding import concluded
from rleval.api.jobs import make_jobs
from rleval.api.keywords import takes_options
from rleval.api.measuring import as_findings, carry_out, judge_measured, new_result
from rleval.api.planning import make_setup
from rleval.api.policies import Named, name_of
from rleval.backends.engine import Target
from rleval.checkpoint.load import read_checkpoint
from rleval.checkpoint.locate import NoCheckpoint, locate
from rleval.checkpoint.training_config import saved_callbacks
from rleval.checkpoint.training_log import TrainingLog, find_log, read_log
from rleval.messages.errors import BadFile, BadInput, RunFailed
from rleval.messages.notes import Note
from rleval.options.declarations import Options
from rleval.options.reading import read_options
from rleval.options.types import PathLike
from rleval.result.model import Result
from rleval.runner.spec import Plan, RunSpec
from rleval.scenarios.latency import LatencyScenario
from rleval.scenarios.throughput import ThroughputScenario
from rleval.sources.rllib.saved import SavedCheckpoint

#: Each repeat ends at whichever comes first, so that a drifting or leaking env stays affordable.
REPEATS, REPEAT_STEPS, REPEAT_SECONDS = 6, 2500, 1.5
EPISODE_SECONDS = 20.0


@takes_options
def doctor(path: PathLike, **options: Any) -> Result:
    """Why a policy is slow and what to change, as findings with the gravest first."""
    given = read_options("doctor", options)
    place = Path(path).expanduser()
    notes: list[Note] = []
    try:
        checkpoint = locate(place).path
    except NoCheckpoint:
        checkpoint = None
    log = _read_own_log(place, checkpoint, notes)
    if not (checkpoint or log):
        raise BadInput(
            f"{path} has no RLlib checkpoint, and no result.json or progress.csv.",
            "Give a checkpoint, or the folder of one Tune trial.",
        )
    result = Result(command="doctor", checkpoint={"name": name_of(path)})
    failure = None
    config, new_stack = (log.config, log.new_stack) if log else ({}, False)
    try:
        if checkpoint:
            saved = read_checkpoint(place)
            config = saved.config
            new_stack = saved.api_stack == "new"
            if log and not log.could_be_of(config):
                notes.append(_of_another_env(log))
                log = None
            result = _examine(place, given)
    except BadInput as error:
        if not log:
            raise
        notes.append(Note("not-played", f"Nothing was played. {error.on_one_line()}"))
    except RunFailed as error:
        result = error.result or result
        failure = error
    if log:
        log_findings.add_to(result, log)
    result.findings += [*diagnosis.config_findings(config, new_stack), *as_findings(notes)]
    diagnosis.add_advice(result.findings, config, new_stack)
    result.findings = ranked(result.findings)
    if failure:
        raise failure.carrying(result)
    return result


def _read_own_log(place: Path, checkpoint: Path | None, notes: list[Note]) -> TrainingLog | None:
    file = find_log(place, checkpoint)
    try:
        return read_log(file) if file else None
    except BadFile as error:
        if checkpoint is None or file == place:
            raise
        notes.append(Note("log-unused", error.cause_without_folder))
        return None


def _of_another_env(log: TrainingLog) -> Note:
    env = log.config["env"]
    why = f"{log.name} is of another env than the checkpoint, {env}, so it is left out."
    return Note("log-unused", why)


def _examine(path: Path, options: Options) -> Result:
    checkpoint = SavedCheckpoint.open(path)
    rllib = Target("rllib")
    runs = [
        RunSpec(make_setup(LatencyScenario(), rllib)),
        RunSpec(make_setup(LatencyScenario(), Target("onnx")), whole_episode=True),
    ]
    if saved_callbacks(checkpoint.training_config):
        runs += [
            RunSpec(make_setup(ThroughputScenario(), rllib, callbacks))
            for callbacks in (False, True)
        ]
    named = Named(path, checkpoint, name_of(path))
    (job,) = make_jobs([named], options)
    work = dataclasses.replace(job.work, steps=REPEAT_STEPS, seconds=REPEAT_SECONDS)
    battery = dataclasses.replace(options, repeats=REPEATS)
    plan = Plan([dataclasses.replace(job, work=work)], runs, battery, EPISODE_SECONDS)
    result = new_result("doctor", [named], options)
    failure = carry_out(plan, result, {})
    judge_measured(result, options)
    return concluded(result, options, failure)
