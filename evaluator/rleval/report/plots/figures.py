"""The figures of a result, for the HTML report, for notebooks and for papers."""

import contextlib
import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rleval.analysis.times import shown_time
from rleval.report import profile
from rleval.report.capacity import limits_of, servers
from rleval.report.columns import per_step_us
from rleval.report.document import slug
from rleval.report.plots import delay, drawing, overview, scatter
from rleval.report.plots.drawing import Figure, bar, families, legend, logarithmic, named
from rleval.report.view import OVERVIEW
from rleval.report.views import view_of
from rleval.result.histogram import GROWTH
from rleval.result.model import ACTION_PHASES, PHASES, Result, Run
from rleval.result.names import measured, policy_labels, yardstick_of

#: Given a plot's name: whether to draw it.
Wanted = Callable[[str], bool]
#: None of them is a backend's colour.
PHASE_COLOURS = ["#B8A9DC", "#5E3C99", "#8C7BBF", "#DDCC77", "#99803D", "#DDDDDD", "#888888"]


class Plot(NamedTuple):
    caption: str
    draw: Callable[[Figure, Result], None]
    #: Whether the result has enough to draw. A single point makes no figure.
    applies: Callable[[Result], bool] = lambda result: True
    #: Whether it has a line for each run. Those of many policies could not be told apart.
    lines: bool = False


def _phases(figure: Figure, result: Result) -> None:
    runs = measured(result)
    figure.set_figheight(1.1 + 0.32 * len(runs))
    axes = figure.subplots()
    left = np.zeros(len(runs))
    for phase, colour in zip(PHASES, PHASE_COLOURS, strict=True):
        spent = np.array([per_step_us(run, phase) for run in runs])
        if spent.any():
            axes.barh(range(len(runs)), spent, left=left, color=colour, label=phase, height=0.7)
            left = left + spent
    for row, total in enumerate(left):
        axes.annotate(f" {float(f'{total:.3g}'):,g}", (total, row), va="center")
    axes.set_yticks(range(len(runs)), [name for name, _ in named(runs)])
    axes.set(xlabel="Time per env step (µs)", xlim=(0, max(left.max(), 1e-9) * 1.12))
    axes.set_ylim(len(runs) - 0.5, -0.5)
    figure.legend(loc="outside upper center", ncols=len(PHASES), handlelength=1, columnspacing=1.2)


def _has_distribution(run: Run) -> bool:
    return "action" in run.distributions and len(run.distributions["action"].buckets) > 1


def _distribution(figure: Figure, result: Result) -> None:
    body, tail = figure.subplots(1, 2)
    for (run, *_), style in families(measured(result)):
        if _has_distribution(run):
            keys, counts = np.array(sorted(run.distributions["action"].buckets.items())).T
            times = GROWTH ** (keys + 1) / 1e3
            reached = counts.cumsum() / counts.sum()
            line = style | {"marker": "", "lw": 1.2}
            body.step([times[0], *times], [0, *reached], where="post", **line)
            tail.step(times, 1 - reached + counts / counts.sum(), where="pre", **line)
    body.set(xlabel="Action latency (µs)", ylabel="Share of all calls this fast or faster")
    tail.set(xlabel="Action latency (µs)", ylabel="Share of all calls this slow or slower")
    for axes, which in ((body, "x"), (tail, "x"), (tail, "y")):
        logarithmic(axes, which)
    legend(figure, body)


def _over_time(figure: Figure, result: Result) -> None:
    axes = figure.subplots()
    for (run, *_), style in families(measured(result)):
        steps = np.cumsum([point.steps for point in run.series])
        action = [sum(point.us_per_step.get(p, 0) for p in ACTION_PHASES) for point in run.series]
        axes.plot(steps, action, **style, ms=2.5, lw=1)
    axes.set(xlabel="Steps, over all repeats", ylabel="Mean action time per step (µs)")
    logarithmic(axes, "y")
    legend(figure, axes)


def _varies(setting: str) -> Callable[[Result], bool]:
    return lambda result: len({getattr(run, setting) for run in measured(result)}) > 1


def _curves(axes: Any, result: Result, along: str, rate: bool) -> list[Any]:
    """One line with its 95% intervals for each family of runs that differ only in `along`."""
    lines = []
    for runs, style in families(measured(result), without=[along]):
        runs.sort(key=lambda run: getattr(run, along))
        x = [getattr(run, along) for run in runs]
        y = [run.steps_per_s if rate else shown_time(run, result).value for run in runs]
        lines += axes.plot(x, y, **style, ms=4.5)
        for place, value, run in zip(x, y, runs, strict=True):
            interval = run.intervals.get("steps_per_s") if rate else shown_time(run, result)
            axes.vlines(place, *bar(value, interval), color=style["color"])
    return lines


def _doubling_axis(axes: Any, result: Result, setting: str, name: str) -> None:
    sizes = sorted({getattr(run, setting) for run in measured(result)})
    axes.set(xlabel=name, xscale="log")
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_xticks([], minor=True)


def _scaling(figure: Figure, result: Result) -> None:
    axes = figure.subplots()
    for line in _curves(axes, result, "workers", rate=True):
        workers, rates = line.get_data()
        ideal = rates[0] * np.maximum(workers, 1) / max(workers[0], 1)
        axes.plot(workers, ideal, color=line.get_color(), linestyle="--", linewidth=0.6)
    axes.plot([], [], color="grey", linestyle="--", linewidth=0.6, label="ideal")
    axes.set(xlabel="Workers (0 is one process without Ray)", ylabel="Steps per second")
    axes.set_xticks(sorted({run.workers for run in measured(result)}))
    logarithmic(axes, "y")
    legend(figure, axes)


def _envs(figure: Figure, result: Result) -> None:
    axes = figure.subplots()
    _curves(axes, result, "envs_per_worker", rate=True)
    _doubling_axis(axes, result, "envs_per_worker", "Envs per worker")
    axes.set_ylabel("Steps per second")
    logarithmic(axes, "y")
    legend(figure, axes)


def _batches(figure: Figure, result: Result) -> None:
    panels = figure.subplots(1, 2)
    labels = {False: "Time per batch, p50 (µs)", True: "Observations per second"}
    for axes, (rate, label) in zip(panels, labels.items(), strict=True):
        _curves(axes, result, "batch_size", rate)
        _doubling_axis(axes, result, "batch_size", "Batch size")
        axes.set_ylabel(label)
        logarithmic(axes, "y")
    legend(figure, panels[0])


def _load(figure: Figure, result: Result) -> None:
    axes = figure.subplots()
    limit = limits_of(result)[0]
    for (run, *_), style in families(measured(result)):
        if run.capacity:
            curve = run.capacity.curve
            x = [point.offered_per_s for point in curve]
            y = [getattr(point, f"{limit.statistic}_us") or np.nan for point in curve]
            axes.plot(x, y, **style, ms=3.5, lw=1)
            if rate := run.capacity.requests_per_s.value:
                at = np.argmin(np.abs(np.subtract(x, rate)))
                axes.plot(x[at], y[at], "o", ms=9, mfc="none", mec="black", mew=0.8)
    axes.plot([], [], "o", ms=9, mfc="none", mec="black", mew=0.8, label="confirmed")
    axes.axhline(limit.us, color="black", linewidth=0.8, label=f"budget, {limit.time()}")
    axes.set(xlabel="Requests per second", ylabel=f"Arrival to action, {limit.statistic} (µs)")
    for which in "xy":
        logarithmic(axes, which)
    legend(figure, axes)


PLOTS = {
    "overview": Plot(
        "Time and return of all checkpoints", overview.overview, overview.has_overview
    ),
    "model-size": Plot("Latency against network size", scatter.model_size, scatter.has_sizes),
    "return": Plot("Return against latency", scatter.returns, scatter.has_returns),
    "phases": Plot("Where the time goes", _phases, lambda result: bool(measured(result))),
    "distribution": Plot(
        "Latency distribution and tail",
        _distribution,
        lambda result: any(map(_has_distribution, measured(result))),
        lines=True,
    ),
    "over-time": Plot(
        "Latency over time",
        _over_time,
        lambda result: any(len(run.series) > 1 for run in measured(result)),
        lines=True,
    ),
    "scaling": Plot("Worker scaling against the ideal", _scaling, _varies("workers"), lines=True),
    "envs": Plot("Throughput by envs per worker", _envs, _varies("envs_per_worker"), lines=True),
    "batch-size": Plot("Batch-size curve", _batches, _varies("batch_size"), lines=True),
    "load": Plot(
        "Latency against load", _load, lambda r: bool(servers(r) and limits_of(r)), lines=True
    ),
    "delay": Plot("Return against delay", delay.curve, delay.has_curve),
    "parts": Plot("The slowest parts of a step", profile.plot),
}


@contextlib.contextmanager
def _drawing() -> Iterator[None]:
    with drawing.styled(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs that the font lacks
        yield


def figures(result: Result, wanted: Wanted = bool) -> dict[str, Figure]:
    """Those that the result has enough points for, by name."""
    drawn = {}
    crowded = len(policy_labels(result)) > len(drawing.DASHES)
    names = view_of(result).plots
    if measured(result) and yardstick_of(result).plays_late:
        names = [name for name in names if name not in OVERVIEW]  # those show times
    for name in names:
        if wanted(name) and PLOTS[name].applies(result) and not (crowded and PLOTS[name].lines):
            with _drawing():
                drawn[name] = Figure((drawing.WIDTH, drawing.HEIGHT), layout="constrained")
                PLOTS[name].draw(drawn[name], result)
    return drawn


def image(figure: Figure, kind: str) -> bytes:
    with _drawing():
        figure.savefig(stream := io.BytesIO(), format=kind, dpi=200)
    return stream.getvalue()


def figure_files(results: Sequence[Result]) -> dict[str, bytes]:
    """Of a study: its overview, each command's checkpoints together, and each cell alone."""
    files = {}
    used: set[str] = set()
    for result, wanted in _with_their_parts(results):
        name = "" if len(policy_labels(result)) > 1 else result.checkpoint.get("name", "")
        iteration = result.checkpoint.get("settings", {}).get("iteration") if name else None
        own = slug(name) if iteration is None else f"{slug(name)}-iteration-{iteration}"
        stem = f"{own}-{slug(result.command)}".strip("-")
        stem = f"{stem}-{len(used) + 1}" if stem in used else stem
        used.add(stem)
        for plot, figure in figures(result, wanted).items():
            for kind in ("pdf", "png"):
                files[f"{stem}-{plot}.{kind}"] = image(figure, kind)
    return files


def _with_their_parts(results: Sequence[Result]) -> Iterator[tuple[Result, Wanted]]:
    for result in results:
        yield result, bool
        if parts := result.study_parts:
            together = [each for each in parts.commands if len(policy_labels(each)) > 1]
            for each in (*together, *parts.cells):
                yield each, lambda name: name not in OVERVIEW
