"""From raw samples to the runs of a Result."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from evaluator.analysis.bottleneck import bottleneck
from evaluator.analysis.stats import log_interval, mean_interval, paired_speedup
from evaluator.measure.samples import RunLog, Samples, Stretch, thinned
from evaluator.result.histogram import Histogram
from evaluator.result.model import (
    LAYOUT_KEYS,
    PHASES,
    Deadline,
    Episode,
    Interval,
    Latency,
    Point,
    PolicyFigures,
    Repeat,
    Run,
    Worker,
)
from evaluator.scenarios import Scenario

#: The samples that a percentile needs, by MLPerf's rule.
ENOUGH = {90: 64, 99: 662}
OUTLIER_FACTOR = 10
MAX_POINTS = 120


def summarize_runs(logs: Sequence[RunLog]) -> list[Run]:
    runs = [_run(log) for log in logs]
    for position, (run, log) in enumerate(zip(runs, logs, strict=True)):
        pairs = zip(runs[:position], logs, strict=False)
        earlier = [other for other, its in pairs if its.scenario == log.scenario]
        if earlier:
            run.speedup = paired_speedup(earlier[0].figures(), run.figures())
        if not log.scenario.closed_loop:
            if peer := next((r for r in earlier if r.batch_size == run.batch_size), None):
                run.speedup_like_for_like = paired_speedup(peer.figures(), run.figures())
        elif log.scenario.on_workers:
            _scaling(run, runs)
    return runs


def _scaling(run: Run, runs: Sequence[Run]) -> None:
    """Set the run against the smallest layout of its own backend."""
    family = [other for other in runs if other.matches(run, apart_from=LAYOUT_KEYS)]
    serial = min(family, key=lambda other: (other.workers, other.envs_per_worker))
    if serial is not run:
        run.speedup_like_for_like = paired_speedup(serial.figures(), run.figures())
    same_envs = [other for other in family if other.envs_per_worker == run.envs_per_worker]
    fewest = min(same_envs, key=lambda other: other.workers)
    if fewest is not run and (gain := paired_speedup(fewest.figures(), run.figures())):
        run.efficiency = gain.ratio * max(1, fewest.workers) / max(1, run.workers)


def _run(log: RunLog) -> Run:
    run = log.run.model_copy(deep=True)
    repeats = [parts for parts in log.repeats if sum(part.steps for part in parts)]
    if repeats:
        run.startup["first_resets_s"] = repeats[0][0].first_resets_ns / 1e9
    run.startup_s = sum(run.startup.values())
    if not repeats:
        return run
    every = [part for parts in repeats for part in parts]
    histograms = _merged(every)
    run.distributions = {k: h for k, h in histograms.items() if isinstance(k, str)}
    run.latency_us = {name: _latency(h) for name, h in run.distributions.items()}
    run.repeats = [_repeat(parts, log.scenario) for parts in repeats]
    run.steps = sum(part.steps for part in every)
    run.discarded_steps = sum(part.discarded_steps for part in every)
    run.wall_s = sum(repeat.wall_s for repeat in run.repeats)
    run.steps_per_s = run.steps / run.wall_s
    run.episodes_per_s = sum(part.finished_episodes for part in every) / run.wall_s
    run.seconds = {phase: sum(r.seconds[phase] for r in run.repeats) for phase in PHASES}
    run.intervals = _intervals(repeats)
    action = histograms["action"]
    run.outliers = action.count_above(OUTLIER_FACTOR * action.percentile(50))
    run.page_faults = sum(part.page_faults for part in every)
    run.series = _series(stretch for parts in repeats for stretch in parts[0].series)
    run.gpu, run.tracemalloc = every[-1].gpu, any(part.tracemalloc for part in every)
    run.policies = _policies(every, histograms)
    _add_episodes(run, log, [log.whole_episode] if log.whole_episode else repeats[0])
    if log.scenario.on_workers:
        run.per_worker = [_worker(log, repeats, i) for i in range(len(repeats[0]))]
    if log.scenario.closed_loop:
        run.bottleneck = bottleneck(run)
    if log.work.deadline_ms:
        missed, ticks = sum(part.missed_deadlines for part in every), action.n
        run.deadline = Deadline(
            rate_hz=log.work.rate_hz,
            deadline_ms=log.work.deadline_ms,
            ticks=ticks,
            missed=missed,
            miss_rate=missed / ticks,
        )
    return run


def _merged(parts: Iterable[Samples]) -> dict[Any, Histogram]:
    merged: dict[Any, Histogram] = defaultdict(Histogram)
    for part in parts:
        for key, histogram in part.histograms.items():
            if histogram.n:
                merged[key].merge(histogram)
    return dict(merged)


def _latency(histogram: Histogram) -> Latency:
    p90, p99 = (
        histogram.percentile(p) / 1e3 if histogram.n >= n else None for p, n in ENOUGH.items()
    )
    return Latency(
        n=histogram.n,
        mean=histogram.total_ns / histogram.n / 1e3,
        p50=histogram.percentile(50) / 1e3,
        p90=p90,
        p99=p99,
        max=histogram.max_ns / 1e3,
    )


def _seconds(part: Samples, wall_ns: int) -> dict[str, float]:
    """One worker's ledger, with its wait for the last worker booked as idle."""
    waited = Counter(idle=wall_ns - part.wall_ns)
    return {phase: (part.ns[phase] + waited[phase]) / 1e9 for phase in PHASES}


def _wall_ns(parts: Sequence[Samples]) -> int:
    return max(part.wall_ns for part in parts)


def _repeat(parts: Sequence[Samples], scenario: Scenario) -> Repeat:
    wall_ns, steps = _wall_ns(parts), sum(part.steps for part in parts)
    ledgers = [_seconds(part, wall_ns) for part in parts]
    time_ns = wall_ns / steps if scenario.on_workers else _merged(parts)["action"].percentile(50)
    return Repeat(
        steps=steps,
        wall_s=wall_ns / 1e9,
        steps_per_s=steps * 1e9 / wall_ns,
        time_us=time_ns / 1e3,
        seconds={phase: sum(ledger[phase] for ledger in ledgers) for phase in PHASES},
        reference_us=parts[0].fixed_workload_ns and parts[0].fixed_workload_ns / 1e3,
        complete=all(part.complete for part in parts),
    )


def _intervals(repeats: Sequence[Sequence[Samples]]) -> dict[str, Interval]:
    figures: dict[str, list[Any]] = defaultdict(list)
    for parts in (parts for parts in repeats if all(part.complete for part in parts)):
        seconds, histograms = _wall_ns(parts) / 1e9, _merged(parts)
        figures["steps_per_s"].append(sum(part.steps for part in parts) / seconds)
        figures["episodes_per_s"].append(sum(part.finished_episodes for part in parts) / seconds)
        for name in histograms.keys() & {"action", "env", "response"}:
            latency = _latency(histograms[name])
            for statistic in ("mean", "p50", "p90", "p99"):
                figures[f"{name}_{statistic}_us"].append(getattr(latency, statistic))
    return {name: log_interval(values) for name, values in sorted(figures.items()) if all(values)}


def _series(stretches: Iterable[Stretch]) -> list[Point]:
    points, elapsed = [], 0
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
                key[1]: _latency(histogram)
                for key, histogram in histograms.items()
                if isinstance(key, tuple) and key[0] == policy
            },
        )
        for policy, count in sorted(steps.items())
    }


def _worker(log: RunLog, repeats: Sequence[Sequence[Samples]], position: int) -> Worker:
    ledgers = [_seconds(parts[position], _wall_ns(parts)) for parts in repeats]
    seconds = {phase: sum(ledger[phase] for ledger in ledgers) for phase in PHASES}
    return Worker(
        worker=position + 1 if log.run.workers else 0,
        node=log.nodes[position],
        steps=sum(parts[position].steps for parts in repeats),
        discarded_steps=sum(parts[position].discarded_steps for parts in repeats),
        idle_s=seconds["idle"],
        seconds=seconds,
    )


def _add_episodes(run: Run, log: RunLog, parts: Sequence[Samples]) -> None:
    played = sorted((e for part in parts for e in part.episodes), key=lambda e: e.number)
    run.episodes = [
        Episode(
            index=episode.number,
            seed=log.work.seed + episode.number,
            steps=episode.steps,
            action_s=episode.action_ns / 1e9,
            env_s=episode.env_ns / 1e9,
            complete=episode.complete,
            capped=episode.capped,
            actions=episode.actions,
            **{"return": episode.total_reward},
        )
        for episode in played
    ]
    if not played:
        return
    run.episode_totals = {
        "complete": sum(part.finished_episodes for part in parts),
        "capped": sum(part.capped_episodes for part in parts),
        "steps": sum(part.steps for part in parts),
        "return": sum(part.total_reward for part in parts),
    }
    ended = {e.index: e.return_ for e in run.episodes if e.complete or e.capped}
    count = next(index for index in range(len(ended) + 1) if index not in ended)
    if count != log.work.episodes and count != len(played):
        # Short episodes finish first, so count only the rounds that every env has finished.
        count -= count % (len(parts) * max(1, run.envs_per_worker))
    if count:
        run.mean_return = mean_interval([ended[index] for index in range(count)])
