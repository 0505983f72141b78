"""The tables of one policy's runs. One that does not apply to a result has no rows."""

from collections.abc import Callable
from dataclasses import replace

from rleval.analysis.findings.bottleneck import WORDS
from rleval.messages.figures import figure
from rleval.messages.text import counted
from rleval.report import columns
from rleval.report.answers import chosen_runs
from rleval.report.columns import Column, statistic, table_of
from rleval.report.document import Remark, Table
from rleval.report.numbers import exact, times, with_interval
from rleval.report.speed import whether_same_episodes
from rleval.result.model import PHASES, Episode, Result, Run
from rleval.result.names import measured, policy_labels, run_names, yardstick_of

#: Of each run; and of all runs together, where only the first few are wanted.
MAX_EPISODE_ROWS = 10
BUDGET_WORDS = {True: "met", False: "missed", None: "unknown"}


def action(result: Result) -> Table:
    runs = measured(result)
    shown = {
        "p50": columns.time(result),
        "p50 alone": columns.time_alone,
        "mean": statistic("action", "mean", interval=False),
        "p99": statistic("action", "p99", interval=False),
        "speedup": lambda run: times(run.speedup),
        "agreement": columns.agreement,
    }
    title = "Action latency (us): preprocess + forward + postprocess"
    if _has_own_alone(result):
        title += "; alone is back to back, with no env between"
    else:
        del shown["p50 alone"]
    if len(policy_labels(result)) > 1:
        del shown["mean"]  # the labels take its room
    return table_of(title, runs, shown, columns.time_notes(result))


def _has_own_alone(result: Result) -> bool:
    """Without an env, the action was alone all along."""
    figures = [run.latency_us for run in measured(result)]
    return any(each.get("action_alone", each["action"]) != each["action"] for each in figures)


def distribution(result: Result) -> Table:
    title = f"The distribution of the time per {yardstick_of(result).call}, over all calls (us)"
    shown = columns.distribution("action")
    notes = columns.tail_notes(result)
    return table_of(title, measured(result), shown, notes)


def alone(result: Result) -> Table:
    return table_of(
        "The action alone, replayed back to back, over all calls (us)",
        measured(result) if _has_own_alone(result) else [],
        columns.distribution("action_alone"),
        columns.tail_notes(result, "action_alone"),
    )


def loop(result: Result) -> Table:
    shown: dict[str, Column] = {
        "steps/s": columns.steps_per_s,
        "slowest action (us)": statistic("action", "max"),
        "outliers": lambda run: f"{run.outliers:,}",
    }
    return table_of("The whole loop", measured(result), shown)


def phases(result: Result) -> Table:
    runs = measured(result)
    title = f"Mean time per {'env ' if any(run.env for run in runs) else ''}step, by phase (us)"
    if fused := next((run for run in runs if run.fused), None):
        title += f"; {fused.backend}'s forward includes part of {' and '.join(fused.fused)}"
    return table_of(title, runs, {phase: columns.per_step(phase) for phase in PHASES})


def budget(result: Result) -> Table:
    """A row for each run and limit."""
    runs = measured(result)
    chosen = {run.key for run in chosen_runs(result)}
    rows = []
    judged = "action"
    for name, run in zip(run_names(runs), runs, strict=True):
        if run.budget is None:
            continue
        judged = run.budget.of
        for limit in run.budget.each_limit:
            estimate = statistic(judged, limit.statistic, interval=False)(run)
            rows.append(
                [
                    *(name, limit.statistic, exact(limit.limit_us), estimate),
                    *(figure(limit.upper_us), BUDGET_WORDS[limit.met]),
                    "this one" if run.key in chosen else "",
                ]
            )
    what = "From due time to action" if judged == "response" else "The action"
    title = f"{what}, over all calls (us); 'at most' must be within the budget's limit"
    headers = ["run", "figure", "limit", "estimate", "at most", "budget", "choose"]
    return Table(title, headers, rows, 2)


def checks(result: Result) -> Table:
    rows = [[each.kind, each.subject, each.outcome, each.reason] for each in result.checks]
    return Table("Checks", ["check", "of", "outcome", "reason"], rows, 4, name="checks")


def deadline(result: Result) -> Table:
    runs = measured(result)
    if not (paced := runs[0].deadline):
        return Table("", [], [])
    rate = f" at {paced.rate_hz:g} Hz" if paced.rate_hz else ""
    missed = {"missed": lambda run: f"{run.deadline.miss_rate:.2%}" if run.deadline else ""}
    title = f"From due time to action (us){rate}, deadline {paced.deadline_ms:g} ms"
    shown = columns.distribution("response") | missed
    return table_of(title, runs, shown, columns.tail_notes(result))


def returns(result: Result) -> Table:
    title = "Mean return, over n episodes"
    runs = measured(result)
    return table_of(title, runs, columns.return_columns(runs), columns.return_notes(result))


def returns_of_several_episodes(result: Result) -> Table:
    """To go beside the table of episodes, which shows a single one's return already."""
    if all(len(run.episodes) < 2 and not run.return_episodes for run in measured(result)):
        return Table("", [], [])
    return replace(returns(result), name="returns")


def throughput(result: Result) -> Table:
    def episodes_per_s(run: Run) -> str:
        rate = run.episodes_per_s
        return with_interval(rate, run.intervals.get("episodes_per_s")) if rate else ""

    shown: dict[str, Column] = {
        "steps/s": columns.steps_per_s,
        "speedup": lambda run: times(run.speedup),
        "episodes/s": episodes_per_s,
        "agreement": columns.agreement,
    }
    whose = "the same policy's" if len(policy_labels(result)) > 1 else "the"
    title = "Throughput"
    if any(run.speedup for run in measured(result)):
        title += f"; the speedup is over {whose} first run"
    return table_of(title, measured(result), shown)


def evaluation(result: Result) -> Table:
    """Under --episodes, a repeat is one whole evaluation."""
    runs = [run for run in measured(result) if "evaluation_s" in run.intervals]
    if not runs:
        return Table("", [], [])
    shown: dict[str, Column] = {
        "seconds": columns.evaluation_seconds,
        "action p50 (us)": statistic("action", "p50"),
        "p99": statistic("action", "p99", interval=False),
    }
    episodes = counted(result.options.get("episodes", 0), "episode")
    title = f"One evaluation of {episodes}; an action is one call for all of a worker's envs"
    notes = [Remark(whether_same_episodes(runs)), *columns.tail_notes(result)]
    return table_of(title, runs, shown, [note for note in notes if note.text])


def scaling(result: Result) -> Table:
    shown: dict[str, Column] = {
        "speedup": lambda run: times(run.speedup_like_for_like),
        "efficiency": lambda run: f"{run.efficiency:.0%}" if run.efficiency else "",
        **columns.return_columns(measured(result)),
        "bottleneck": lambda run: WORDS.get(run.bottleneck or "", run.bottleneck or ""),
    }
    runs = measured(result)
    title = "Mean return over n episodes, and bottleneck"
    if any(run.speedup_like_for_like for run in runs):
        title = "Scaling, against the same backend with the fewest workers and envs"
    return table_of(title, runs, shown, columns.return_notes(result))


def workers(result: Result) -> Table:
    runs = measured(result)
    rows = [
        [
            *(name, str(w.worker), w.node, (w.gpu or "")[:12]),
            *(f"{w.steps:,}", f"{w.discarded_steps:,}", f"{w.idle_s:.2f}"),
        ]
        for name, run in zip(run_names(runs), runs, strict=True)
        for w in run.per_worker
    ]
    headers = ["run", "worker", "node", "GPU", "steps", "discarded", "idle (s)"]
    return Table("Workers", headers, rows, 4)


def forward(result: Result) -> Table:
    shown: dict[str, Column] = {
        "p50": columns.time(result),
        "p99": statistic("action", "p99", interval=False),
        "observations/s": lambda run: figure(run.steps_per_s),
        "speedup": lambda run: times(run.speedup_like_for_like),
        "agreement": columns.agreement,
    }
    runs = measured(result)
    title = "Time per batch (us), with any copies to and from the device"
    if any(run.speedup_like_for_like for run in runs):
        title += "; speedup over the first run of the same batch size"
    return table_of(title, runs, shown, columns.time_notes(result))


def parts(result: Result) -> Table:
    def copy(phase: str) -> Callable[[Run], str]:
        return lambda run: (
            "in compute" if run.has_copies_in_forward else statistic(phase, "p50")(run)
        )

    shown = {
        "copy in": copy("preprocess"),
        "compute": statistic("forward", "p50"),
        "copy out": copy("postprocess"),
    }
    shown["observations/s"] = columns.steps_per_s
    return table_of("The parts of a forward pass (p50, us)", measured(result), shown)


def policies(result: Result) -> Table:
    runs = measured(result)
    rows = [
        [
            *(name, policy, f"{own.agent_steps:,}"),
            *(figure(getattr(own.latency_us.get(p), "p50", None)) for p in ("forward", "action")),
        ]
        for name, run in zip(run_names(runs), runs, strict=True)
        for policy, own in run.policies.items()
    ]
    headers = ["run", "policy", "agent steps", "forward p50", "action p50"]
    return Table("By policy (us per call)", headers, rows, 2)


def episodes(result: Result, limit: int = MAX_EPISODE_ROWS) -> Table:
    runs = measured(result)

    def beside_return(episode: Episode) -> dict[str, str]:
        cells = {columns.info_header(key): exact(value) for key, value in episode.info.items()}
        by_policy = episode.policy_returns if len(episode.policy_returns) > 1 else {}
        return cells | {f"return of {policy}": exact(value) for policy, value in by_policy.items()}

    shown = [each for run in runs if not run.return_is_withheld for each in run.episodes[:limit]]
    beside = columns.columns_of(shown, beside_return)
    rows = [
        [
            name,
            str(episode.index),
            str(episode.seed),
            f"{episode.steps:,}" + ("" if episode.complete else " (cut)"),
            "-" if run.return_is_withheld else exact(episode.return_),
            *("-" if run.return_is_withheld else beside_return(episode).get(h, "") for h in beside),
            figure(episode.action_s),
            figure(episode.action_s / max(episode.steps, 1) * 1e6),
            figure(episode.env_s),
        ]
        for name, run in zip(run_names(runs), runs, strict=True)
        for episode in run.episodes[:limit]
        if run.env  # recorded observations earn nothing
    ]
    most = max(len(run.episodes) for run in runs)
    title = f"Episodes (the first {limit}; JSON has {most:,})" if most > limit else "Episodes"
    if "rate" in result.options and not result.options.keys() & {"steps", "episodes"}:
        title += ", played without the pauses of --rate"
    notes = columns.lateness_notes(result)
    headers = ["run", "episode", "seed", "steps", "return", *beside]
    return Table(title, [*headers, "actions (s)", "per action (us)", "env (s)"], rows, 1, notes)


def first_episodes(result: Result) -> Table:
    return episodes(result, max(1, MAX_EPISODE_ROWS // len(measured(result))))


def model(result: Result) -> Table:
    def action_error(run: Run) -> str:
        error = run.agreement.max_action_error if run.agreement else None
        return "" if error is None else f"{error:.1e}"

    shown: dict[str, Column] = {
        "parameters": columns.parameters,
        "FLOPs": lambda run: f"{run.model.flops:,}" if run.model and run.model.flops else "",
        "bytes": lambda run: f"{run.model.bytes:,}" if run.model else "",
        "action error / range": action_error,
    }
    return table_of("The acting network, per observation", measured(result), shown)


def gpus(result: Result) -> Table:
    runs = measured(result)
    keys = ("name", "driver", "utilization_percent", "memory_used_mb", "unavailable")
    rows = [
        [name, *(str(run.gpu.get(key, "")) for key in keys), ", ".join(run.accelerations)]
        for name, run in zip(run_names(runs), runs, strict=True)
        if run.gpu
    ]
    headers = ["run", "name", "driver", "busy (%)", "memory (MB)", "unavailable", "accelerations"]
    return Table("GPU", headers, rows, len(headers))


def startup(result: Result) -> Table:
    def part(name: str) -> Column:
        return lambda run: figure(run.startup[name], 2) if name in run.startup else ""

    shown: dict[str, Column] = {
        "in all (s)": lambda run: figure(run.startup_s, 2) if run.startup_s else "",
        "export (s)": part("export_s"),
        "compile (s)": part("compile_s"),
        "warm-up (s)": part("warmup_s"),
        "first call (us)": lambda run: figure(run.first_call_us, 2) if run.startup_s else "",
    }
    return table_of("Start-up, which the timings leave out", measured(result), shown)


#: The tables that end the report of every scenario.
ABOUT_RUNS = (model, gpus, startup)
