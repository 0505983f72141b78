"""How precise a result's answer is, for --within."""

import math
from collections.abc import Iterator, Sequence

from evaluator.analysis.findings.registry import MEASURING, Found, rule
from evaluator.messages.text import counted
from evaluator.options.declarations import DECLARATIONS, USUAL_MAX_SECONDS
from evaluator.result.model import Result
from evaluator.result.names import measured, yardstick_of


def reach(result: Result) -> float:
    """How far the widest interval reaches from its estimate, as a share. Infinite without one.

    It is of the ratios, or if the result has none, of its runs' headline figures.
    """
    runs = measured(result)
    speedups = [each for run in runs for each in (run.speedup, run.speedup_like_for_like) if each]
    ratios = [(each.ratio, each.low, each.high) for each in speedups]
    ratios += [(each.ratio, each.low, each.high) for each in result.comparisons]
    headlines = [
        (value, interval.low, interval.high) if interval else (value, None, None)
        for value, interval in map(yardstick_of(result).headline, runs)
    ]
    return widest(ratios or headlines)


def widest(estimates: Sequence[tuple[float, float | None, float | None]]) -> float:
    """The same for any estimates, each with the two ends of its interval."""
    reaches = [
        max(high / value - 1, 1 - low / value) if low and high else math.inf
        for value, low, high in estimates
    ]
    return max(reaches, default=math.inf)


@rule("out-of-time", MEASURING)
def out_of_time(result: Result) -> Iterator[Found]:
    runs = measured(result)
    if not runs or result.status != "complete":
        return
    options = result.options
    repeats = min(len(run.repeats) for run in runs)
    reached = 100 * reach(result)
    asked = options.get("repeats", DECLARATIONS["repeats"].default)
    was_cut = "max_seconds" in options and repeats < asked
    if not (was_cut or reached > options.get("within", math.inf)):
        return
    precision = "there is no interval"
    if math.isfinite(reached):
        precision = f"the widest interval is within {math.ceil(reached * 10) / 10:g}%"
    if "within" in options:
        precision += f", where --within asks for {options['within']:g}%"
    seconds = options.get("max_seconds", USUAL_MAX_SECONDS)
    yield Found(
        f"The {seconds:g} s of --max-seconds ran out after {counted(repeats, 'repeat')}, and "
        f"{precision}. Raise --max-seconds for more.",
        reached_percent=reached if math.isfinite(reached) else None,
    )


@rule("one-copy", MEASURING)
def one_copy(result: Result) -> Iterator[Found]:
    runs = measured(result)
    backends = dict.fromkeys(run.backend for run in runs if run.one_copy and run.device == "cpu")
    if backends and len(runs) > 1:
        yield Found(
            f"On {' and '.join(backends)}, one copy of the network was timed throughout, since "
            "fresh ones cannot be made quickly. The intervals leave out that two copies can "
            "differ by about 2%, through where they lie in memory."
        )
