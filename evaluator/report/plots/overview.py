"""The figures that show all checkpoints together."""

from collections.abc import Sequence
from typing import Any

from evaluator.messages.text import printable
from evaluator.report.plots.drawing import Figure, bar, families, legend, logarithmic
from evaluator.result.model import Result
from evaluator.result.names import measured, policy_labels, yardstick_of


def has_overview(result: Result) -> bool:
    """A study of one checkpoint has it too. A command's own tables say as much for one policy."""
    is_summary = "measured" in result.details
    return len(measured(result)) > 1 and (is_summary or len(policy_labels(result)) > 1)


def overview(figure: Figure, result: Result) -> None:
    labels = policy_labels(result)
    groups = families(measured(result), without=["label"])
    yardstick = yardstick_of(result)
    figure.set_figheight(1.1 + len(labels) * max(0.35, 0.13 * len(groups)))
    axes: Any = figure.subplots()
    has_tails = False
    for place, (runs, style) in enumerate(groups):
        offset = 0.7 * ((place + 0.5) / len(groups) - 0.5)
        rows = [labels.index(run.label) + offset for run in runs]
        axes.plot(
            [yardstick.headline(run).value for run in runs], rows, **style | {"ls": "none", "ms": 5}
        )
        for row, run in zip(rows, runs, strict=True):
            axes.hlines(row, *bar(*yardstick.headline(run)), color=style["color"])
            action = yardstick.tail(run)
            if action and action.p99:
                tail = {"marker": "|", "markevery": [1], "ls": ":", "lw": 0.8}
                axes.plot([action.p50, action.p99], [row, row], color=style["color"], **tail)
                has_tails = True
    if has_tails:
        axes.plot([], [], color="grey", marker="|", ls=":", lw=0.8, label="to p99")
    for row in range(1, len(labels)):
        axes.axhline(row - 0.5, color="#E2E2E2", lw=0.6)
    axes.set_yticks(range(len(labels)), map(printable, labels))
    axes.set(xlabel=yardstick.axis, ylim=(len(labels) - 0.5, -0.5))
    logarithmic(axes, "x")
    legend(figure, axes)


def has_sizes(result: Result) -> bool:
    return len({run.label for run in measured(result) if run.model}) > 1


def model_size(figure: Figure, result: Result) -> None:
    runs = [run for run in measured(result) if run.model]
    yardstick = yardstick_of(result)
    axes: Any = figure.subplots()
    points: list[tuple[float, float, str]] = []
    for group, style in families(runs, without=["label"]):
        sizes = [max(run.model.parameters, 1) for run in group if run.model]
        values = [yardstick.headline(run).value for run in group]
        axes.plot(sizes, values, **style | {"ls": "none", "ms": 5})
        for size, run in zip(sizes, group, strict=True):
            axes.vlines(size, *bar(*yardstick.headline(run)), color=style["color"])
        points += zip(sizes, values, (run.label for run in group), strict=True)
    axes.set(xlabel="Parameters of the acting network", ylabel=yardstick.axis)
    _finish(figure, axes, "xy", points)


def has_returns(result: Result) -> bool:
    return len({run.label for run in measured(result) if run.mean_return}) > 1


def returns(figure: Figure, result: Result) -> None:
    runs = [run for run in measured(result) if run.mean_return]
    yardstick = yardstick_of(result)
    several_envs = len({run.env for run in runs}) > 1
    axes: Any = figure.subplots()
    points: list[tuple[float, float, str]] = []
    for group, style in families(runs, without=["label"]):
        means = [run.mean_return for run in group if run.mean_return]
        speeds = [yardstick.headline(run).value for run in group]
        axes.plot(speeds, [mean.value for mean in means], **style | {"ls": "none", "ms": 5})
        for speed, mean, run in zip(speeds, means, group, strict=True):
            axes.vlines(speed, *bar(mean.value, mean), color=style["color"])
            facts = [run.env if several_envs else None, f"n={mean.n}" if mean.n else None]
            facts.append("episodes cut" if run.cut_episodes else None)
            about = ", ".join(filter(None, facts))
            points.append((speed, mean.value, f"{run.label} ({about})" if about else run.label))
    axes.set(xlabel=yardstick.axis, ylabel="Mean return")
    _finish(figure, axes, "x", points)


def _finish(
    figure: Figure, axes: Any, log_axes: str, points: Sequence[tuple[float, float, str]]
) -> None:
    """Name each point, at the nearest place where its name covers no other."""
    figure.set_figheight(3.6)
    axes.margins(0.12)
    for which in log_axes:
        logarithmic(axes, which)
    legend(figure, axes)
    figure.draw_without_rendering()  # places depend on the layout
    taken: list[Any] = []
    middle = axes.bbox.x0 + axes.bbox.width / 2
    for x, y, text in points:
        on_left = axes.transData.transform((x, y))[0] > middle
        note = axes.annotate(
            printable(text),
            (x, y),
            (0, 0),
            textcoords="offset points",
            fontsize=7,
            ha="right" if on_left else "left",
            va="center",
            in_layout=False,
        )
        for rise in (0, 9, -9, 18, -18, 27, -27, 36, -36):
            note.set_position((-9 if on_left else 9, rise))
            box = note.get_window_extent()
            if not box.count_overlaps(taken) and axes.bbox.containsy(box.y1):
                break
        taken.append(box)
        line = {"arrowstyle": "-", "color": "grey", "lw": 0.4, "shrinkA": 0, "shrinkB": 3}
        axes.annotate("", (x, y), note.get_position(), textcoords="offset points", arrowprops=line)
