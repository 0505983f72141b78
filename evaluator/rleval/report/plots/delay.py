"""The return against the delay."""

from itertools import cycle

from matplotlib.ticker import MaxNLocator

from rleval.messages.text import printable
from rleval.options.declarations import Options
from rleval.report.delay import Played, curves, setups, tolerance
from rleval.report.plots.drawing import COLOURS, DASHES, MARKERS, Figure, bar, legend
from rleval.result.model import Result


def _with_returns(result: Result) -> list[Played]:
    return [each for each in curves(result) if each.delay.curve[0].mean_return]


def has_curve(result: Result) -> bool:
    return any(len(each.delay.curve) > 1 for each in _with_returns(result))


def curve(figure: Figure, result: Result) -> None:
    axes = figure.subplots()
    rate = result.options.get("rate")
    step = 1e3 / rate if rate else 1
    every = _with_returns(result)
    for each, colour, marker, dashes in zip(every, cycle(COLOURS), cycle(MARKERS), cycle(DASHES)):
        means = {step * p.steps: p.mean_return for p in each.delay.curve if p.mean_return}
        style = {"color": colour, "marker": marker, "ls": dashes, "ms": 4.5}
        # matplotlib leaves out a name that starts with an underscore.
        name = f" {printable(each.name)}"
        axes.plot(list(means), [mean.value for mean in means.values()], **style, label=name)
        for place, mean in means.items():
            axes.vlines(place, *bar(mean.value, mean), color=colour)
    if len(every) == 1 and (base := every[0].delay.curve[0].mean_return):
        fall = result.options.get("tolerance", Options.tolerance) / 100 * abs(base.value)
        name = f"a fall of {tolerance(result)}"
        axes.axhline(base.value - fall, color="grey", lw=0.8, ls=":", label=name)
        for setup, marker in zip(setups(result), cycle("*Xv^")):
            if (own := setup.delay.measured) and own.mean_return:
                name = f" {printable(setup.name)} in real time"
                axes.plot(own.typical_ms, own.mean_return.value, f"k{marker}", label=name)
    axes.set(xlabel=f"Delay ({'ms' if rate else 'steps'})", ylabel="Mean return")
    if not rate:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(figure, axes)
