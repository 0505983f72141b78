"""The rules about the limits of `rleval compare`."""

from collections.abc import Iterator
from statistics import median

from rleval.analysis.findings.registry import COMPARE, Found, rule
from rleval.analysis.times import metric_of
from rleval.messages.text import counted
from rleval.result.model import Result


@rule("machine-speed-changed", COMPARE)
def machine_speed_changed(result: Result) -> Iterator[Found]:
    is_typical = metric_of(result) == "p50"
    changes = [(is_typical and c.probe_ratio) or c.machine_ratio for c in result.comparisons]
    ratios = list(filter(None, changes))
    effect = 1 + result.options.get("min_effect", 0) / 100
    if ratios and not 1 / effect <= median(ratios) <= effect:
        yield Found(
            f"The machine itself changed speed: a fixed task took {median(ratios):.2f}x as long in "
            "the new result. A difference that this could explain gets no verdict. To avoid that, "
            "name both policies in one command.",
            ratio=median(ratios),
        )


@rule("partial-result", COMPARE)
def partial_result(result: Result) -> Iterator[Found]:
    if result.details.get("partial"):
        yield Found("A result is partial; only its finished repeats count.")


@rule("unmatched-runs", COMPARE)
def unmatched_runs(result: Result) -> Iterator[Found]:
    if unmatched := result.details.get("unmatched"):
        yield Found(f"The other file has no measured match for {counted(unmatched, 'run')}.")
