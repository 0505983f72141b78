"""From a pair of runs to their ratio and its verdict."""

from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean
from typing import Literal

from evaluator.analysis.findings.registry import COMPARE, MEASURING, Found, rule
from evaluator.analysis.gate import Gate
from evaluator.analysis.ratios import figures
from evaluator.options.declarations import DECLARATIONS, Options
from evaluator.result.comparing import Comparison
from evaluator.result.estimates import Interval
from evaluator.result.model import ENOUGH, Result, Run

#: A tail has grown if the interval of the p99 ratio lies beyond this.
TAIL_FACTOR = 1.25
USUAL_REPEATS = DECLARATIONS["repeats"].default

Ratio = Callable[[Run, Run, str], Interval | None]


def least_effect(options: Options) -> float:
    """In percent. A slowdown that fails the gate must also be called slower."""
    limit = options.fail_if_slower
    return float(options.min_effect if limit is None else min(options.min_effect, limit))


def judge(
    pair: tuple[Run, Run],
    names: Sequence[str],
    ratio_of: Ratio,
    options: Options,
    machine: float = 1,
) -> Comparison | None:
    """`machine` is the ratio that the machine's own change of speed could have caused."""
    if not (ratio := ratio_of(*pair, options.metric)):
        return None
    base_us = geometric_mean(figures(pair[0], options.metric))
    tail = ratio_of(*pair, "p99")
    comparison = compared(names, base_us, ratio, least_effect(options), machine)
    comparison.p99_ratio = tail.value if tail else None
    comparison.p99_low = tail.low / max(1, machine) if tail and tail.low else None
    return comparison


def compared(
    names: Sequence[str], base_us: float, ratio: Interval, percent: float, machine: float = 1
) -> Comparison:
    """`percent` is the smallest change that gets a verdict."""
    return Comparison(
        base=names[0],
        new=names[1],
        base_us=base_us,
        new_us=base_us * ratio.value,
        ratio=ratio.value,
        low=ratio.low,
        high=ratio.high,
        too_wide=ratio.too_wide,
        verdict=_verdict(ratio, machine, percent),
        machine_explains=None if machine == 1 else machine,
    )


def _verdict(
    ratio: Interval, machine: float, percent: float
) -> Literal["faster", "slower", "inconclusive"]:
    """The whole interval must lie beyond the effect, also with the machine's change taken out."""
    effect = 1 + percent / 100
    if ratio.low is None or ratio.high is None:
        return "inconclusive"
    if ratio.low > effect * max(1, machine):
        return "slower"
    return "faster" if ratio.high < min(1, machine) / effect else "inconclusive"


def no_figure(name: str, metric: str) -> str:
    needed = ENOUGH.get(metric)
    if needed:
        return f"{name} has no {metric}, which needs {needed} actions in each repeat (--steps)"
    return f"{name} has no finished repeat"


def close_gate(result: Result, options: Options, unjudged: Sequence[str]) -> Gate | None:
    """Judges the result's comparisons, and records the outcome. None without --fail-if-slower."""
    if options.fail_if_slower is None:
        return None
    gate = Gate.over(options.fail_if_slower, result.comparisons, unjudged)
    result.details["gate"] = gate.as_json()
    return gate


@rule("tail-grew", MEASURING + COMPARE, each=True)
def tail_grew(result: Result) -> Iterator[Found]:
    """Only where the judged figure does not already tell of it."""
    if result.options.get("metric") == "p99":
        return
    for each in result.comparisons:
        expected = max(1, each.ratio) if each.verdict == "slower" else 1
        if each.p99_ratio and (each.p99_low or 0) > TAIL_FACTOR * expected:
            yield Found(
                f"The p99 of {each.new} is {each.p99_ratio:.1f}x that of {each.base}, while the "
                f"{result.options.get('metric', 'p50')} is {each.ratio:.2f}x. --metric p99 judges "
                "the tail.",
                ratio=each.p99_ratio,
            )


@rule("too-few-repeats", MEASURING + COMPARE)
def too_few_repeats(result: Result) -> Iterator[Found]:
    if any(comparison.low is None for comparison in result.comparisons):
        if (
            result.command in COMPARE
            or result.options.get("repeats", USUAL_REPEATS) >= USUAL_REPEATS
        ):
            yield Found(
                "The repeats give no interval, and so no verdict: they are too few or too uneven. "
                "Measure with more --repeats, on a quiet machine."
            )
        else:
            yield Found(
                "Too few repeats give no interval, and no verdict. "
                f"Measure with --repeats {USUAL_REPEATS}."
            )
