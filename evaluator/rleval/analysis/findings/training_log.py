"""What a training log says: where an iteration's time goes, and how that moved."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

from rleval.analysis.findings.bottleneck import WORDS, bound, shares
from rleval.analysis.findings.episodes import ENDLESS_STEPS
from rleval.analysis.findings.registry import Found
from rleval.analysis.findings.timings import is_drift
from rleval.analysis.stats import steady_rise
from rleval.checkpoint.training_config import callback_names, envs_per_runner, number
from rleval.checkpoint.training_log import TrainingLog
from rleval.result.model import Finding, Result, Run
from rleval.result.names import measured

RAM_GROWTH_POINTS = 2.0
#: An iteration's time has changed once it stays this many times over, or under, what it was.
CHANGE_FACTOR = 2
#: The log and the measurement disagree if a part's shares lie this far apart, or the env's times.
SHARE_GAP, ENV_FACTOR, ENV_GAP_MS = 0.35, 3, 0.3
#: By phase: the old stack's lifetime means in ms, and the new stack's moving averages in s.
OLD_TIMERS = {
    "env": ("mean_env_wait_ms",),
    "preprocess": ("mean_raw_obs_processing_ms", "mean_processing_ms"),
    "forward": ("mean_inference_ms",),
    "postprocess": ("mean_action_processing_ms",),
}
NEW_TIMERS = {
    "env": ("env_step_timer",),
    "preprocess": ("env_to_module_connector/connector_pipeline_timer",),
    "forward": ("rlmodule_inference_timer",),
    "postprocess": ("module_to_env_connector/connector_pipeline_timer",),
}
#: The timers of one training step, with the seconds in each one's unit. Ray has renamed them.
SAMPLING = {"env_runner_sampling_timer": 1, "sample_time_ms": 1e-3}
LEARNING = {"learner_update_timer": 1, "learn_time_ms": 1e-3, "grad_time_ms": 1e-3}
STEP_COUNTS = ("num_env_steps_sampled_lifetime", "timesteps_total")

#: (iteration, value), for the iterations that have one.
Points = list[tuple[float, float]]


def add_to(result: Result, log: TrainingLog) -> None:
    timers = _timers_ms(log)
    played = measured(result)
    recent = {phase: _recent(points) for phase, points in timers.items()}
    found = [*_iterations(log), *_growth(log, timers), *_symptoms(log, recent)]
    learner_bound = any(finding.code == "learner-bound" for finding in found)
    if not timers:
        more = "" if played else " Give a checkpoint, so that they can be measured."
        found.append(Found(f"{log.name} has no sampler timers.{more}").coded("no-timers"))
    elif played:
        found += _disagreement(log, recent, played[0])
    elif not learner_bound:  # then what limits sampling is beside the point
        code, split = bound(f"By RLlib's own timers in {log.name}, sampling", recent)
        found.append(split.coded(code))
    result.details = {"log": log.name, "iterations": len(log.rows)}
    result.findings += found


def _recent(points: Points) -> float:
    return median(value for _, value in points[-3:])


def _seconds(log: TrainingLog, timers: dict[str, float]) -> Points:
    for name, unit in timers.items():
        if points := _points(log, log.column(name)):
            return [(iteration, value * unit) for iteration, value in points]
    return []


def _iterations(log: TrainingLog) -> Iterator[Finding]:
    sampling = _seconds(log, SAMPLING)
    learning = _seconds(log, LEARNING)
    sentences = []
    evidence = {}
    share = 0.0
    if sampling and learning and (total := _recent(sampling) + _recent(learning)) > 0:
        share = _recent(learning) / total
        evidence = {"sampling_s": _recent(sampling), "learning_s": _recent(learning)}
        sentences.append(
            f"In {log.name}, a training step spends {_recent(sampling):.3g} s sampling "
            f"({1 - share:.0%}) and {_recent(learning):.3g} s learning ({share:.0%})."
        )
    if times := _points(log, log.column("time_this_iter_s")):
        first = median(t for _, t in times[:3])
        last = _recent(times)
        if len(times) < 6:  # too few for two medians
            first = times[0][1]
            last = times[-1][1]
        evidence |= {"first_iteration_s": first, "last_iteration_s": last}
        moved = f"An iteration took {first:.3g} s at first and {last:.3g} s at the end"
        usual = [i for i, t in times if first / CHANGE_FACTOR <= t <= first * CHANGE_FACTOR]
        if changed_at := next((i for i, _ in times if i > max(usual, default=i)), None):
            evidence["changed_at_iteration"] = changed_at
            moved += f"; it changed at iteration {changed_at:g}"
            if learning and learning[0][0] > times[0][0] and abs(learning[0][0] - changed_at) <= 1:
                moved += ", when learning started"
        sentences.append(f"{moved}.")
    if share > 0.5:
        evidence["max_speedup_sampling"] = 1 / share
        sentences.append(f"More env runners could make it at most {1 / share:.1f}x as fast.")
    if sentences:
        code = "learner-bound" if share > 0.5 else "iteration-time"
        yield Found(" ".join(sentences), **evidence).coded(code)


def _growth(log: TrainingLog, timers: dict[str, Points]) -> Iterator[Finding]:
    smoothed = "" if log.new_stack else " or more: RLlib averages this timer over 100 episodes"
    first_step = sum(points[0][1] for points in timers.values())
    for phase, points in timers.items():
        rise = steady_rise(*zip(*points, strict=True))
        timer = _timer_name(log, phase)
        if rise and is_drift(rise, first_step):
            message = (
                f"In {log.name}, {phase} ({timer}) grew from {rise.first:.2f} to "
                f"{rise.last:.2f} ms per step, {rise.slope:.3f} ms each iteration{smoothed}. Look "
                "for a list, log or cache there that is never cleared."
            )
            yield Found(message, timer=timer, first_ms=rise.first, last_ms=rise.last).coded("drift")
    ram = _points(log, log.column("perf/ram_util_percent"))
    rise = steady_rise(*zip(*ram, strict=True)) if ram else None
    if rise and rise.last - rise.first >= RAM_GROWTH_POINTS:
        message = (
            f"In {log.name}, the machine's memory use grew from {rise.first:.0f}% to "
            f"{rise.last:.0f}%. Unless a replay buffer is still filling, look for a leak in the "
            "env."
        )
        found = Found(message, first_percent=rise.first, last_percent=rise.last)
        yield found.coded("memory-growth")


def _symptoms(log: TrainingLog, recent: dict[str, float]) -> Iterator[Finding]:
    envs = envs_per_runner(log.config)
    callbacks = callback_names(log.config)
    processing = recent.get("preprocess", 0)
    inference = recent.get("forward", 0)
    if callbacks and not log.new_stack and processing / envs > 3 * inference:
        tracing = " That switches tracemalloc on." if "MemoryTracking" in str(callbacks) else ""
        message = (
            f"In {log.name}, {_timer_name(log, 'preprocess')} is {processing:.1f} against "
            f"{inference:.1f} for inference. It includes the callback "
            f"{', '.join(callbacks)}.{tracing} Try without it."
        )
        found = Found(message, processing_ms=processing, inference_ms=inference)
        yield found.coded("callback-overhead")
    steps = max((count or 0 for count in log.column(*STEP_COUNTS)), default=0)
    slots = envs * max(1, number(log.config, "num_env_runners"))
    if steps / slots >= ENDLESS_STEPS and recent and not any(log.column("episode_len_mean")):
        message = (
            f"In {log.name}, no episode ended in {steps:,.0f} steps. Give the env a time limit."
        )
        yield Found(message, steps=steps).coded("endless-episode")


def _disagreement(log: TrainingLog, recent: dict[str, float], run: Run) -> Iterator[Finding]:
    """The log's timers are per step of all a runner's envs, and the measurement has one env."""
    envs = envs_per_runner(log.config)
    env_ms = recent.get("env", 0) / envs
    own_ms = run.latency_us["env"].mean / 1e3
    logged = shares(recent | {"env": env_ms})
    own = shares(run.seconds)
    part = max(logged, key=logged.__getitem__)
    shorter, longer = sorted((env_ms, own_ms))
    if "env" in recent and longer > max(ENV_FACTOR * shorter, shorter + ENV_GAP_MS):
        what = f"an env step took {env_ms:.3g} ms there, and {own_ms:.3g} ms here"
    elif envs == 1 and own[part] < min(logged[part] - SHARE_GAP, max(own.values())):
        what = f"{WORDS[part]} had {logged[part]:.0%} of the time there, and {own[part]:.0%} here"
    else:
        return
    message = (
        f"{log.name} and this measurement disagree: {what}. The log is what training met: its "
        "machine, its callbacks, and an env that had been running for long."
    )
    yield Found(message, logged_shares=logged, measured_shares=own).coded("log-disagrees")


def _points(log: TrainingLog, values: Sequence[float | None]) -> Points:
    pairs = zip(log.rows, values, strict=True)
    return [(row["training_iteration"], value) for row, value in pairs if value is not None]


def _timer_name(log: TrainingLog, phase: str) -> str:
    names = (NEW_TIMERS if log.new_stack else OLD_TIMERS)[phase]
    return next((name for name in names if any(log.column(name))), names[0])


def _timers_ms(log: TrainingLog) -> dict[str, Points]:
    """Each phase's milliseconds per step, by iteration."""
    steps = log.column(*STEP_COUNTS)
    columns = {}
    for phase in NEW_TIMERS:
        logged = log.column(_timer_name(log, phase))
        columns[phase] = (
            [s and s * 1e3 for s in logged] if log.new_stack else _undo_lifetime_mean(logged, steps)
        )
    by_phase = {phase: _points(log, column) for phase, column in columns.items()}
    return {phase: points for phase, points in by_phase.items() if points}


def _undo_lifetime_mean(means: list[float | None], steps: list[float | None]) -> list[float | None]:
    """A lifetime mean understates a slowdown. Differences of its total give each iteration's."""
    values = means[:1]
    for (mean, count), (next_mean, next_count) in pairwise(zip(means, steps, strict=True)):
        if mean and count and next_mean and next_count and next_count > count:
            values.append(max((next_mean * next_count - mean * count) / (next_count - count), 0))
        else:
            values.append(next_mean)
    return values
