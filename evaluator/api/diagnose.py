"""`rleval doctor`: a short battery on the checkpoint, and a reading of the training log."""

import dataclasses
from pathlib import Path
from typing import Any, Unpack

from evaluator.api.measuring import carry_out, name_of, new_result
from evaluator.api.options import PathLike, PolicyOptions, checked, make_job
from evaluator.backends.engine import Target
from evaluator.checkpoint.load import load_checkpoint
from evaluator.checkpoint.locate import NoCheckpoint
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.training_config import saved_callbacks
from evaluator.checkpoint.training_log import find_log, read_log
from evaluator.errors import BadInput
from evaluator.result.model import Finding, Result
from evaluator.runner.spec import Plan, RunSpec, Setup

#: Each repeat ends at whichever comes first, so that a drifting or leaking env stays affordable.
REPEATS, REPEAT_STEPS, REPEAT_SECONDS = 6, 2500, 1.5
EPISODE_SECONDS = 20.0


def doctor(path: PathLike, **options: Unpack[PolicyOptions]) -> Result:
    """Why a policy is slow and what to change, as findings with the gravest first."""
    from evaluator.analysis import diagnosis

    given, place = checked(options, PolicyOptions), Path(path)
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
    result.findings = diagnosis.ranked(result.findings)
    return result


def _examine(checkpoint: Checkpoint, path: PathLike, options: dict[str, Any]) -> Result:
    runs = [
        RunSpec(Setup("latency", Target("rllib"))),
        RunSpec(Setup("latency", Target("onnx")), whole_episode=True),
    ]
    if saved_callbacks(checkpoint.config):
        runs += [RunSpec(Setup("throughput", Target("rllib"), on)) for on in (False, True)]
    job = make_job(checkpoint, options)
    work = dataclasses.replace(job.work, steps=REPEAT_STEPS, seconds=REPEAT_SECONDS)
    plan = Plan(
        dataclasses.replace(job, work=work),
        runs,
        REPEATS,
        options.get("stall_timeout", Plan.stall_timeout),
        EPISODE_SECONDS,
        verbose=options.get("verbose", False),
    )
    return carry_out(plan, new_result("doctor", path, checkpoint, options), options, {}, _analyse)


def _analyse(result: Result) -> list[Finding]:
    from evaluator.analysis import diagnosis
    from evaluator.analysis.bottleneck import bound_finding
    from evaluator.analysis.findings import findings_for

    serial = [run for run in result.runs if run.steps and not run.per_worker]
    sampled = [run for run in result.runs if run.per_worker]
    of_serial = findings_for(result.model_copy(update={"runs": serial}))
    # The question is why RLlib is slow, so only its own split counts.
    found = [f for f in of_serial if not f.code.endswith("-bound") and f.code != "seeded-resets"]
    # The battery cuts RLlib's episodes short. That says nothing once one has been played out.
    if any(episode.complete or episode.capped for run in serial for episode in run.episodes):
        found = [f for f in found if f.code != "long-episode"]
    if serial:
        found.append(bound_finding("RLlib's serial loop", serial[0].seconds))
    if len(serial) == 2:
        found += diagnosis.backend_findings(*serial)
    if len(sampled) == 2:
        found += diagnosis.callback_findings(*sampled)
    return found
