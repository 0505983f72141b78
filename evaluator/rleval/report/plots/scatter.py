"""Time against network size, and return against time, with a name beside each point."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

from matplotlib.transforms import Bbox

from rleval.messages.text import printable
from rleval.report.plots.drawing import Figure, legend, logarithmic
from rleval.report.plots.spots import Spot, explain_groups, mark, spots_by_setup, time_axis
from rleval.result.model import Result

#: In points: how far a name stands beside its point, and the heights that are tried for it.
GAP = 9
RISES = (0, *(sign * rise for rise in range(9, 200, 9) for sign in (1, -1)))
#: In points: the room around a point and its bar that no name may cover.
CLEARANCE = 4


class NamedPoint(NamedTuple):
    name: str
    x: float
    y: float
    #: The ends of its upright bar.
    ends: tuple[float, float]


def _spots(result: Result) -> list[Spot]:
    return [spot for spots, _ in spots_by_setup(result) for spot in spots]


def has_sizes(result: Result) -> bool:
    return len({spot.label for spot in _spots(result) if spot.run.model}) > 1


def model_size(figure: Figure, result: Result) -> None:
    axes: Any = figure.subplots()
    points = []
    for spots, style in spots_by_setup(result):
        sized = [(spot, max(spot.run.model.parameters, 1)) for spot in spots if spot.run.model]
        for spot, size in sized:
            mark(axes, spot.time, size, style["color"], is_upright=True)
        own = [NamedPoint(s.label, size, s.time.value, s.time.ends) for s, size in sized]
        points += _plotted(axes, own, style)
    axes.set(xlabel="Parameters of the acting network", ylabel=time_axis(result))
    _finish(figure, axes, "xy", points, result)


def has_returns(result: Result) -> bool:
    return len({spot.label for spot in _spots(result) if spot.earned}) > 1


def returns(figure: Figure, result: Result) -> None:
    several_envs = len({spot.run.env for spot in _spots(result)}) > 1
    axes: Any = figure.subplots()
    points = []
    for spots, style in spots_by_setup(result):
        own = []
        for spot in spots:
            if spot.earned:
                mark(axes, spot.earned, spot.time.value, style["color"], is_upright=True)
                name = _with_remarks(spot, several_envs, bool(result.groups))
                own.append(NamedPoint(name, spot.time.value, spot.earned.value, spot.earned.ends))
        points += _plotted(axes, own, style)
    axes.set(xlabel=time_axis(result), ylabel="Mean return")
    _finish(figure, axes, "x", points, result)


def _with_remarks(spot: Spot, with_env: bool, is_group: bool) -> str:
    episodes = spot.run.mean_return.n if spot.run.mean_return and not is_group else None
    remarks = [
        spot.run.env if with_env else None,
        f"n={episodes}" if episodes else None,
        "episodes cut" if spot.is_cut else None,
    ]
    about = ", ".join(filter(None, remarks))
    return f"{spot.label} ({about})" if about else spot.label


def _plotted(axes: Any, points: list[NamedPoint], style: dict[str, Any]) -> list[NamedPoint]:
    axes.plot([p.x for p in points], [p.y for p in points], **style | {"ls": "none", "ms": 5})
    return points


def _finish(
    figure: Figure, axes: Any, log_axes: str, points: Sequence[NamedPoint], result: Result
) -> None:
    figure.set_figheight(max(3.6, 0.13 * len(points)))
    axes.margins(0.12)
    for which in log_axes:
        logarithmic(axes, which)
    explain_groups(axes, result)
    legend(figure, axes)
    figure.draw_without_rendering()  # places depend on the layout
    clearance = CLEARANCE * figure.dpi / 72
    taken = [
        Bbox(axes.transData.transform([(p.x, p.ends[0]), (p.x, p.ends[1])])).padded(clearance)
        for p in points
    ]
    for point in points:
        _name(axes, point, taken)


def _name(axes: Any, point: NamedPoint, taken: list[Bbox]) -> None:
    """At the nearest free place inside the axes. If there is none, the point goes without."""
    at = point.x, point.y
    text = {"textcoords": "offset points", "fontsize": 7, "va": "center", "in_layout": False}
    name = axes.annotate(printable(point.name), at, (0, 0), **text)
    for rise, side in product(RISES, (1, -1)):
        name.set(position=(side * GAP, rise), ha="left" if side > 0 else "right")
        box = name.get_window_extent()
        is_inside = all(axes.bbox.contains(*corner) for corner in box.corners())
        if is_inside and not box.count_overlaps(taken):
            taken.append(box)
            line = {"arrowstyle": "-", "color": "grey", "lw": 0.4, "shrinkA": 0, "shrinkB": 3}
            axes.annotate("", at, name.get_position(), textcoords="offset points", arrowprops=line)
            return
    name.remove()
