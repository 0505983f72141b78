"""How precise a result's answer is, for --within."""

import math
from collections.abc import Iterator, Sequence

from rleval.analysis.findings.registry import MEASURING, Found, rule
from rleval.analysis.ratios import process_scatter
from rleval.analysis.stats import COMMAND_SCATTER, MOST_FREEDOM, t_quantile
from rleval.analysis.times import shown_time
from rleval.messages.text import counted
from rleval.options.declarations import DECLARATIONS, USUAL_MAX_SECONDS
from rleval.result.model import Result
from rleval.result.names import by_policy, measured


def reach(result: Result) -> float:
    """How far the widest interval reaches from its estimate, as a share. Infinite without one.

    It is of the ratios, or if the result has none, of its runs' times. The part that comes from
    how processes differ is left out, since no repeat can narrow it.
    """
    runs = measured(result)
    reaches = [widest([(each.ratio, each.low, each.high)]) for each in result.comparisons]
    for first, *others in by_policy(runs):
        for run in others:
            for gain in filter(None, (run.speedup, run.speedup_like_for_like)):
                own = widest([(gain.ratio, gain.low, gain.high)])
                reaches.append(_without(process_scatter(first, run), own))
    times = [shown_time(run, result) for run in runs]
    of_times = [_without(COMMAND_SCATTER, widest([(t.value, t.low, t.high)])) for t in times]
    return max(reaches or of_times, default=math.inf)


def _without(scatter: float, share: float) -> float:
    fixed = t_quantile(MOST_FREEDOM) * scatter
    return math.expm1(math.sqrt(max(math.log1p(share) ** 2 - fixed**2, 0)))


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
            "Two copies of a network can differ by about 2%, depending on where they lie in "
            f"memory. On {' and '.join(backends)}, copying this one takes too long, so only one "
            "copy was timed, and the intervals leave that out."
        )
