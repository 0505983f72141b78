"""The tables of the measuring commands."""

from collections.abc import Callable, Sequence

from evaluator.report.document import Table
from evaluator.report.numbers import exact, figure, times, with_interval
from evaluator.result.model import ACTION_PHASES, PHASES, Run
from evaluator.result.names import run_names

MAX_EPISODE_ROWS = 10
Column = Callable[[Run], str]


def _table(title: str, runs: Sequence[Run], columns: dict[str, Column]) -> Table:
    rows = [
        [name, *(column(run) for column in columns.values())]
        for name, run in zip(run_names(runs), runs, strict=True)
    ]
    return Table(title, ["run", *columns], rows)


def _statistic(name: str, statistic: str, interval: bool = True) -> Column:
    def cell(run: Run) -> str:
        value = getattr(run.latency_us.get(name), statistic, None)
        return with_interval(
            value, run.intervals.get(f"{name}_{statistic}_us") if interval else None
        )

    return cell


def _distribution(name: str) -> dict[str, Column]:
    return {statistic: _statistic(name, statistic) for statistic in ("p50", "mean", "p90", "p99")}


def steps_per_s(run: Run) -> str:
    return with_interval(run.steps_per_s, run.intervals.get("steps_per_s"))


def _agreement(run: Run) -> str:
    return f"{run.agreement.actions:.1%}" if run.agreement else ""


def _mean_return(run: Run) -> str:
    if run.mean_return is None or run.mean_return.low is None:
        return exact(run.mean_return.value) if run.mean_return else ""
    return with_interval(run.mean_return.value, run.mean_return)


def _per_step(phase: str) -> Column:
    def cell(run: Run) -> str:
        spent = run.seconds.get(phase, 0) * 1e6 / (run.steps + run.discarded_steps)
        return figure(round(spent, 2)) if spent else ""

    return cell


def phases(runs: Sequence[Run]) -> Table:
    return _table("Mean time per env step, by phase (us)", runs, {p: _per_step(p) for p in PHASES})


def startup(runs: Sequence[Run]) -> Table:
    def part(name: str) -> Column:
        return lambda run: figure(run.startup[name], 2) if name in run.startup else ""

    return _table(
        "Outside the timings",
        runs,
        {
            "start-up (s)": lambda run: figure(run.startup_s, 2),
            "of it export": part("export_s"),
            "compile": part("compile_s"),
            "warm-up": part("warmup_s"),
            "first call (us)": lambda run: figure(run.first_call_us, 2),
        },
    )


def _action(runs: Sequence[Run]) -> Table:
    title = "Action latency (us): preprocess + forward + postprocess"
    return _table(title, runs, _distribution("action"))


def _loop(runs: Sequence[Run]) -> Table:
    columns: dict[str, Column] = {
        "action speedup": lambda run: times(run.speedup),
        "agreement": _agreement,
        "steps/s": steps_per_s,
        "slowest action (us)": _statistic("action", "max"),
        "outliers": lambda run: f"{run.outliers:,}",
        "return": lambda run: _mean_return(run) if len(run.episodes) > 1 else "",
    }
    return _table("The whole loop", runs, columns)


def _deadline(runs: Sequence[Run]) -> Table:
    if not (paced := runs[0].deadline):
        return Table("", [], [])
    rate = f" at {paced.rate_hz:g} Hz" if paced.rate_hz else ""
    missed = {"missed": lambda run: f"{run.deadline.miss_rate:.2%}" if run.deadline else ""}
    title = f"From due time to action (us){rate}, deadline {paced.deadline_ms:g} ms"
    return _table(title, runs, _distribution("response") | missed)


def _throughput(runs: Sequence[Run]) -> Table:
    def episodes_per_s(run: Run) -> str:
        rate = run.episodes_per_s
        return with_interval(rate, run.intervals.get("episodes_per_s")) if rate else ""

    columns: dict[str, Column] = {
        "steps/s": steps_per_s,
        "over first run": lambda run: times(run.speedup),
        "episodes/s": episodes_per_s,
        "agreement": _agreement,
    }
    return _table("Throughput", runs, columns)


def _scaling(runs: Sequence[Run]) -> Table:
    columns: dict[str, Column] = {
        "speedup": lambda run: times(run.speedup_like_for_like),
        "efficiency": lambda run: f"{run.efficiency:.0%}" if run.efficiency else "",
        "mean return": _mean_return,
        "bottleneck": lambda run: run.bottleneck or "",
    }
    return _table("Scaling, against the smallest layout of the same backend", runs, columns)


def _workers(runs: Sequence[Run]) -> Table:
    rows = [
        [name, str(w.worker), w.node, f"{w.steps:,}", f"{w.discarded_steps:,}", f"{w.idle_s:.2f}"]
        for name, run in zip(run_names(runs), runs, strict=True)
        for w in run.per_worker
    ]
    return Table("Workers", ["run", "worker", "node", "steps", "discarded", "idle (s)"], rows, 3)


def _forward(runs: Sequence[Run]) -> Table:
    return _table("Forward pass, host to host (us per batch)", runs, _distribution("action"))


def _forward_parts(runs: Sequence[Run]) -> Table:
    parts = zip(("copy in", "compute", "copy out"), ACTION_PHASES, strict=True)
    columns = {label: _statistic(phase, "p50") for label, phase in parts} | {
        "observations/s": steps_per_s,
        "speedup": lambda run: times(run.speedup_like_for_like),
        "agreement": _agreement,
        "return": _mean_return,
    }
    title = "Its parts (p50, us), and the speedup over the first run of the same batch size"
    return _table(title, runs, columns)


def policies(runs: Sequence[Run]) -> Table:
    rows = [
        [
            name,
            policy,
            f"{figures.agent_steps:,}",
            *(
                figure(getattr(figures.latency_us.get(p), "p50", None))
                for p in ("forward", "action")
            ),
        ]
        for name, run in zip(run_names(runs), runs, strict=True)
        for policy, figures in run.policies.items()
    ]
    headers = ["run", "policy", "agent steps", "forward p50", "action p50"]
    return Table("By policy (us per call)", headers, rows, 2)


def episodes(runs: Sequence[Run]) -> Table:
    rows = [
        [
            name,
            str(episode.index),
            str(episode.seed),
            f"{episode.steps:,}" + ("" if episode.complete else " (cut)"),
            exact(episode.return_),
            figure(episode.action_s),
            figure(episode.action_s / max(episode.steps, 1) * 1e6),
            figure(episode.env_s),
        ]
        for name, run in zip(run_names(runs), runs, strict=True)
        for episode in run.episodes[:MAX_EPISODE_ROWS]
    ]
    most = max(len(run.episodes) for run in runs)
    title = "Episodes"
    if most > MAX_EPISODE_ROWS:
        title += f" (the first {MAX_EPISODE_ROWS}; JSON has {most:,})"
    headers = ["run", "episode", "seed", "steps", "return"]
    headers += ["model (s)", "model/step (us)", "env (s)"]
    return Table(title, headers, rows)


def gpus(runs: Sequence[Run]) -> Table:
    def fact(key: str) -> Column:
        return lambda run: str((run.gpu or {}).get(key, ""))

    keys = ("name", "driver", "utilization_percent", "memory_used_mb", "unavailable")
    return _table(
        "GPU", [run for run in runs if run.gpu], {k.replace("_", " "): fact(k) for k in keys}
    )


TABLES: dict[str, Callable[[Sequence[Run]], Table]] = {
    "action": _action,
    "loop": _loop,
    "phases": phases,
    "deadline": _deadline,
    "policies": policies,
    "episodes": episodes,
    "throughput": _throughput,
    "scaling": _scaling,
    "workers": _workers,
    "forward": _forward,
    "forward parts": _forward_parts,
    "gpus": gpus,
    "startup": startup,
}
