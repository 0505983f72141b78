"""The rules about single runs, and about how steady the machine was."""

import math
from collections.abc import Iterator
from itertools import accumulate
from statistics import median

from evaluator.analysis.rules import MEASURING, Found, Severity, named_runs, rule
from evaluator.analysis.stats import Rise, steady_rise
from evaluator.measure.samples import MAX_LISTED_EPISODES
from evaluator.result.model import PHASES, Agreement, Result, Run
from evaluator.scenarios import SCENARIOS

#: A phase drifts if it grows by this factor, and by this share of a whole step.
DRIFT_FACTOR, DRIFT_SHARE = 1.5, 0.1
#: A leak grows this much in all, and at each step by more than the few numbers that rleval keeps.
MEMORY_GROWTH_MB, LEAK_KB_PER_STEP = 3.0, 0.1
#: A page fault costs a microsecond or more, so this many per microsecond are a tenth of the time.
FAULTS_PER_US = 0.1
RESET_SHARE = 0.05
NOISY_SPREAD, BUSY_PERCENT = 1.15, 30
LOW_AGREEMENT = 0.97
#: Continuous actions differ in their last digits, so returns within this share are the same.
SAME_RETURN = 1e-3
#: Outliers are named if the mean is this far over the median, and they may be this share of it.
SKEWED_MEAN, OUTLIER_SHARE = 1.25, 0.05
#: An episode that runs out of time counts as endless from this length on.
ENDLESS_STEPS = 10_000
TRACING = (
    "tracemalloc is on in {}, which slows every Python allocation. "
    "MemoryTrackingCallbacks switches it on; `rleval doctor` measures the cost."
)


def _out_of_time(result: Result) -> Iterator[tuple[Run, str, int]]:
    """Each run whose one whole episode was cut by the clock, that news, and its steps."""
    if result.options.keys() & {"steps", "episodes"} or result.status != "complete":
        return
    for name, run in named_runs(result):
        first = run.episodes[0] if run.episodes and not run.per_worker else None
        if first and not (first.complete or first.capped):
            news = f"Episode 0 of {name} had not ended after {first.steps:,} steps"
            yield run, f"{news}, when its time was up.", first.steps


def _capped(result: Result) -> Iterator[tuple[Run, str]]:
    """Each run with an episode that reached --max-episode-steps, and that news."""
    for name, run in named_runs(result):
        if capped := next((episode for episode in run.episodes if episode.capped), None):
            where = f"at {capped.steps:,} steps by --max-episode-steps"
            yield run, f"Episode {capped.index} of {name} was cut {where}."


@rule("endless-episode", Severity.FAULT)
def endless_episode(result: Result) -> Iterator[Found]:
    fix = "Give the env a time limit (gymnasium.wrappers.TimeLimit), or RLlib's evaluation hangs."
    for run, news in _capped(result):
        if not run.env_has_time_limit:
            unknown = "Raise that to see whether it ends by itself."
            advice = unknown if "max_episode_steps" in result.options else fix
            yield Found(f"{news} {advice}", episodes=run.episode_totals["capped"])
    for run, news, steps in _out_of_time(result):
        if steps >= ENDLESS_STEPS and not run.env_has_time_limit:
            yield Found(f"{news} {fix}", steps=steps)


@rule("cut-return", Severity.CAVEAT)
def cut_return(result: Result) -> Iterator[Found]:
    for run, news in _capped(result):
        if run.env_has_time_limit:
            message = f"{news} Its return is not that of a whole episode."
            yield Found(message, episodes=run.episode_totals["capped"])


@rule("long-episode", Severity.NOTE)
def long_episode(result: Result) -> Iterator[Found]:
    if not any(e.complete or e.capped for run in result.runs for e in run.episodes):
        for run, news, steps in _out_of_time(result):
            if steps < ENDLESS_STEPS or run.env_has_time_limit:
                serial = result.command in SCENARIOS and SCENARIOS[result.command].serial
                yield Found(f"{news} --episodes 1 plays it out." if serial else news, steps=steps)


@rule("episodes-cut", Severity.NOTE)
def episodes_cut(result: Result) -> Iterator[Found]:
    for _, run in named_runs(result):
        if (count := run.episode_totals.get("complete", 0)) > MAX_LISTED_EPISODES:
            yield Found(
                f"Only the first {MAX_LISTED_EPISODES:,} of {count:,} episodes are listed; "
                "episode_totals covers all.",
                listed=MAX_LISTED_EPISODES,
            )


@rule("callback-overhead", Severity.FAULT, MEASURING)
def tracing_callback(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if run.tracemalloc and run.callbacks:
            yield Found(TRACING.format(name))


@rule("tracemalloc", Severity.CAVEAT, MEASURING)
def tracing(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if run.tracemalloc and not run.callbacks:
            yield Found(TRACING.format(name))


@rule("drift", Severity.FAULT)
def drift(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        steps = list(accumulate(point.steps for point in run.series))
        quickest = min((sum(point.us_per_step.values()) for point in run.series), default=0)
        rises = {
            phase: rise
            for phase in PHASES
            if phase != "idle"
            and (rise := steady_rise(steps, [point.us_per_step[phase] for point in run.series]))
            and rise.last >= DRIFT_FACTOR * rise.first
            and rise.last - rise.first >= DRIFT_SHARE * quickest
        }
        if rises:
            phase = max(rises, key=lambda phase: rises[phase].slope)
            first, last, slope = rises[phase]
            message = (
                f"{name} slows as it runs: {phase} grew from {first:,.0f} to {last:,.0f} us per "
                f"step, {slope * 1000:,.1f} us every 1,000 steps. Look for a list, log or cache "
                "there that is never cleared."
            )
            yield Found(message, phase=phase, first_us=first, last_us=last, us_per_step=slope)


def _leak(run: Run, result: Result) -> Rise | None:
    if result.options.get("record_actions"):  # the recorded actions grow by design
        return None
    steps = list(accumulate(point.steps for point in run.series))
    rise = steady_rise(steps, [point.rss_mb for point in run.series])
    if rise is None or rise.last - rise.first < MEMORY_GROWTH_MB:
        return None
    return rise if rise.slope * 1024 >= LEAK_KB_PER_STEP else None


@rule("memory-growth", Severity.FAULT)
def memory_growth(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if rise := _leak(run, result):
            yield Found(
                f"The memory of {name} grew from {rise.first:,.0f} to {rise.last:,.0f} MB, "
                f"{rise.slope * 1024:,.1f} kB per step. Look for something that the env, a "
                "connector or a callback keeps at every step.",
                kb_per_step=rise.slope * 1024,
            )


@rule("noisy-machine", Severity.CAVEAT)
def noisy_machine(result: Result) -> Iterator[Found]:
    spreads = [max(f) / min(f) for _, run in named_runs(result) if (f := run.figures())]
    busy = result.machine.get("busy_percent", 0)
    signs, fix = [], "Close other programs"
    if spreads and max(spreads) > NOISY_SPREAD:
        signs.append(f"The slowest repeat took {max(spreads) - 1:.0%} longer than the fastest.")
        fix += ", or raise --repeats" if result.command in SCENARIOS else ""
    if spreads and busy > BUSY_PERCENT:
        signs.append(f"The CPUs were {busy:.0f}% busy before the start.")
    if signs:
        yield Found(f"{' '.join(signs)} {fix}.", spread=max(spreads), busy_percent=busy)


@rule("page-faults", Severity.CAVEAT)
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


@rule("seeded-resets", Severity.CAVEAT, MEASURING)
def seeded_resets(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if (share := run.seconds["reset"] / sum(run.seconds.values())) > RESET_SHARE:
            yield Found(
                f"Seeded resets take {share:.0%} of the time of {name}. rleval seeds every episode "
                "so that all runs do the same work; some envs, such as Atari, reset faster without "
                "a seed.",
                share=share,
            )


def _rounded_runs(result: Result) -> Iterator[tuple[str, Agreement]]:
    """For each run below fp32: what it did, in words, and its agreement."""
    for name, run in named_runs(result):
        if (agreement := run.agreement) and run.precision != "fp32":
            earned = f", and returned {run.mean_return.value:.4g}" if run.mean_return else ""
            earned += " in episodes that were cut" if run.cut_episodes else ""
            share = f"{agreement.actions:.1%} of {agreement.samples} steps"
            yield f"{name} chose RLlib's action in {share}{earned}.", agreement


@rule("low-agreement", Severity.FAULT, each=True)
def low_agreement(result: Result) -> Iterator[Found]:
    for news, agreement in _rounded_runs(result):
        if agreement.actions < LOW_AGREEMENT:
            advice = "That is a different policy: compare the returns before you use it."
            yield Found(f"{news} {advice}", agreement=agreement.actions)


def is_one_sided(agreement: Agreement) -> bool:
    """Whether a backend that always gave the same action would count as agreeing."""
    return (agreement.commonest_action or 0) >= LOW_AGREEMENT


def one_action_text(name: str, agreement: Agreement, precision: str) -> str:
    still = "The network's outputs were compared too. " if precision == "fp32" else ""
    return (
        f"RLlib chose one and the same action in {agreement.commonest_action:.0%} of the "
        f"{agreement.samples:,} steps that {name} was checked on, so a constant would agree as "
        f"well. {still}Check it on inputs for which the action varies."
    )


@rule("one-action", Severity.CAVEAT, MEASURING)
def one_action(result: Result) -> Iterator[Found]:
    lower_precision_first = sorted(
        named_runs(result), key=lambda named: named[1].precision == "fp32"
    )
    for name, run in lower_precision_first:
        if run.agreement and is_one_sided(run.agreement):
            message = one_action_text(name, run.agreement, run.precision)
            yield Found(message, share=run.agreement.commonest_action)


@rule("low-precision", Severity.NOTE, each=True)
def low_precision(result: Result) -> Iterator[Found]:
    for news, agreement in _rounded_runs(result):
        if agreement.actions >= LOW_AGREEMENT:
            yield Found(news, agreement=agreement.actions)


@rule("outliers", Severity.CAVEAT)
def outliers(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        action = run.latency_us["action"]
        could_matter = run.outliers * action.max > OUTLIER_SHARE * action.n * action.mean
        if could_matter and action.mean > SKEWED_MEAN * action.p50:
            yield Found(
                f"{run.outliers:,} of {action.n:,} actions of {name} took over 10 times the "
                f"median, up to {action.max:,.0f} us. They are kept, and raise the mean; quote p50 "
                "and p99.",
                count=run.outliers,
            )


@rule("deadline-missed", Severity.LIMIT, each=True)
def deadline_missed(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if run.deadline and run.deadline.missed:
            fix = "Lower --rate" if run.deadline.rate_hz else "Raise --deadline-ms"
            yield Found(
                f"{name} missed the {run.deadline.deadline_ms:g} ms deadline at "
                f"{run.deadline.miss_rate:.1%} of its ticks. {fix}, or shrink the policy.",
                miss_rate=run.deadline.miss_rate,
            )


@rule("warmup-unsettled", Severity.CAVEAT, MEASURING)
def warmup_unsettled(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        times = run.figures()
        if not run.warmup_settled and (len(times) < 2 or times[0] > NOISY_SPREAD * median(times)):
            yield Found(f"The timings of {name} had not settled after warm-up. Raise --repeats.")


@rule("episodes-differ", Severity.FAULT)
def episodes_differ(result: Result) -> Iterator[Found]:
    """Greedy fp32 runs of one policy must play the same episodes."""
    why = (
        "Either that backend does not act as the first does, rounding changed an action, or the "
        "env ignores the seed given to reset()."
    )
    exact = [(name, run) for name, run in named_runs(result) if run.precision == "fp32"]
    for name, run in () if result.options.get("explore") else exact:
        first_name, first = next(pair for pair in exact if pair[1].label == run.label)
        theirs = {episode.index: episode for episode in first.episodes if episode.complete}
        differing = [
            episode.index
            for episode in run.episodes
            if episode.complete
            and (other := theirs.get(episode.index))
            and not (
                episode.steps == other.steps
                and math.isclose(episode.return_, other.return_, rel_tol=SAME_RETURN, abs_tol=1e-3)
            )
        ]
        same = run.agreement.timed_actions if run.agreement else None
        if same is not None and same < 1:
            message = f"{1 - same:.2%} of the timed actions of {name} differ from {first_name}'s."
            yield Found(f"{message} {why}", episodes=len(differing), same_actions=same)
        elif differing:
            message = (
                f"Episode {differing[0]} of {name} has another length or return than "
                f"{first_name}'s ({len(differing)} do in all)."
            )
            yield Found(f"{message} {why}", episodes=len(differing))
