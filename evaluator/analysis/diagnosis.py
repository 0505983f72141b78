"""The doctor's own findings: from the training config, its log, and runs with callbacks."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from evaluator.analysis.bottleneck import bound
from evaluator.analysis.rules import DOCTOR, SEVERITIES, Found, Severity, named_runs, rule
from evaluator.analysis.run_rules import DRIFT_FACTOR, DRIFT_SHARE, ENDLESS_STEPS
from evaluator.analysis.stats import log_interval, steady_rise
from evaluator.checkpoint.training_config import callback_names, number
from evaluator.checkpoint.training_log import TrainingLog
from evaluator.result.model import Finding, Result, Run

SEVERITIES["gpu-unused"] = Severity.FAULT
CALLBACK_FACTOR = 1.25
RAM_GROWTH_POINTS = 2.0
#: By phase: the old stack's lifetime means in ms, and the new stack's moving averages in s.
OLD_TIMERS = {
    "env": "mean_env_wait_ms",
    "preprocess": "mean_raw_obs_processing_ms",
    "forward": "mean_inference_ms",
    "postprocess": "mean_action_processing_ms",
}
NEW_TIMERS = {
    "env": "env_step_timer",
    "preprocess": "env_to_module_connector/connector_pipeline_timer",
    "forward": "rlmodule_inference_timer",
    "postprocess": "module_to_env_connector/connector_pipeline_timer",
}
STEP_COUNTS = ("num_env_steps_sampled_lifetime", "timesteps_total")


def finding(code: str, message: str, **evidence: object) -> Finding:
    return Found(message, **evidence).coded(code)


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
    message = (
        f"The config has {key}={asked[key]:g}, but {where}. Set num_gpus_per_env_runner"
        f"{'' if runners else ' and num_env_runners'} to move it, once "
        "`rleval forward --device cpu,cuda` shows that a GPU pays."
    )
    yield finding("gpu-unused", message, **{key: asked[key]}, num_env_runners=runners)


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


@rule("callback-overhead", Severity.FAULT, DOCTOR)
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


@rule("faster-backend", Severity.ADVICE, DOCTOR)
def faster_backend(result: Result) -> Iterator[Found]:
    for (_, rllib), (_, lean) in pairwise(named_runs(result)):
        if lean.speedup and (lean.speedup.low or 0) > 1.5:
            lean_us, rllib_us = (run.latency_us["action"].p50 for run in (lean, rllib))
            yield Found(
                f"The same actions take {lean_us:,.0f} us on {lean.backend} and {rllib_us:,.0f} us "
                "in RLlib. `rleval export` writes that policy.",
                speedup=lean.speedup.ratio,
            )


def is_new_stack(log: TrainingLog) -> bool:
    return not any(log.column(OLD_TIMERS["forward"]))


def log_findings(log: TrainingLog, with_split: bool) -> Iterator[Finding]:
    timers = _timers_ms(log)
    names = NEW_TIMERS if is_new_stack(log) else OLD_TIMERS
    recent = {phase: median(ms for _, ms in points[-3:]) for phase, points in timers.items()}
    if not timers:
        message = (
            f"{log.name} has no sampler timers. Give a checkpoint, so that they can be measured."
        )
        yield finding("no-timers", message)
    elif with_split:
        code, found = bound(f"By RLlib's own timers in {log.name}, sampling", recent)
        yield found.coded(code)

    smoothed = " or more: RLlib averages it over 100 episodes" if names is OLD_TIMERS else ""
    first_step = sum(points[0][1] for points in timers.values())
    for phase, points in timers.items():
        rise = steady_rise(*zip(*points, strict=True))
        if (
            rise
            and rise.last >= DRIFT_FACTOR * rise.first
            and rise.last - rise.first >= DRIFT_SHARE * first_step
        ):
            message = (
                f"In {log.name}, {phase} ({names[phase]}) grew from {rise.first:.2f} to "
                f"{rise.last:.2f} ms per step, {rise.slope:.3f} ms each iteration{smoothed}. Look "
                "for a list, log or cache there that is never cleared."
            )
            yield finding(
                "drift", message, timer=names[phase], first_ms=rise.first, last_ms=rise.last
            )

    ram = _points(log, log.column("perf/ram_util_percent"))
    rise = steady_rise(*zip(*ram, strict=True)) if ram else None
    if rise and rise.last - rise.first >= RAM_GROWTH_POINTS:
        message = (
            f"In {log.name}, the machine's memory use grew from {rise.first:.0f}% to "
            f"{rise.last:.0f}%. Unless a replay buffer is still filling, look for a leak in the "
            "env."
        )
        yield finding("memory-growth", message, first_percent=rise.first, last_percent=rise.last)

    envs = max(
        1, number(log.config, "num_envs_per_env_runner"), number(log.config, "num_envs_per_worker")
    )
    processing, inference = recent.get("preprocess", 0), recent.get("forward", 0)
    if (
        (callbacks := callback_names(log.config))
        and names is OLD_TIMERS
        and processing / envs > 3 * inference
    ):
        tracing = " That switches tracemalloc on." if "MemoryTracking" in str(callbacks) else ""
        message = (
            f"In {log.name}, mean_raw_obs_processing_ms is {processing:.1f} against "
            f"{inference:.1f} for inference. It includes the callback "
            f"{', '.join(callbacks)}.{tracing} Try without it."
        )
        yield finding(
            "callback-overhead", message, processing_ms=processing, inference_ms=inference
        )

    steps = max((count or 0 for count in log.column(*STEP_COUNTS)), default=0)
    slots = envs * max(1, number(log.config, "num_env_runners"))
    if steps / slots >= ENDLESS_STEPS and timers and not any(log.column("episode_len_mean")):
        message = (
            f"In {log.name}, no episode ended in {steps:,.0f} steps. Give the env a time limit."
        )
        yield finding("endless-episode", message, steps=steps)


def _points(log: TrainingLog, values: Sequence[float | None]) -> list[tuple[float, float]]:
    pairs = zip(log.rows, values, strict=True)
    return [(row["training_iteration"], value) for row, value in pairs if value is not None]


def _timers_ms(log: TrainingLog) -> dict[str, list[tuple[float, float]]]:
    """Each phase's milliseconds per step, by iteration."""
    if is_new_stack(log):
        columns = {p: [s and s * 1e3 for s in log.column(name)] for p, name in NEW_TIMERS.items()}
    else:
        steps = log.column(*STEP_COUNTS)
        columns = {
            p: _undo_lifetime_mean(log.column(name), steps) for p, name in OLD_TIMERS.items()
        }
    return {phase: points for phase, column in columns.items() if (points := _points(log, column))}


def _undo_lifetime_mean(means: list[float | None], steps: list[float | None]) -> list[float | None]:
    """A lifetime mean understates a slowdown. Differences of its total give each iteration's."""
    values = means[:1]
    for (mean, count), (next_mean, next_count) in pairwise(zip(means, steps, strict=True)):
        if mean and count and next_mean and next_count and next_count > count:
            values.append(max((next_mean * next_count - mean * count) / (next_count - count), 0))
        else:
            values.append(next_mean)
    return values
