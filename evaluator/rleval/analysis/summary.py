"""From raw samples to the runs of a Result."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from rleval.analysis.episodes import add_episodes
from rleval.analysis.stats import time_interval
from rleval.analysis.undisturbed import add_undisturbed, undisturbed_turns_us
from rleval.measure.probe import BestTimes
from rleval.measure.samples import RunLog, Samples, Stretch, thinned
from rleval.result.estimates import Interval
from rleval.result.histogram import Histogram
from rleval.result.model import (
    ENOUGH,
    PHASES,
    Deadline,
    Latency,
    Point,
    PolicyFigures,
    Repeat,
    Run,
    WorkerFigures,
)
from rleval.result.yardstick import Yardstick

STATISTICS = ("mean", "p50", "p90", "p99")
OUTLIER_FACTOR = 10
MAX_POINTS = 120


def summarize(log: RunLog, yardstick: Yardstick) -> Run:
    """The figures that the runs of every scenario have."""
    run = log.run.model_copy(deep=True)
    repeats = _played(log)
    if repeats:
        run.startup["first_resets_s"] = repeats[0][0].first_resets_ns / 1e9
    run.startup_s = sum(run.startup.values())
    if not repeats:
        return run
    every = [part for parts in repeats for part in parts]
    histograms = _merged(every)
    run.distributions = {k: h for k, h in histograms.items() if isinstance(k, str)}
    run.latency_us = {name: latency_of(h) for name, h in run.distributions.items()}
    run.repeats = [_repeat(parts, yardstick, log.best_times) for parts in repeats]
    run.steps = sum(part.steps for part in every)
    run.discarded_steps = sum(part.discarded_steps for part in every)
    run.wall_s = sum(repeat.wall_s for repeat in run.repeats)
    run.steps_per_s = run.steps / run.wall_s
    run.episodes_per_s = sum(part.finished_episodes for part in every) / run.wall_s
    run.seconds = {phase: sum(r.seconds[phase] for r in run.repeats) for phase in PHASES}
    run.intervals = _intervals(repeats, run)
    run.explores = not log.greedy
    run.warmup_settled = log.settled
    run.one_copy = any(part.one_copy for part in every)
    if pins := {part.pinned for part in every} - {None}:
        run.pinned = all(pins)
    run.turns_per_block = log.turns_per_block
    if log.whole_episode:
        run.episode_turns_us = yardstick.turns_us(log.whole_episode.turn_p50_ns)
        run.episode_undisturbed_turns_us = undisturbed_turns_us(log.whole_episode, log.best_times)
    add_undisturbed(run, log)
    action = histograms["action"]
    run.outliers = action.count_above(OUTLIER_FACTOR * action.percentile(50))
    run.page_faults = sum(part.page_faults for part in every)
    run.series = _series(stretch for parts in repeats for stretch in parts[0].series)
    run.gpu = every[-1].gpu or run.gpu
    run.tracemalloc = any(part.tracemalloc for part in every)
    run.policies = _policies(every, histograms)
    add_episodes(run, log)
    if log.work.deadline_ms:
        missed = sum(part.missed_deadlines for part in every)
        ticks = action.n
        run.deadline = Deadline(
            rate_hz=log.work.rate_hz,
            deadline_ms=log.work.deadline_ms,
            ticks=ticks,
            missed=missed,
            miss_rate=missed / ticks,
        )
    return run


def per_worker(log: RunLog) -> list[WorkerFigures]:
    repeats = _played(log)
    return [_worker(log, repeats, position) for position in range(len(repeats[0]))]


def _played(log: RunLog) -> list[list[Samples]]:
    return [parts for parts in log.repeats if sum(part.steps for part in parts)]


def _merged(parts: Iterable[Samples]) -> dict[Any, Histogram]:
    merged: dict[Any, Histogram] = defaultdict(Histogram)
    for part in parts:
        for key, histogram in part.histograms.items():
            if histogram.n:
                merged[key].merge(histogram)
    return dict(merged)


def latency_of(histogram: Histogram) -> Latency:
    def tail(percent: int) -> float | None:
        if histogram.n < ENOUGH[f"p{percent}"]:
            return None
        return histogram.percentile(percent) / 1e3

    return Latency(
        n=histogram.n,
        mean=histogram.total_ns / histogram.n / 1e3,
        p50=histogram.percentile(50) / 1e3,
        p90=tail(90),
        p99=tail(99),
        max=histogram.max_ns / 1e3,
    )


def _statistics(histogram: Histogram) -> dict[str, float]:
    return latency_of(histogram).model_dump(include=set(STATISTICS), exclude_none=True)


def _seconds(part: Samples, wall_ns: int) -> dict[str, float]:
    """One worker's ledger, with its wait for the last worker booked as idle."""
    waited = Counter(idle=wall_ns - part.wall_ns)
    return {phase: (part.ns[phase] + waited[phase]) / 1e9 for phase in PHASES}


def _wall_ns(parts: Sequence[Samples]) -> int:
    return max(part.wall_ns for part in parts)


def _repeat(parts: Sequence[Samples], yardstick: Yardstick, best: BestTimes | None) -> Repeat:
    wall_ns = _wall_ns(parts)
    steps = sum(part.steps for part in parts)
    ledgers = [_seconds(part, wall_ns) for part in parts]
    histograms = _merged(parts)
    action = latency_of(histograms["action"])
    return Repeat(
        steps=steps,
        wall_s=wall_ns / 1e9,
        steps_per_s=steps * 1e9 / wall_ns,
        time_us=yardstick.repeat_us(wall_ns / steps / 1e3, action),
        action_us=_statistics(histograms["action"]),
        response_us=_statistics(histograms["response"]) if "response" in histograms else {},
        rough_p99_us={
            name: histograms[name].percentile(99) / 1e3
            for name in ("action", "response")
            if name in histograms and histograms[name].n < ENOUGH["p99"]
        },
        turns_us=yardstick.turns_us(parts[0].turn_p50_ns),
        undisturbed_turns_us=undisturbed_turns_us(parts[0], best),
        seconds={phase: sum(ledger[phase] for ledger in ledgers) for phase in PHASES},
        reference_us=parts[0].fixed_workload_ns and parts[0].fixed_workload_ns / 1e3,
        complete=all(part.complete for part in parts),
    )


def _intervals(repeats: Sequence[Sequence[Samples]], run: Run) -> dict[str, Interval]:
    figures: dict[str, list[Any]] = defaultdict(list)
    overall = {"steps_per_s": run.steps_per_s, "episodes_per_s": run.episodes_per_s or 0}
    for parts in repeats:
        if not all(part.complete for part in parts):
            continue
        seconds = _wall_ns(parts) / 1e9
        histograms = _merged(parts)
        figures["steps_per_s"].append(sum(part.steps for part in parts) / seconds)
        figures["episodes_per_s"].append(sum(part.finished_episodes for part in parts) / seconds)
        for name in histograms.keys() & {"action", "action_alone", "env", "response"}:
            latency = latency_of(histograms[name])
            for statistic in STATISTICS:
                figures[f"{name}_{statistic}_us"].append(getattr(latency, statistic))
                overall[f"{name}_{statistic}_us"] = getattr(run.latency_us[name], statistic)
    intervals = {name: time_interval(each) for name, each in sorted(figures.items()) if all(each)}
    # The figure over all repeats together is no mean of theirs, and can lie beyond its interval.
    for name, interval in intervals.items():
        if interval.low and interval.high:
            interval.low = min(interval.low, overall[name])
            interval.high = max(interval.high, overall[name])
    return intervals


def _series(stretches: Iterable[Stretch]) -> list[Point]:
    points = []
    elapsed = 0
    for stretch in thinned(list(stretches), MAX_POINTS):
        elapsed += sum(stretch.ns)
        costs = {
            p: round(ns / stretch.steps / 1e3, 3) for p, ns in zip(PHASES, stretch.ns, strict=True)
        }
        rss_mb = round(stretch.rss_bytes / 2**20, 2)
        points.append(
            Point(t_s=elapsed / 1e9, steps=stretch.steps, us_per_step=costs, rss_mb=rss_mb)
        )
    return points


def _policies(
    parts: Sequence[Samples], histograms: dict[Any, Histogram]
) -> dict[str, PolicyFigures]:
    steps = sum((part.agent_steps for part in parts), Counter[str]())
    return {
        policy: PolicyFigures(
            agent_steps=count,
            latency_us={
                key[1]: latency_of(histogram)
                for key, histogram in histograms.items()
                if isinstance(key, tuple) and key[0] == policy
            },
        )
        for policy, count in sorted(steps.items())
    }


def _worker(log: RunLog, repeats: Sequence[Sequence[Samples]], position: int) -> WorkerFigures:
    ledgers = [_seconds(parts[position], _wall_ns(parts)) for parts in repeats]
    seconds = {phase: sum(ledger[phase] for ledger in ledgers) for phase in PHASES}
    return WorkerFigures(
        worker=position + 1 if log.run.workers else 0,
        node=log.nodes[position],
        gpu=(repeats[-1][position].gpu or {}).get("uuid"),
        steps=sum(parts[position].steps for parts in repeats),
        discarded_steps=sum(parts[position].discarded_steps for parts in repeats),
        idle_s=seconds["idle"],
        seconds=seconds,
    )
