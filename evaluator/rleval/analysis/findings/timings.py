"""The rules about the timings of single runs, and about how steady the machine was."""

from collections.abc import Iterator
from itertools import accumulate
from statistics import median

from rleval.analysis.findings.registry import MEASURING, Found, named_runs, rule
from rleval.analysis.stats import TREND_POINTS, Rise, steady_rise
from rleval.options.declarations import MAX_LISTED_EPISODES, declared_for
from rleval.result.model import ACTION_PHASES, PHASES, Result, Run

#: A phase drifts if it grows by this factor, and by this share of a whole step.
DRIFT_FACTOR, DRIFT_SHARE = 1.5, 0.1
#: A leak grows this much in all, and at each step by more than the few numbers that rleval keeps.
MEMORY_GROWTH_MB, LEAK_KB_PER_STEP = 3.0, 0.1
#: rleval's own record of an episode takes up to this much.
RECORD_KB = 2.5
#: A page fault costs a microsecond or more, so this many per microsecond are a tenth of the time.
FAULTS_PER_US = 0.1
RESET_SHARE = 0.05
NOISY_SPREAD = 1.15
BUSY_PERCENT = 30
#: Outliers are named if the mean is this far over the median, and they may be this share of it.
SKEWED_MEAN, OUTLIER_SHARE = 1.25, 0.05
TRACING = (
    "tracemalloc is on in {}, which slows every Python allocation. "
    "MemoryTrackingCallbacks switches it on; `rleval doctor` measures the cost."
)


@rule("callback-overhead", MEASURING)
def tracing_callback(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if run.tracemalloc and run.callbacks:
            yield Found(TRACING.format(name))


@rule("tracemalloc", MEASURING)
def tracing(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if run.tracemalloc and not run.callbacks:
            yield Found(TRACING.format(name))


def is_drift(rise: Rise, whole_step: float) -> bool:
    """Whether a phase grew by enough to matter, given the time of a whole step."""
    growth = rise.last - rise.first
    return rise.last >= DRIFT_FACTOR * rise.first and growth >= DRIFT_SHARE * whole_step


@rule("drift")
def drift(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        steps = list(accumulate(point.steps for point in run.series))
        quickest = min((sum(point.us_per_step.values()) for point in run.series), default=0)
        rises = {}
        for phase in PHASES:
            rise = steady_rise(steps, [point.us_per_step[phase] for point in run.series])
            if phase != "idle" and rise and is_drift(rise, quickest):
                rises[phase] = rise
        if rises:
            phase = max(rises, key=lambda phase: rises[phase].slope)
            first, last, slope = rises[phase]
            message = (
                f"{name} slows as it runs: {phase} grew from {first:,.0f} to {last:,.0f} us per "
                f"step, {slope * 1000:,.1f} us every 1,000 steps. Look for a list, log or cache "
                "there that is never cleared."
            )
            found = Found(message, phase=phase, first_us=first, last_us=last, us_per_step=slope)
            yield found.about(run.label, harmless=not rises.keys() & set(ACTION_PHASES))
        if not rises.keys() & set(ACTION_PHASES) and (rise := _rising_medians(run)):
            message = (
                f"{name} slows as it runs: over its repeats, the median action grew from "
                f"{rise.first:,.0f} to {rise.last:,.0f} us. Look for a list, log or cache that is "
                "never cleared."
            )
            found = Found(message, phase="action", first_us=rise.first, last_us=rise.last)
            yield found.about(run.label)


def _rising_medians(run: Run) -> Rise | None:
    """On a busy machine, stalls hide a rise in the means. A server's repeats differ in load."""
    medians = [each.action_us["p50"] for each in run.repeats if "p50" in each.action_us]
    if run.undisturbed and len(run.undisturbed.over_time_us) >= TREND_POINTS:
        medians = run.undisturbed.over_time_us
    rise = None if run.capacity else steady_rise(range(len(medians)), medians)
    return rise if rise and rise.last >= DRIFT_FACTOR * rise.first else None


def _leak(run: Run, result: Result) -> Rise | None:
    if result.options.get("record_actions"):  # the recorded actions grow by design
        return None
    steps = list(accumulate(point.steps for point in run.series))
    rise = steady_rise(steps, [point.rss_mb for point in run.series])
    if rise is None or rise.last - rise.first < MEMORY_GROWTH_MB:
        return None
    records = min((run.episodes_per_s or 0) * run.wall_s, MAX_LISTED_EPISODES * len(run.repeats))
    own_kb_per_step = RECORD_KB * records / max(run.steps, 1)
    return rise if rise.slope * 1024 >= LEAK_KB_PER_STEP + own_kb_per_step else None


@rule("memory-growth")
def memory_growth(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if rise := _leak(run, result):
            yield Found(
                f"The memory of {name} grew from {rise.first:,.0f} to {rise.last:,.0f} MB, "
                f"{rise.slope * 1024:,.1f} kB per step. Look for something that the env, a "
                "connector or a callback keeps at every step.",
                kb_per_step=rise.slope * 1024,
            )


@rule("noisy-machine")
def noisy_machine(result: Result) -> Iterator[Found]:
    """Of figures that count every call. Undisturbed times have `no-quiet-moment` instead."""
    by_run = [run.figures() for _, run in named_runs(result) if not run.undisturbed]
    spreads = [max(times) / min(times) for times in by_run if times]
    busy = result.machine.get("busy_percent", 0)
    signs = []
    fix = "Close other programs"
    if spreads and max(spreads) > NOISY_SPREAD:
        signs.append(f"The slowest repeat took {max(spreads) - 1:.0%} longer than the fastest.")
        if "repeats" in declared_for(result.command):
            fix += ", or raise --repeats"
    if spreads and busy > BUSY_PERCENT:
        signs.append(f"The CPUs were {busy:.0f}% busy before the start.")
    if signs:
        yield Found(f"{' '.join(signs)} {fix}.", spread=max(spreads), busy_percent=busy)


@rule("no-quiet-moment")
def no_quiet_moment(result: Result) -> Iterator[Found]:
    lacking = [
        run for _, run in named_runs(result) if run.undisturbed and not run.undisturbed.is_enough
    ]
    if lacking:
        share = min(run.undisturbed_share or 0 for run in lacking)
        yield Found(
            f"Other programs disturbed up to {1 - share:.0%} of a run's calls, so the times are "
            "from the least disturbed ones. Close other programs, measure again later, or raise "
            "--repeats.",
            undisturbed_share=share,
        )


@rule("page-faults")
def page_faults(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        costly = run.page_faults > FAULTS_PER_US * sum(run.seconds.values()) * 1e6
        if costly and not _leak(run, result):  # a leak faults too
            per_step = run.page_faults / (run.steps + run.discarded_steps)
            message = (
                f"{name} takes {per_step:,.0f} page faults per step: the allocator returns large "
                "buffers to the system after each call. That cost varies between processes. To "
                "time it without, set MALLOC_TRIM_THRESHOLD_=1000000000 "
                "MALLOC_MMAP_THRESHOLD_=33554432."
            )
            yield Found(message, per_step=per_step)


@rule("seeded-resets", MEASURING)
def seeded_resets(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if (share := run.seconds["reset"] / sum(run.seconds.values())) > RESET_SHARE:
            yield Found(
                f"Resetting the env takes {share:.0%} of the whole loop of {name}, which lowers "
                "its steps per second but is no part of an action. rleval seeds every episode so "
                "that all runs do the same work; some envs, such as Atari, reset faster without a "
                "seed.",
                share=share,
            )


@rule("outliers")
def outliers(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        action = run.latency_us["action"]
        could_matter = run.outliers * action.max > OUTLIER_SHARE * action.n * action.mean
        if could_matter and action.mean > SKEWED_MEAN * action.p50:
            advice = "Other programs may be the cause." if run.raised_by else "Quote p50 and p99."
            yield Found(
                f"{run.outliers:,} of {action.n:,} actions of {name} took over 10 times the "
                f"median, up to {action.max:,.0f} us. They are kept, and raise the mean. {advice}",
                count=run.outliers,
            )


@rule("warmup-unsettled", MEASURING)
def warmup_unsettled(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        times = run.figures()
        if not run.warmup_settled and (len(times) < 2 or times[0] > NOISY_SPREAD * median(times)):
            yield Found(f"The timings of {name} had not settled after warm-up. Raise --repeats.")


@rule("called-from-python", MEASURING)
def called_from_python(result: Result) -> Iterator[Found]:
    if any(run.backend == "c" for _, run in named_runs(result)):
        yield Found(
            "The times of c include the call from Python, which can take longer than a small "
            "policy. The selftest.c that `rleval export` writes times the C alone, on any machine."
        )
