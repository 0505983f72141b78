"""`rleval doctor`: a short battery on the checkpoint, and a reading of the training log."""

import dataclasses
from pathlib import Path
from typing import Any

from evaluator.analysis import diagnosis
from evaluator.analysis.rules import ranked
from evaluator.api.keywords import takes_options
from evaluator.api.measuring import carry_out, new_result
from evaluator.api.planning import make_job, make_setup
from evaluator.api.policies import Named, name_of
from evaluator.backends.engine import Target
from evaluator.checkpoint.load import load_checkpoint
from evaluator.checkpoint.locate import NoCheckpoint
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.training_config import saved_callbacks
from evaluator.checkpoint.training_log import find_log, read_log
from evaluator.errors import BadInput
from evaluator.option_types import PathLike
from evaluator.options import Options, read_options
from evaluator.result.model import Result
from evaluator.runner.spec import Plan, RunSpec
from evaluator.scenarios import LATENCY, THROUGHPUT

#: Each repeat ends at whichever comes first, so that a drifting or leaking env stays affordable.
REPEATS, REPEAT_STEPS, REPEAT_SECONDS = 6, 2500, 1.5
EPISODE_SECONDS = 20.0


@takes_options
def doctor(path: PathLike, **options: Any) -> Result:
    """Why a policy is slow and what to change, as findings with the gravest first."""
    given, place = read_options("doctor", options), Path(path)
    try:
        checkpoint = load_checkpoint(place)
    except NoCheckpoint:
        checkpoint = None
    log_file = find_log(place, *(checkpoint.path.resolve().parents[:2] if checkpoint else ()))
    log = read_log(log_file) if log_file else None
    if checkpoint:
        result = _examine(checkpoint, path, given)
        config, new_stack = checkpoint.config, checkpoint.api_stack == "new"
    elif log:
        result = Result(command="doctor", checkpoint={"name": name_of(path)})
        config, new_stack = log.config, diagnosis.is_new_stack(log)
    else:
        raise BadInput(
            f"{path} has no RLlib checkpoint, and no result.json or progress.csv.\n"
            "Give a checkpoint, or the folder of one Tune trial."
        )
    if log:
        result.details = {"log": log.name, "iterations": len(log.rows)}
        result.findings += diagnosis.log_findings(log, with_split=checkpoint is None)
    result.findings += diagnosis.config_findings(config, new_stack)
    for finding in result.findings:
        if finding.code == "endless-episode":
            finding.message += diagnosis.driver_evaluation(config)
    result.findings = ranked(result.findings)
    return result


def _examine(checkpoint: Checkpoint, path: PathLike, options: Options) -> Result:
    rllib = Target("rllib")
    runs = [
        RunSpec(make_setup(LATENCY, rllib)),
        RunSpec(make_setup(LATENCY, Target("onnx")), whole_episode=True),
    ]
    if saved_callbacks(checkpoint.config):
        runs += [RunSpec(make_setup(THROUGHPUT, rllib, callbacks)) for callbacks in (False, True)]
    named = Named(Path(path), checkpoint, name_of(path))
    job = make_job(named, options)
    work = dataclasses.replace(job.work, steps=REPEAT_STEPS, seconds=REPEAT_SECONDS)
    battery = dataclasses.replace(options, repeats=REPEATS)
    plan = Plan([dataclasses.replace(job, work=work)], runs, battery, EPISODE_SECONDS)
    return carry_out(plan, new_result("doctor", [named], options), {})
