"""From raw samples to the runs of a Result."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from evaluator.analysis.bottleneck import bottleneck
from evaluator.analysis.episodes import add_episodes, share_alike
from evaluator.analysis.ratios import speedup
from evaluator.analysis.stats import log_interval
from evaluator.measure.samples import RunLog, Samples, Stretch, thinned
from evaluator.result.histogram import Histogram
from evaluator.result.model import (
    ENOUGH,
    LAYOUT_KEYS,
    PHASES,
    Deadline,
    Interval,
    Latency,
    Point,
    PolicyFigures,
    Repeat,
    Run,
    Worker,
)
from evaluator.scenarios import Scenario

STATISTICS = ("mean", "p50", "p90", "p99")
OUTLIER_FACTOR = 10
MAX_POINTS = 120


def summarize_runs(logs: Sequence[RunLog]) -> list[Run]:
    runs = [_run(log) for log in logs]
    groups: dict[object, list[tuple[Run, RunLog]]] = defaultdict(list)
    for run, log in zip(runs, logs, strict=True):
        groups[run.label, log.scenario].append((run, log))
    for group in groups.values():
        _relate([run for run, _ in group], group[0][1].scenario)
        exact = [(run, log) for run, log in group if run.precision == "fp32" and log.greedy]
        for run, log in exact[1:]:
            if run.agreement:
                run.agreement.timed_actions = share_alike(exact[0][1], log)
    return runs


def _relate(runs: Sequence[Run], scenario: Scenario) -> None:
    """Set one policy's runs against each other."""
    for run in runs:
        if run is not runs[0]:
            run.speedup = speedup(runs[0], run)
        peer = next(other for other in runs if other.batch_size == run.batch_size)
        if scenario.on_workers:
            _scaling(run, runs)
        elif not scenario.closed_loop and peer is not run:
            run.speedup_like_for_like = speedup(peer, run)


def _scaling(run: Run, runs: Sequence[Run]) -> None:
    """Set the run against the smallest layout of its own backend."""
    family = [other for other in runs if other.matches(run, apart_from=LAYOUT_KEYS)]
    serial = min(family, key=lambda other: (other.workers, other.envs_per_worker))
    if serial is not run:
        run.speedup_like_for_like = speedup(serial, run)
    same_envs = [other for other in family if other.envs_per_worker == run.envs_per_worker]
    fewest = min(same_envs, key=lambda other: other.workers)
    if fewest is not run and (gain := speedup(fewest, run)):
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
    run.intervals = _intervals(repeats, run)
    run.warmup_settled = log.settled
    action = histograms["action"]
    run.outliers = action.count_above(OUTLIER_FACTOR * action.percentile(50))
    run.page_faults = sum(part.page_faults for part in every)
    run.series = _series(stretch for parts in repeats for stretch in parts[0].series)
    run.gpu, run.tracemalloc = every[-1].gpu, any(part.tracemalloc for part in every)
    run.policies = _policies(every, histograms)
    add_episodes(run, log)
    if log.scenario.on_workers:
        run.per_worker = [_worker(log, repeats, i) for i in range(len(repeats[0]))]
    if log.scenario.closed_loop and run.env is None:
        _leave_out_env(run, log)
    elif log.scenario.closed_loop:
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


def _leave_out_env(run: Run, log: RunLog) -> None:
    """Handing out recorded observations is rleval's own work, and their episodes earn nothing."""
    costs = [run.seconds, *(r.seconds for r in run.repeats), *(p.us_per_step for p in run.series)]
    for by_phase in costs:
        by_phase.update(
            other=by_phase["other"] + by_phase["env"] + by_phase["reset"], env=0, reset=0
        )
    for figures in (run.latency_us, run.distributions):
        del figures["env"]
    run.intervals = {
        k: v for k, v in run.intervals.items() if not k.startswith(("env", "episodes"))
    }
    if not log.work.rate_hz:  # then the action was alone all along
        run.latency_us["action_alone"] = run.latency_us["action"]
        for name in [name for name in run.intervals if name.startswith("action_")]:
            run.intervals[name.replace("action", "action_alone")] = run.intervals[name]
    run.mean_return, run.episodes_per_s, run.episode_totals = None, 0, {}
    kept = run.episodes if log.work.record_actions else []
    run.episodes = [episode.model_copy(update={"env_s": 0.0}) for episode in kept]


def _merged(parts: Iterable[Samples]) -> dict[Any, Histogram]:
    merged: dict[Any, Histogram] = defaultdict(Histogram)
    for part in parts:
        for key, histogram in part.histograms.items():
            if histogram.n:
                merged[key].merge(histogram)
    return dict(merged)


def _latency(histogram: Histogram) -> Latency:
    p90, p99 = (
        histogram.percentile(int(name[1:])) / 1e3 if histogram.n >= n else None
        for name, n in ENOUGH.items()
    )
    return Latency(
        n=histogram.n,
        mean=histogram.total_ns / histogram.n / 1e3,
        p50=histogram.percentile(50) / 1e3,
        p90=p90,
        p99=p99,
        max=histogram.max_ns / 1e3,
    )


def _statistics(histogram: Histogram) -> dict[str, float]:
    return _latency(histogram).model_dump(include=set(STATISTICS), exclude_none=True)


def _seconds(part: Samples, wall_ns: int) -> dict[str, float]:
    """One worker's ledger, with its wait for the last worker booked as idle."""
    waited = Counter(idle=wall_ns - part.wall_ns)
    return {phase: (part.ns[phase] + waited[phase]) / 1e9 for phase in PHASES}


def _wall_ns(parts: Sequence[Samples]) -> int:
    return max(part.wall_ns for part in parts)


def _repeat(parts: Sequence[Samples], scenario: Scenario) -> Repeat:
    wall_ns, steps = _wall_ns(parts), sum(part.steps for part in parts)
    ledgers = [_seconds(part, wall_ns) for part in parts]
    histograms = _merged(parts)
    action = _latency(histograms["action"])
    return Repeat(
        steps=steps,
        wall_s=wall_ns / 1e9,
        steps_per_s=steps * 1e9 / wall_ns,
        time_us=wall_ns / steps / 1e3 if scenario.on_workers else action.p50,
        action_us=_statistics(histograms["action"]),
        response_us=_statistics(histograms["response"]) if "response" in histograms else {},
        turns_us=[] if scenario.on_workers else [round(ns) / 1e3 for ns in parts[0].turn_p50_ns],
        seconds={phase: sum(ledger[phase] for ledger in ledgers) for phase in PHASES},
        reference_us=parts[0].fixed_workload_ns and parts[0].fixed_workload_ns / 1e3,
        complete=all(part.complete for part in parts),
    )


def _intervals(repeats: Sequence[Sequence[Samples]], run: Run) -> dict[str, Interval]:
    figures: dict[str, list[Any]] = defaultdict(list)
    overall = {"steps_per_s": run.steps_per_s, "episodes_per_s": run.episodes_per_s}
    for parts in (parts for parts in repeats if all(part.complete for part in parts)):
        seconds, histograms = _wall_ns(parts) / 1e9, _merged(parts)
        figures["steps_per_s"].append(sum(part.steps for part in parts) / seconds)
        figures["episodes_per_s"].append(sum(part.finished_episodes for part in parts) / seconds)
        for name in histograms.keys() & {"action", "action_alone", "env", "response"}:
            latency = _latency(histograms[name])
            for statistic in STATISTICS:
                figures[f"{name}_{statistic}_us"].append(getattr(latency, statistic))
                overall[f"{name}_{statistic}_us"] = getattr(run.latency_us[name], statistic)
    intervals = {name: log_interval(each) for name, each in sorted(figures.items()) if all(each)}
    # The figure over all repeats together is no mean of theirs, and can lie beyond its interval.
    for name, interval in intervals.items():
        if interval.low and interval.high:
            interval.low = min(interval.low, overall[name])
            interval.high = max(interval.high, overall[name])
    return intervals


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
        gpu=(repeats[-1][position].gpu or {}).get("uuid"),
        steps=sum(parts[position].steps for parts in repeats),
        discarded_steps=sum(parts[position].discarded_steps for parts in repeats),
        idle_s=seconds["idle"],
        seconds=seconds,
    )
