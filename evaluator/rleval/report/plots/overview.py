"""The first figure of several checkpoints: their times and, beside those, their returns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rleval.messages.text import printable
from rleval.report.plots.drawing import DASHES, MARKERS, Figure, legend, logarithmic
from rleval.report.plots.spots import (
    Spot,
    Spread,
    explain_groups,
    mark,
    spots_by_setup,
    time_axis,
)
from rleval.result.model import Result
from rleval.result.names import measured, policy_labels
from rleval.result.settings import differing_keys, magnitude, settings_label, short

#: Values that span more than this factor get a logarithmic axis.
WIDE_RANGE = 8
#: More values of a setting would crowd the ticks of half a figure, so they become rows.
MOST_TICKS = 6
#: The same for the lines of one set-up.
MOST_LINES = 3
#: They are moved apart by this share of the axis, so that their bars do not hide each other.
LINES_APART = 0.04


class Along(NamedTuple):
    """The numeric setting along which the groups are joined."""

    key: str
    #: The others that differ. Each of their values has a line of its own.
    others: list[str]

    def place(self, spot: Spot) -> float:
        return magnitude(spot.settings[self.key]) or 0


def has_overview(result: Result) -> bool:
    """A study of one checkpoint has it too. A command's own tables say as much for one policy."""
    is_summary = "measured" in result.details
    is_several = len(measured(result)) > 1 and (is_summary or len(policy_labels(result)) > 1)
    return is_several and bool(spots_by_setup(result))


def overview(figure: Figure, result: Result) -> None:
    setups = spots_by_setup(result)
    spots = [spot for own, _ in setups for spot in own]
    # A backend does not change the return, so one set-up for each precision shows it.
    earning = list({own[0].precision: (own, style) for own, style in setups}.values())
    if len(earning) == 1:
        earning = [(earning[0][0], earning[0][1] | {"color": "black"})]
    has_one_env = len({spot.run.env for spot in spots}) == 1
    has_returns = has_one_env and len({spot.label for spot in spots if spot.earned}) > 1
    cut = " (episodes cut)" if any(spot.is_cut for spot in spots) else ""
    along = _numeric_setting(setups[0][0]) if len({len(own) for own, _ in setups}) == 1 else None
    panels: Any = figure.subplots(1, 1 + has_returns, sharey=not along, squeeze=False)[0]
    contents = [("time", setups, time_axis(result)), ("earned", earning, f"Mean return{cut}")]
    for axes, (figure_name, shown, title) in zip(panels, contents, strict=False):
        if along:
            _along_setting(axes, shown, figure_name, along)
            axes.set_ylabel(title)
        else:
            _in_rows(axes, shown, figure_name, list(dict.fromkeys(spot.label for spot in spots)))
            axes.set_xlabel(title)
    logarithmic(panels[0], "y" if along else "x")
    if along:
        figure.set_figheight(3.2)
    else:
        figure.set_figheight(1.1 + len({s.label for s in spots}) * max(0.35, 0.13 * len(setups)))
    explain_groups(panels[0], result)
    legend(figure, panels[0])
    _turn_crowded_ticks(figure)


def _turn_crowded_ticks(figure: Figure) -> None:
    figure.draw_without_rendering()  # places depend on the layout
    for axes in figure.axes:
        boxes = [label.get_window_extent().padded(2) for label in axes.get_xticklabels()]
        if any(box.count_overlaps(boxes) > 1 for box in boxes):
            axes.tick_params("x", labelrotation=90)


def _numeric_setting(spots: Sequence[Spot]) -> Along | None:
    """The one with the most values, if no two groups would then lie on one point of a line."""
    keys = differing_keys([spot.settings for spot in spots])
    numeric = [k for k in keys if all(magnitude(s.settings.get(k)) is not None for s in spots)]
    if not numeric:
        return None
    counts = {key: len({magnitude(spot.settings[key]) for spot in spots}) for key in numeric}
    key = max(counts, key=counts.__getitem__)
    along = Along(key, [other for other in keys if other != key])
    lines = _lines(spots, along)
    places = {(name, along.place(spot)) for name, line in lines.items() for spot in line}
    is_readable = counts[key] <= MOST_TICKS and len(lines) <= len(spots) / 2
    return along if is_readable and len(places) == len(spots) and len(lines) <= MOST_LINES else None


def _lines(spots: Sequence[Spot], along: Along) -> dict[str, list[Spot]]:
    lines: dict[str, list[Spot]] = {}
    for spot in sorted(spots, key=along.place):
        lines.setdefault(settings_label(spot.settings, along.others), []).append(spot)
    return lines


def _along_setting(axes: Any, setups: Sequence[Any], figure_name: str, along: Along) -> None:
    ticks = {along.place(spot): short(spot.settings[along.key]) for spot in setups[0][0]}
    is_logarithmic = min(ticks) > 0 and max(ticks) >= WIDE_RANGE * min(ticks)

    def shifted(place: float, share: float) -> float:
        if is_logarithmic:
            return float(place * (max(ticks) / min(ticks)) ** share)
        return place + share * (max(ticks) - min(ticks))

    for spots, style in setups:
        lines = _lines(spots, along)
        for number, (name, line) in enumerate(lines.items()):
            own = style | {"label": printable(f"{style['label']} {name}").strip(), "ms": 5}
            if name:
                own |= {"marker": MARKERS[number], "ls": DASHES[number]}
            aside = LINES_APART * (number - (len(lines) - 1) / 2)
            shown = [
                (shifted(along.place(spot), aside), each)
                for spot in line
                if (each := getattr(spot, figure_name))
            ]
            axes.plot([x for x, _ in shown], [each.value for _, each in shown], **own)
            for x, each in shown:
                mark(axes, each, x, own["color"], is_upright=True)
    if is_logarithmic:
        axes.set_xscale("log")
        axes.set_xticks([], minor=True)
    axes.set_xticks(list(ticks), map(printable, ticks.values()))
    axes.set_xlabel(printable(along.key))
    axes.margins(x=0.15, y=0.08)


def _in_rows(axes: Any, setups: Sequence[Any], figure_name: str, labels: list[str]) -> None:
    for place, (spots, style) in enumerate(setups):
        offset = 0.7 * ((place + 0.5) / len(setups) - 0.5)
        shown: list[tuple[float, Spread]] = [
            (labels.index(spot.label) + offset, each)
            for spot in spots
            if (each := getattr(spot, figure_name))
        ]
        rows = [row for row, _ in shown]
        axes.plot([each.value for _, each in shown], rows, **style | {"ls": "none", "ms": 5})
        for row, each in shown:
            mark(axes, each, row, style["color"], is_upright=False)
    for row in range(1, len(labels)):
        axes.axhline(row - 0.5, color="#E2E2E2", lw=0.6)
    axes.set_yticks(range(len(labels)), map(printable, labels))
    axes.set_ylim(len(labels) - 0.5, -0.5)
