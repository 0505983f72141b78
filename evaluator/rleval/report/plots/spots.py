"""What the figures of several checkpoints draw: a spot for each group, or each single policy."""

from typing import Any, NamedTuple

from rleval.analysis.groups import groups_or_singles, members
from rleval.analysis.times import compared_time
from rleval.report.plots.drawing import bar, families
from rleval.report.side_by_side import judged_figure
from rleval.result.comparing import Group
from rleval.result.estimates import Interval
from rleval.result.model import Result, Run


class Spread(NamedTuple):
    """A mean with the ends of its bar, which is the interval that the tables show."""

    value: float
    ends: tuple[float, float]
    members: list[float]


class Spot(NamedTuple):
    label: str
    settings: dict[str, Any]
    #: That of its first member.
    run: Run
    time: Spread
    earned: Spread | None
    is_cut: bool

    @property
    def precision(self) -> str:
        return self.run.precision


def spots_by_setup(result: Result) -> list[tuple[list[Spot], dict[str, Any]]]:
    """Each set-up's spots, with its name and style."""
    spots = [spot for group in groups_or_singles(result) if (spot := _spot(group, result))]
    by_run = {spot.run.key: spot for spot in spots}
    setups = families([spot.run for spot in spots], without=["label"])
    return [([by_run[run.key] for run in runs], style) for runs, style in setups]


def _spot(group: Group, result: Result) -> Spot | None:
    runs = members(group, result)

    def spread(mean: Interval | None, own: list[Interval | None]) -> Spread | None:
        if mean is None:
            return None
        values = [each.value for each in own if each and result.groups]
        return Spread(mean.value, bar(mean.value, mean), values)

    time = spread(group.time_us, [compared_time(run, result) for run in runs])
    earned = spread(group.mean_return, [run.mean_return for run in runs])
    is_cut = any(run.cut_episodes for run in runs)
    return Spot(group.label, group.settings, runs[0], time, earned, is_cut) if time else None


def time_axis(result: Result) -> str:
    return f"{judged_figure(result).capitalize()}, in µs"


def mark(axes: Any, spread: Spread, place: float, colour: str, is_upright: bool) -> None:
    """The bar and the members, across the axis on which the spot has this place."""
    places = [place] * len(spread.members)
    dots = {"ls": "none", "marker": "o", "ms": 2.5, "mfc": "white", "mew": 0.7, "zorder": 3}
    if is_upright:
        axes.vlines(place, *spread.ends, color=colour, lw=0.9)
        axes.plot(places, spread.members, color=colour, **dots)
    else:
        axes.hlines(place, *spread.ends, color=colour, lw=0.9)
        axes.plot(spread.members, places, color=colour, **dots)


def explain_groups(axes: Any, result: Result) -> None:
    """Adds to the legend what the small dots are."""
    if result.groups:
        style = {
            "color": "grey",
            "marker": "o",
            "ms": 2.5,
            "mfc": "white",
            "mew": 0.7,
            "ls": "none",
        }
        axes.plot([], [], **style, label="a group's policies")
