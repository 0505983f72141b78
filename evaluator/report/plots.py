"""The figures of a result, for the HTML report and for papers."""

import io
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from evaluator.cache import cache_folder
from evaluator.files import write_atomically
from evaluator.result.histogram import GROWTH
from evaluator.result.model import ACTION_PHASES, PHASES, Result, Run
from evaluator.result.names import measured, run_names
from evaluator.scenarios import SCENARIOS
from evaluator.text import printable

if (_cache := cache_folder()) and "MPLCONFIGDIR" not in os.environ:
    os.environ["MPLCONFIGDIR"] = str(_cache / "matplotlib")  # not the user's home folder

import matplotlib
from cycler import cycler
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

#: Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
PHASE_COLOURS = ["#56B4E9", "#0072B2", "#CC79A7", "#E69F00", "#D55E00", "#DDDDDD", "#888888"]
STYLE: Any = {
    "text.parse_math": False,  # names come from users
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(linestyle=["-", "-.", ":"]) * cycler(color=COLOURS),
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
PLAIN = FuncFormatter(lambda value, _: f"{value:,.10g}")


def _named(runs: Sequence[Run], without: Sequence[str] = ()) -> list[tuple[str, Run]]:
    return list(zip(map(printable, run_names(runs, without)), runs, strict=True))


def _logarithmic(axes: Any, which: str) -> None:
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    # Powers of ten alone would leave a short axis with one label, or none.
    if high < 5 * low:
        axis.set_major_locator(MaxNLocator(5))
    elif high < 100 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1, 3)))
    axis.set_major_formatter(PLAIN)
    axis.set_minor_locator(NullLocator())


def _phases(figure: Figure, runs: Sequence[Run]) -> None:
    figure.set_figheight(1.1 + 0.32 * len(runs))
    axes, left = figure.subplots(), np.zeros(len(runs))
    for phase, colour in zip(PHASES, PHASE_COLOURS, strict=True):
        spent = np.array(
            [r.seconds.get(phase, 0) * 1e6 / (r.steps + r.discarded_steps) for r in runs]
        )
        if spent.any():
            axes.barh(range(len(runs)), spent, left=left, color=colour, label=phase, height=0.7)
            left = left + spent
    for row, total in enumerate(left):
        axes.annotate(f" {float(f'{total:.3g}'):,g}", (total, row), va="center")
    axes.set_yticks(range(len(runs)), [name for name, _ in _named(runs)])
    axes.set(xlabel="Time per env step (µs)", xlim=(0, max(left.max(), 1e-9) * 1.12))
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=len(PHASES), handlelength=1, columnspacing=1.2)


def _distribution(figure: Figure, runs: Sequence[Run]) -> None:
    body, tail = figure.subplots(1, 2)
    for name, run in _named(runs):
        if "action" in run.distributions:
            keys, counts = np.array(sorted(run.distributions["action"].buckets.items())).T
            times, reached = GROWTH ** (keys + 1) / 1e3, counts.cumsum() / counts.sum()
            body.step([times[0], *times], [0, *reached], where="post", label=name)
            tail.step(times, 1 - reached + counts / counts.sum(), where="pre")
    body.set(xlabel="Action latency (µs)", ylabel="Share at least this fast")
    tail.set(xlabel="Action latency (µs)", ylabel="Share this slow or slower")
    for axes, which in ((body, "x"), (tail, "x"), (tail, "y")):
        _logarithmic(axes, which)
    figure.legend(loc="outside upper center", ncols=min(len(runs), 4))


def _over_time(figure: Figure, runs: Sequence[Run]) -> None:
    axes = figure.subplots()
    for name, run in _named(runs):
        steps = np.cumsum([point.steps for point in run.series])
        action = [sum(point.us_per_step.get(p, 0) for p in ACTION_PHASES) for point in run.series]
        axes.plot(steps, action, marker=".", label=name)
    axes.set(xlabel="Steps, over all repeats", ylabel="Mean action time per step (µs)")
    _logarithmic(axes, "y")
    figure.legend(loc="outside upper center", ncols=min(len(runs), 4))


def _curves(axes: Any, runs: Sequence[Run], along: str, interval: str) -> Iterator[Any]:
    """One line with its 95% interval for each family of runs that differ only in `along`."""
    families: dict[str, list[Run]] = {}
    for name, run in _named(runs, without=[along]):
        if interval in run.intervals:
            families.setdefault(name, []).append(run)
    for name, family in families.items():
        family.sort(key=lambda run: getattr(run, along))
        x, figures = (
            [getattr(run, along) for run in family],
            [r.intervals[interval] for r in family],
        )
        (line,) = axes.plot(x, [f.value for f in figures], marker="o", label=name)
        ends = [f.low or f.value for f in figures], [f.high or f.value for f in figures]
        axes.vlines(x, *ends, color=line.get_color())
        yield line


def _scaling(figure: Figure, runs: Sequence[Run]) -> None:
    axes = figure.subplots()
    for line in list(_curves(axes, runs, "workers", "steps_per_s")):
        workers, rates = line.get_data()
        ideal = rates[0] * np.maximum(workers, 1) / max(workers[0], 1)
        axes.plot(workers, ideal, color=line.get_color(), linestyle="--", linewidth=0.8)
    axes.plot([], [], color="grey", linestyle="--", linewidth=0.8, label="ideal")
    axes.set(xlabel="Workers (0 is one process without Ray)", ylabel="Steps per second")
    axes.set_xticks(sorted({run.workers for run in runs}))
    _logarithmic(axes, "y")
    figure.legend(loc="outside right center")


def _batches(figure: Figure, runs: Sequence[Run]) -> None:
    sizes, panels = sorted({run.batch_size for run in runs}), figure.subplots(1, 2)
    labels = {"action_p50_us": "Time per batch, p50 (µs)", "steps_per_s": "Observations per second"}
    for axes, (interval, label) in zip(panels, labels.items(), strict=True):
        lines = list(_curves(axes, runs, "batch_size", interval))
        axes.set(xlabel="Batch size", ylabel=label, xscale="log")
        axes.set_xticks(sizes, map(str, sizes))
        axes.set_xticks([], minor=True)
        _logarithmic(axes, "y")
    figure.legend(handles=lines, loc="outside upper center", ncols=max(1, min(len(lines), 4)))


PLOTS: dict[str, tuple[str, Callable[[Figure, Sequence[Run]], None]]] = {
    "phases": ("Where the time goes", _phases),
    "distribution": ("Latency distribution and tail", _distribution),
    "over-time": ("Latency over time", _over_time),
    "scaling": ("Worker scaling against the ideal", _scaling),
    "batch-size": ("Batch-size curve", _batches),
}
#: For runs that another command made, such as the doctor's.
OTHER_PLOTS = ("phases", "over-time")


def images(result: Result, kinds: Sequence[str]) -> Iterator[tuple[str, str, dict[str, bytes]]]:
    """Each figure's name, caption, and bytes by file type."""
    runs, scenario = measured(result), SCENARIOS.get(result.command)
    for name in (scenario.plots if scenario else OTHER_PLOTS) if runs else ():
        caption, draw = PLOTS[name]
        with matplotlib.rc_context(STYLE), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about glyphs that the font lacks
            figure, files = Figure(figsize=(6.5, 2.8), layout="constrained"), {}
            draw(figure, runs)
            for kind in kinds:
                figure.savefig(stream := io.BytesIO(), format=kind, dpi=200)
                files[kind] = stream.getvalue()
        yield name, caption, files


def save_figures(results: Sequence[Result], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    used = set()
    for number, result in enumerate(results, start=1):
        name = re.sub(r"[^A-Za-z0-9]+", "-", str(result.checkpoint.get("name", "")))[:60]
        stem = f"{name}-{result.command}".strip("-")
        stem = f"{stem}-{number}" if stem in used else stem
        used.add(stem)
        for plot, _, files in images(result, ("pdf", "png")):
            for kind, data in files.items():
                write_atomically(folder / f"{stem}-{plot}.{kind}", data)
