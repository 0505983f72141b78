"""The doctor's own findings: from the training config, its log, and runs with callbacks."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median
from typing import Any

from evaluator.analysis.bottleneck import bound_finding
from evaluator.analysis.findings import DRIFT_FACTOR, DRIFT_SHARE, ENDLESS_STEPS, finding
from evaluator.analysis.stats import paired_speedup, steady_rise
from evaluator.checkpoint.training_config import callback_names, number
from evaluator.checkpoint.training_log import TrainingLog
from evaluator.result.model import Finding, Run

#: Faults first, then what limits a healthy run, then notes.
RANKING = [
    "endless-episode",
    "callback-overhead",
    "drift",
    "memory-growth",
    "gpu-unused",
    "env-bound",
    "framework-bound",
    "model-bound",
    "faster-backend",
    "noisy-machine",
]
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


def ranked(findings: Sequence[Finding]) -> list[Finding]:
    return sorted(
        findings, key=lambda f: RANKING.index(f.code) if f.code in RANKING else len(RANKING)
    )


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
    if not number(config, "evaluation_interval") or number(config, "evaluation_num_env_runners"):
        return ""
    return by_episodes * (
        " Evaluation is configured on the driver (evaluation_num_env_runners=0), which then stays "
        'busy while the workers idle: set evaluation_duration_unit="timesteps".'
    )


def callback_findings(plain: Run, called: Run) -> Iterator[Finding]:
    def outside_env(run: Run) -> list[float]:
        return [(r.wall_s - r.seconds["env"] - r.seconds["reset"]) / r.steps for r in run.repeats]

    cost = paired_speedup(outside_env(called), outside_env(plain))
    if cost and (cost.low or cost.ratio) > CALLBACK_FACTOR:
        times = [1e6 / run.steps_per_s for run in (called, plain)]
        tracing = " tracemalloc is on, which slows every Python allocation." * called.tracemalloc
        message = (
            f"A step takes {times[0]:,.0f} us with {', '.join(called.callbacks)} and "
            f"{times[1]:,.0f} us without.{tracing} Remove the callback, or move its work out of "
            "on_episode_step."
        )
        yield finding(
            "callback-overhead",
            message,
            with_us=times[0],
            without_us=times[1],
            tracemalloc=called.tracemalloc,
        )


def backend_findings(rllib: Run, lean: Run) -> Iterator[Finding]:
    if lean.speedup and (lean.speedup.low or 0) > 1.5:
        message = (
            f"The same actions take {lean.latency_us['action'].p50:,.0f} us on {lean.backend} and "
            f"{rllib.latency_us['action'].p50:,.0f} us in RLlib. `rleval export` writes that "
            "policy."
        )
        yield finding("faster-backend", message, speedup=lean.speedup.ratio)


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
        yield bound_finding(f"By RLlib's own timers in {log.name}, sampling", recent)

    smoothed = " or more: RLlib averages this timer over 100 episodes" * (names is OLD_TIMERS)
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
        tracing = " That switches tracemalloc on." * ("MemoryTracking" in str(callbacks))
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
