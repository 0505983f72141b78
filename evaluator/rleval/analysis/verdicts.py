"""From a pair of runs to their ratio and its verdict."""

from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean

from rleval.analysis.findings.registry import COMPARE, MEASURING, Found, rule
from rleval.analysis.ratios import as_interval, bounds, compared_figures, figures
from rleval.analysis.stats import RISK, half_width, t_quantile
from rleval.analysis.times import metric_of
from rleval.options.declarations import DECLARATIONS, Options
from rleval.result.comparing import Comparison
from rleval.result.estimates import Ratio
from rleval.result.model import ENOUGH, Result, Run

#: A tail has grown if the interval of the p99 ratio lies beyond this.
TAIL_FACTOR = 1.25
#: These are compared even if --metric does not name them, since a stall hides from the median.
TAIL_METRICS = ("mean", "p99")
USUAL_REPEATS = DECLARATIONS["repeats"].default

RatioOf = Callable[[Run, Run, str], Ratio | None]


def least_effect(options: Options) -> float:
    """In percent. A slowdown that fails the gate must also be called slower."""
    limit = options.fail_if_slower
    return float(options.min_effect if limit is None else min(options.min_effect, limit))


def compare_runs(
    pair: tuple[Run, Run],
    names: Sequence[str],
    ratio_of: RatioOf,
    options: Options,
) -> Comparison | None:
    first = options.metrics[0]
    metrics = dict.fromkeys([*options.metrics, *TAIL_METRICS])
    ratios = {metric: ratio for metric in metrics if (ratio := ratio_of(*pair, metric))}
    if first not in ratios:
        return None
    base_us = compared_figures(*pair, first)[0] or geometric_mean(figures(pair[0], first))
    comparison = compared(names, base_us, ratios, first)
    if tail := ratios.get("p99"):
        comparison.p99_ratio = tail.value
        comparison.p99_low = bounds(tail)[0] or None
    return comparison


def compared(
    names: Sequence[str], base_us: float, ratios: dict[str, Ratio], shown: str
) -> Comparison:
    """`shown` is the metric of its own fields. `add_verdicts` gives it its verdict."""
    ratio = as_interval(ratios[shown])
    return Comparison(
        base=names[0],
        new=names[1],
        base_us=base_us,
        new_us=base_us * ratio.value,
        ratio=ratio.value,
        low=ratio.low,
        high=ratio.high,
        too_wide=ratio.too_wide,
        verdict="inconclusive",
        by_metric=ratios,
    )


def ratios_in(comparison: Comparison, result: Result) -> dict[str, Ratio]:
    """By metric. Earlier releases saved only the interval of one."""
    if comparison.by_metric or not 0 < comparison.ratio < 1e18:
        return comparison.by_metric
    ratio = Ratio(value=comparison.ratio, freedom=USUAL_REPEATS - 1)
    if comparison.low and comparison.high:
        ratio.error = half_width(comparison.low, comparison.high) / t_quantile(ratio.freedom)
    return {metric_of(result): ratio}


def machine_change(comparison: Comparison, metric: str) -> float | None:
    """The ratio that the machine could have caused by itself, between two commands."""
    if metric == "p50" and comparison.probe_ratio:
        return comparison.probe_ratio
    return comparison.machine_explains


def add_verdicts(comparisons: Sequence[Comparison], result: Result) -> None:
    """The whole interval must lie beyond --min-effect, also with the machine's change taken out.

    Of many comparisons, some would by chance. So they share the risk of one.
    """
    effect = 1 + result.options.get("min_effect", Options.min_effect) / 100
    for each in comparisons:
        each.verdict = "inconclusive"
        if ratio := ratios_in(each, result).get(metric_of(result)):
            low, high = bounds(
                ratio, RISK / len(comparisons), machine_change(each, metric_of(result))
            )
            if low > effect:
                each.verdict = "slower"
            elif high < 1 / effect:
                each.verdict = "faster"


def no_figure(name: str, metric: str) -> str:
    if needed := ENOUGH.get(metric):
        return f"{name} has no {metric}, which needs {needed} timed actions (--steps)"
    return f"{name} has no finished repeat"


@rule("tail-grew", MEASURING + COMPARE, each=True)
def tail_grew(result: Result) -> Iterator[Found]:
    """Only where the judged figure does not already tell of it."""
    if (metric := metric_of(result)) == "p99":
        return
    for each in result.comparisons:
        expected = max(1, each.ratio) if each.verdict == "slower" else 1
        if tail := each.by_metric.get("p99"):
            low, _ = bounds(tail, RISK / len(result.comparisons), machine_change(each, "p99"))
            if low > TAIL_FACTOR * expected:
                is_judged = "p99" in result.options.get("metric", "")
                base = "the base result" if each.base == each.new else each.base
                yield Found(
                    f"The slowest actions got slower: the p99 of {each.new} is {tail.value:.1f}x "
                    f"that of {base}, while the {metric} is {each.ratio:.2f}x."
                    + ("" if is_judged else f" --metric {metric},p99 judges both."),
                    ratio=tail.value,
                )


@rule("too-few-repeats", MEASURING + COMPARE)
def too_few_repeats(result: Result) -> Iterator[Found]:
    if any(each.low is None and each.verdict == "inconclusive" for each in result.comparisons):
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
                "There are too few repeats for an interval, so there is no verdict. "
                f"Measure with --repeats {USUAL_REPEATS}."
            )
