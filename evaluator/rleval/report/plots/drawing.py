"""What all figures share: matplotlib itself, the style, and each backend's colour."""

from collections.abc import Sequence
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from rleval.backends import BACKENDS
from rleval.messages.text import printable
from rleval.report.numbers import ends
from rleval.result.estimates import Interval
from rleval.result.model import Run
from rleval.result.names import run_names

__all__ = ["Figure"]

#: Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ["#0072B2", "#009E73", "#56B4E9", "#D55E00", "#CC79A7", "#E69F00"]
#: These tell apart the runs of one backend.
MARKERS = "osD^vP*X<>ph"
DASHES: list[Any] = ["-", (0, (5, 1.5)), ":", "-.", (0, (3, 1, 1, 1, 1, 1))]
STYLE: Any = {
    "text.parse_math": False,  # names come from users
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,
}
#: In inches, and the characters of a legend that fit across it.
WIDTH, HEIGHT, LEGEND_CHARACTERS = 6.5, 2.8, 92


def styled() -> Any:
    return rc_context(STYLE)


def colour(backend: str) -> str:
    """The same in every figure of every result."""
    known = list(BACKENDS)
    return COLOURS[known.index(backend) % len(COLOURS)] if backend in known else "black"


def named(runs: Sequence[Run], without: Sequence[str] = ()) -> list[tuple[str, Run]]:
    return list(zip(map(printable, run_names(runs, without)), runs, strict=True))


def families(
    runs: Sequence[Run], without: Sequence[str] = ()
) -> list[tuple[list[Run], dict[str, Any]]]:
    """The runs that differ only in `without`, each group with its line's name and style."""
    groups: dict[str, list[Run]] = {}
    for name, run in named(runs, without):
        groups.setdefault(name, []).append(run)
    found = []
    backends = [group[0].backend for group in groups.values()]
    for i, (name, group) in enumerate(groups.items()):
        variant = backends[:i].count(backends[i])
        # matplotlib leaves a name that starts with an underscore out of the legend.
        style = {
            "label": f" {name}" if name.startswith("_") else name,
            "color": colour(backends[i]),
        }
        style |= {"marker": MARKERS[variant % len(MARKERS)], "ls": DASHES[variant % len(DASHES)]}
        found.append((group, style))
    return found


def bar(value: float, interval: Interval | None) -> tuple[float, float]:
    return ends(value, interval) or (value, value)


def legend(figure: Figure, axes: Any) -> None:
    """Above the axes. The figure grows by what its rows take."""
    handles, names = axes.get_legend_handles_labels()
    if not names:
        return
    columns = max(1, min(len(names), LEGEND_CHARACTERS // (max(map(len, names)) + 7)))
    figure.set_figheight(figure.get_figheight() + 0.2 * ((len(names) - 1) // columns))
    figure.legend(handles, names, loc="outside upper center", ncols=columns, columnspacing=1.2)


def logarithmic(axes: Any, which: str) -> None:
    getattr(axes, f"set_{which}scale")("log")
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    # Powers of ten alone would leave a short axis with one label, or none.
    if high < 5 * low:
        axis.set_major_locator(MaxNLocator(5))
    elif high < 1000 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 30 * low else (1, 3)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_locator(NullLocator())
