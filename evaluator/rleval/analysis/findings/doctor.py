"""The doctor's own findings: from the training config, and from runs with callbacks."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from rleval.analysis.findings.registry import (
    DOCTOR,
    Found,
    named_runs,
    rule,
)
from rleval.analysis.stats import log_interval
from rleval.analysis.times import shown_time
from rleval.checkpoint.training_config import envs_per_runner, number
from rleval.result.model import Finding, Result, Run

CALLBACK_FACTOR = 1.25


def config_findings(config: dict[str, Any], new_stack: bool) -> Iterator[Finding]:
    asked = {key: number(config, key) for key in ("num_gpus", "num_gpus_per_learner")}
    key = max(asked, key=asked.__getitem__)
    runners = number(config, "num_env_runners")
    if not asked[key] or number(config, "num_gpus_per_env_runner") or not (new_stack or runners):
        return
    where = (
        "on the new API stack that leaves inference on the CPU"
        if new_stack
        else f"that applies to worker 0 only, and the {runners:g} workers that sample infer on CPUs"
    )
    learners = max(1, number(config, "num_learners")) if new_stack else 1
    gpus = asked[key] * (learners if key == "num_gpus_per_learner" else 1)
    # Ray never splits one process's share across two cards.
    sharing = math.ceil((max(1, runners) + learners) / math.ceil(gpus))
    share = math.floor(1000 * min(gpus, 1) / sharing) / 1000
    settings = {"num_gpus_per_learner" if new_stack else "num_gpus": share}
    settings |= {"num_gpus_per_env_runner": share} | ({} if runners else {"num_env_runners": 1})
    message = (
        f"The config has {key}={asked[key]:g}, but {where}. To fit the runners and the learner on "
        f"the GPU, set {_shown(settings)}, once `rleval forward` shows that a GPU pays."
    )
    found = Found(message, **{key: asked[key]}, num_env_runners=runners, settings=settings)
    yield found.coded("gpu-unused")


def _shown(settings: dict[str, float]) -> str:
    return " and ".join(f"{key}={value:g}" for key, value in settings.items())


def add_advice(findings: Sequence[Finding], config: dict[str, Any], new_stack: bool) -> None:
    """End each finding with the RLlib settings to try, with values that suit this config."""
    runners = number(config, "num_env_runners")
    envs = envs_per_runner(config)
    batching = f"num_envs_per_env_runner={max(8, 2 * envs)} (it is {envs})"
    advice = {
        "env-bound": f" Speed up the env, or set num_env_runners={max(2, 2 * runners):g} (it is "
        f"{runners:g}) if you have a core for each.",
        "model-bound": f" Set {batching}, so that one call serves more envs.",
        "framework-bound": f" Set {batching}, or use cheaper connectors and callbacks.",
        "learner-bound": _learner_advice(config, new_stack),
        "endless-episode": driver_evaluation(config),
    }
    for finding in findings:
        finding.message += advice.get(finding.code, "")


def _learner_advice(config: dict[str, Any], new_stack: bool) -> str:
    gpu = "num_gpus_per_learner" if new_stack else "num_gpus"
    ideas = [] if number(config, gpu) else [f"{gpu}=1"]
    batches = ("_train_batch_size_per_learner", "train_batch_size_per_learner", "train_batch_size")
    # Without a replay buffer, a smaller batch only samples less, and the split stays.
    off_policy = "replay_buffer_config" in config or "buffer_size" in config
    levers = ("training_intensity", *batches) if off_policy else ("num_epochs", "num_sgd_iter")
    if key := next((key for key in levers if number(config, key) >= 2), None):
        now = number(config, key)
        ideas.append(
            f"{key.lstrip('_')}={now // 2:g} (it is {now:g}; this changes what is learned)"
        )
    return f" Try {', or '.join(ideas or ['a smaller network'])}."


def driver_evaluation(config: dict[str, Any]) -> str:
    """A sentence for `endless-episode`, if evaluation would hang the driver on such an episode."""
    by_episodes = config.get("evaluation_duration_unit", "episodes") == "episodes"
    on_driver = not number(config, "evaluation_num_env_runners")
    if not (by_episodes and on_driver and number(config, "evaluation_interval")):
        return ""
    return (
        " Evaluation is configured on the driver (evaluation_num_env_runners=0), which then stays "
        'busy while the workers idle: set evaluation_duration_unit="timesteps".'
    )


@rule("callback-overhead", DOCTOR)
def callback_cost(result: Result) -> Iterator[Found]:
    def outside_env(run: Run) -> list[float]:
        return [(r.wall_s - r.seconds["env"] - r.seconds["reset"]) / r.steps for r in run.repeats]

    sampled = [run for run in result.runs if run.per_worker]
    if len(sampled) < 2:
        return
    plain, called = sampled
    ratios = [a / b for a, b in zip(outside_env(called), outside_env(plain), strict=False)]
    if ((cost := log_interval(ratios)).low or cost.value) > CALLBACK_FACTOR:
        times = [1e6 / run.steps_per_s for run in (called, plain)]
        tracing = " tracemalloc is on, which slows all allocations." if called.tracemalloc else ""
        message = (
            f"A step takes {times[0]:,.0f} us with {', '.join(called.callbacks)} and "
            f"{times[1]:,.0f} us without.{tracing} Remove the callback, or move its work out of "
            "on_episode_step."
        )
        yield Found(
            message,
            with_us=times[0],
            without_us=times[1],
            tracemalloc=called.tracemalloc,
        )


@rule("faster-backend", DOCTOR)
def faster_backend(result: Result) -> Iterator[Found]:
    for (_, rllib), (_, lean) in pairwise(named_runs(result)):
        if lean.speedup and (lean.speedup.low or 0) > 1.5:
            lean_us, rllib_us = (shown_time(run, result).value for run in (lean, rllib))
            yield Found(
                f"The same actions take {lean_us:,.0f} us on {lean.backend} and {rllib_us:,.0f} us "
                "in RLlib. `rleval export` writes that policy.",
                speedup=lean.speedup.ratio,
            )
