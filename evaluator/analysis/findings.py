"""What a user should know about a measurement, each with its evidence and what to change."""

from collections.abc import Iterator
from itertools import accumulate

from evaluator.analysis.bottleneck import bottleneck_findings
from evaluator.analysis.gpu_verdict import gpu_verdicts
from evaluator.analysis.stats import steady_rise
from evaluator.measure.samples import MAX_LISTED_EPISODES
from evaluator.result.model import PHASES, Finding, Result, Run
from evaluator.result.names import run_names

#: A phase drifts if it grows by this factor, and by this share of a whole step.
DRIFT_FACTOR, DRIFT_SHARE = 1.5, 0.1
MEMORY_GROWTH_MB = 3.0
#: A page fault costs a microsecond or more, so this many per microsecond are a tenth of the time.
FAULTS_PER_US = 0.1
RESET_SHARE = 0.05
NOISY_SPREAD, BUSY_PERCENT = 1.15, 30
LOW_AGREEMENT = 0.97
#: Outliers are named if the mean is this far over the median, and they may be this share of it.
SKEWED_MEAN, OUTLIER_SHARE = 1.25, 0.05
#: An episode that runs out of time counts as endless from this length on.
ENDLESS_STEPS = 10_000


def findings_for(result: Result) -> list[Finding]:
    runs = [run for run in result.runs if run.steps]
    found = bottleneck_findings(runs) + gpu_verdicts(runs)
    for name, run in zip(run_names(runs), runs, strict=True):
        for check in (_episodes, _drift, _memory, _paging, _resets, _accuracy, _tail, _tracing):
            found += check(name, run, result)
    found += [*_noise(result, runs), *_unequal_episodes(result, runs)]
    # One of each kind is enough, except where each run's figure is the point.
    seen: dict[object, Finding] = {}
    for finding in found:
        each = finding.code in ("gpu-verdict", "low-precision", "low-agreement", "deadline-missed")
        seen.setdefault(finding.message if each else finding.code, finding)
    return list(seen.values())


def finding(code: str, message: str, **evidence: object) -> Finding:
    return Finding(code=code, message=message, evidence=evidence)


def _episodes(name: str, run: Run, result: Result) -> Iterator[Finding]:
    whole = not (result.options.get("steps") or result.options.get("episodes"))
    whole = whole and result.command != "throughput" and result.status == "complete"
    fix = "Give the env a time limit (gymnasium.wrappers.TimeLimit), or RLlib's evaluation hangs."
    if capped := [episode for episode in run.episodes if episode.capped]:
        message = (
            f"Episode {capped[0].index} of {name} was cut at {capped[0].steps:,} steps by "
            f"--max-episode-steps. {fix}"
        )
        yield finding("endless-episode", message, episodes=run.episode_totals["capped"])
    elif whole and run.episodes and not run.episodes[0].complete:
        steps = run.episodes[0].steps
        message = f"Episode 0 of {name} had not ended after {steps:,} steps, when its time was up."
        if steps >= ENDLESS_STEPS:
            yield finding("endless-episode", f"{message} {fix}", steps=steps)
        else:
            fix = "`rleval latency --episodes 1` plays it out."
            yield finding("long-episode", f"{message} {fix}", steps=steps)
    if (count := run.episode_totals.get("complete", 0)) > MAX_LISTED_EPISODES:
        message = (
            f"Only the first {MAX_LISTED_EPISODES:,} of {count:,} episodes are listed; "
            "episode_totals covers all."
        )
        yield finding("episodes-cut", message, listed=MAX_LISTED_EPISODES)


def _drift(name: str, run: Run, result: Result) -> Iterator[Finding]:
    steps = list(accumulate(point.steps for point in run.series))
    totals = sorted(sum(point.us_per_step.values()) for point in run.series)
    rises = {
        phase: rise
        for phase in PHASES
        if phase != "idle"
        and (rise := steady_rise(steps, [point.us_per_step[phase] for point in run.series]))
        and rise.last >= DRIFT_FACTOR * rise.first
        and rise.last - rise.first >= DRIFT_SHARE * totals[0]
    }
    if rises:
        phase = max(rises, key=lambda phase: rises[phase].slope)
        first, last, slope = rises[phase]
        message = (
            f"{name} slows as it runs: {phase} grew from {first:,.0f} to {last:,.0f} us per step, "
            f"{slope * 1000:,.1f} us every 1,000 steps. Look for a list, log or cache there that "
            "is never cleared."
        )
        yield finding(
            "drift", message, phase=phase, first_us=first, last_us=last, us_per_step=slope
        )


def _memory(name: str, run: Run, result: Result) -> Iterator[Finding]:
    steps = list(accumulate(point.steps for point in run.series))
    rise = steady_rise(steps, [point.rss_mb for point in run.series])
    if (
        rise
        and rise.last - rise.first >= MEMORY_GROWTH_MB
        and not result.options.get("record_actions")
    ):
        message = (
            f"The memory of {name} grew from {rise.first:,.0f} to {rise.last:,.0f} MB, "
            f"{rise.slope * 1024:,.1f} kB per step. Look for something that the env, a connector "
            "or a callback keeps at every step."
        )
        yield finding("memory-growth", message, kb_per_step=rise.slope * 1024)


def _paging(name: str, run: Run, result: Result) -> Iterator[Finding]:
    costly = run.page_faults > FAULTS_PER_US * sum(run.seconds.values()) * 1e6
    if costly and not any(_memory(name, run, result)):  # a leak faults too
        per_step = run.page_faults / (run.steps + run.discarded_steps)
        message = (
            f"{name} takes {per_step:,.0f} page faults per step: the allocator returns large "
            "buffers to the system after each call. That cost varies between processes. To time "
            "it without, set MALLOC_TRIM_THRESHOLD_=1000000000 MALLOC_MMAP_THRESHOLD_=33554432."
        )
        yield finding("page-faults", message, per_step=per_step)


def _resets(name: str, run: Run, result: Result) -> Iterator[Finding]:
    if (share := run.seconds["reset"] / sum(run.seconds.values())) > RESET_SHARE:
        message = (
            f"Seeded resets take {share:.0%} of the time of {name}. rleval seeds every episode so "
            "that all runs do the same work; some envs, such as Atari, reset faster without a seed."
        )
        yield finding("seeded-resets", message, share=share)


def _accuracy(name: str, run: Run, result: Result) -> Iterator[Finding]:
    if run.agreement and run.precision != "fp32":
        share, low = run.agreement.actions, run.agreement.actions < LOW_AGREEMENT
        earned = f", and returned {run.mean_return.value:.4g}" if run.mean_return else ""
        message = (
            f"{name} chose RLlib's action in {share:.1%} of {run.agreement.samples} steps{earned}."
        )
        advice = " That is a different policy: compare returns over more --episodes." * low
        yield finding(
            "low-agreement" if low else "low-precision", message + advice, agreement=share
        )


def _tail(name: str, run: Run, result: Result) -> Iterator[Finding]:
    action = run.latency_us["action"]
    could_matter = run.outliers * action.max > OUTLIER_SHARE * action.n * action.mean
    if could_matter and action.mean > SKEWED_MEAN * action.p50:
        message = (
            f"{run.outliers:,} of {action.n:,} actions of {name} took over 10 times the median, up "
            f"to {action.max:,.0f} us. They are kept, and raise the mean; quote p50 and p99."
        )
        yield finding("outliers", message, count=run.outliers)
    if run.deadline and run.deadline.missed:
        message = (
            f"{name} missed the {run.deadline.deadline_ms:g} ms deadline at "
            f"{run.deadline.miss_rate:.1%} of its ticks. Lower --rate, or use a faster backend."
        )
        yield finding("deadline-missed", message, miss_rate=run.deadline.miss_rate)


def _tracing(name: str, run: Run, result: Result) -> Iterator[Finding]:
    if run.tracemalloc and result.command != "doctor":
        message = (
            f"tracemalloc is on in {name}, which slows every Python allocation. "
            "MemoryTrackingCallbacks switches it on; `rleval doctor` measures the cost."
        )
        yield finding("callback-overhead" if run.callbacks else "tracemalloc", message)


def _noise(result: Result, runs: list[Run]) -> Iterator[Finding]:
    spread = max((max(f) / min(f) for run in runs if (f := run.figures())), default=1.0)
    busy = result.machine.get("busy_percent", 0)
    if runs and (spread > NOISY_SPREAD or busy > BUSY_PERCENT):
        fix = "Close other programs" + ", or raise --repeats" * (result.command != "doctor")
        message = (
            f"The slowest repeat took {spread - 1:.0%} longer than the fastest, and the CPUs were "
            f"{busy:.0f}% busy before the start. {fix}."
        )
        yield finding("noisy-machine", message, spread=spread, busy_percent=busy)


def _unequal_episodes(result: Result, runs: list[Run]) -> Iterator[Finding]:
    lengths: dict[int, set[int]] = {}
    for run in runs:
        for episode in run.episodes if run.precision == "fp32" else ():
            lengths.setdefault(episode.index, set()).update([episode.steps] * episode.complete)
    differing = [index for index, seen in lengths.items() if len(seen) > 1]
    if differing and not result.options.get("explore"):
        message = (
            f"Episode {min(differing)} differs between runs ({len(differing)} do in all). Either "
            "rounding changed an action, or the env ignores the seed given to reset()."
        )
        yield finding("episodes-differ", message, episodes=len(differing))
