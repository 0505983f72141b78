"""From a ratio to a verdict, and from verdicts to the gate of --fail-if-slower."""

from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean
from typing import Literal

from evaluator.analysis.ratios import figures
from evaluator.analysis.rules import COMPARE, MEASURING, Found, Severity, rule
from evaluator.options import Options
from evaluator.result.model import ENOUGH, Comparison, Interval, Result, Run

#: A tail has grown if the interval of the p99 ratio lies beyond this.
TAIL_FACTOR = 1.25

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
    base_us, new_us = (geometric_mean(figures(run, options.metric)) for run in pair)
    tail = ratio_of(*pair, "p99")
    comparison = Comparison(
        base=names[0],
        new=names[1],
        base_us=base_us,
        new_us=new_us,
        ratio=ratio.value,
        low=ratio.low,
        high=ratio.high,
        verdict=_verdict(ratio, machine, least_effect(options)),
        p99_ratio=tail.value if tail else None,
        p99_low=tail.low / max(1, machine) if tail and tail.low else None,
    )
    if (limit := options.fail_if_slower) is not None:
        if _verdict(ratio, machine, limit) == "slower":
            comparison.gate = "failed"
        elif ratio.low is None or _verdict(ratio, 1, limit) == "slower":
            comparison.gate = "cannot judge"
        else:
            comparison.gate = "passed"
    return comparison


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
        return f"{name} has no {metric}, which takes {needed} actions in a repeat (--steps)"
    return f"{name} has no finished repeat"


def close_gate(result: Result, options: Options, unjudged: Sequence[str]) -> str | None:
    """Records the gate's outcome in the result. Returns the message if it did not hold."""
    if (limit := options.fail_if_slower) is None:
        return None
    reasons = list(unjudged)
    for each in result.comparisons:
        if each.gate == "cannot judge":
            few = "has too few repeats for an interval"
            why = few if each.low is None else "is slower, but so was the machine"
            reasons.append(f"{each.new} {why}")
    failed = next((each for each in result.comparisons if each.gate == "failed"), None)
    message = None
    if failed and failed.low:
        message = (
            f"{failed.new} is at least {failed.low - 1:.1%} slower, beyond "
            f"--fail-if-slower {limit:g}."
        )
    elif reasons:
        message = f"--fail-if-slower cannot judge: {'; '.join(reasons)}.\nMeasure again."
    outcome = "failed" if failed else "cannot judge" if reasons else "passed"
    result.details["gate"] = {"outcome": outcome, "reasons": reasons}
    return message


@rule("tail-grew", Severity.FAULT, MEASURING + COMPARE, each=True)
def tail_grew(result: Result) -> Iterator[Found]:
    """Only where the judged figure does not already tell of it."""
    for each in result.comparisons if result.options.get("metric") != "p99" else ():
        expected = max(1, each.ratio) if each.verdict == "slower" else 1
        if each.p99_ratio and (each.p99_low or 0) > TAIL_FACTOR * expected:
            yield Found(
                f"The p99 of {each.new} is {each.p99_ratio:.1f}x that of {each.base}, while the "
                f"{result.options.get('metric', 'p50')} is {each.ratio:.2f}x. --metric p99 judges "
                "the tail.",
                ratio=each.p99_ratio,
            )


@rule("too-few-repeats", Severity.CAVEAT, MEASURING + COMPARE)
def too_few_repeats(result: Result) -> Iterator[Found]:
    if any(comparison.low is None for comparison in result.comparisons):
        yield Found("Too few repeats give no interval, and no verdict. Measure with --repeats 5.")
