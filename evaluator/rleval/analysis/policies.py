"""Several policies in one command: each later one against the first."""

from collections.abc import Callable, Iterator
from typing import Any

from rleval.analysis.findings.registry import COMPARE, MEASURING, Found, rule
from rleval.analysis.pairing import Gap, by_label, candidates, pair_runs
from rleval.analysis.ratios import paired_ratio
from rleval.analysis.times import own_time
from rleval.analysis.verdicts import compare_runs, no_figure
from rleval.messages.text import abbreviated
from rleval.options.declarations import Options
from rleval.result.comparing import Comparison
from rleval.result.model import Result, Run
from rleval.result.names import names_by_key, places_by_key, runs_of

#: Given a base run and a new run: their comparison, or why there is none.
Compare = Callable[[Run, Run], Comparison | Gap]


def compare_policies(result: Result, options: Options) -> list[Gap]:
    """For runs that took turns."""
    names = names_by_key(result.runs)

    def compare(base: Run, new: Run) -> Comparison | Gap:
        both = names[base.key], names[new.key]
        comparison = compare_runs((base, new), both, paired_ratio, options)
        return comparison or without_figure(both[1], options)

    return set_against_first(result, compare)


def without_figure(name: str, options: Options) -> Gap:
    return Gap(name, no_figure(name, options.metrics[0]), "Measure more.")


def set_against_first(result: Result, compare: Compare, baseline: str | None = None) -> list[Gap]:
    """Fills in the result's comparisons. Returns why some runs have none.

    `baseline` is the label of the candidate to compare with, if that is not the first.
    """
    every = candidates(result)
    if len(every) == 1:  # there is no other checkpoint, so its policies are set side by side
        every = by_label(result)
        baseline = None
    first = next((each for each in every if each.label == baseline), every[0])
    places = places_by_key(result)
    names = names_by_key(result.runs)
    result.comparisons = []
    gaps = []
    for later in every:
        if later is first:
            continue
        pairing = pair_runs(first, later)
        for base, new in pairing.pairs:
            comparison = compare(base, new)
            if isinstance(comparison, Gap):
                gaps.append(comparison)
                continue
            comparison.base_run = places[base.key]
            comparison.new_run = places[new.key]
            comparison.base = names[base.key]
            comparison.new = names[new.key]
            if time := own_time(base, result):  # a study may have timed the base again for this
                comparison.base_us = time.value
                comparison.new_us = time.value * comparison.ratio
            result.comparisons.append(comparison)
        for run in pairing.without_partner:
            other = later if any(run is own for own in first.runs) else first
            name = names[run.key]
            gaps.append(Gap(name, f"{name} has no match in {other.label}"))
    return list(dict.fromkeys(gaps))


@rule("policies-differ", MEASURING + COMPARE)
def policies_differ(result: Result) -> Iterator[Found]:
    pairs = [(result.runs[0], run) for run in result.runs]
    if result.command in COMPARE:
        pairs = [pair for each in result.comparisons if (pair := runs_of(each, result))]
    odd = [(base, new, keys) for base, new in pairs if (keys := _differing_settings(base, new))]
    for base, new, keys in odd[:1]:
        shown = ["env"] if "env" in keys else keys[:3]
        sides = [
            f"{run.label} has "
            + ", ".join(f"{key}={abbreviated(_game(run).get(key))}" for key in shown)
            for run in (base, new)
        ]
        yield Found(
            f"The policies' envs differ: {'; '.join(sides)}. Their time in the loop, steps/s and "
            "returns then differ for that reason too.",
            settings=list(dict.fromkeys(key for *_, own in odd for key in own)),
        ).about(*(run.label for _, run, _ in odd))


@rule("work-differs", MEASURING + COMPARE)
def work_differs(result: Result) -> Iterator[Found]:
    for base, new in filter(None, (runs_of(each, result) for each in result.comparisons)):
        before, after = (_work(run, base.axes or new.axes) for run in (base, new))
        if differing := [(a, b) for a, b in zip(before, after, strict=True) if a != b]:
            yield Found(
                f"{base.label} {differing[0][0]}, and {new.label} {differing[0][1]}. That changes "
                "the time by itself, so their ratio is not that of the policies."
            ).about(new.label)


def _work(run: Run, has_free_axes: object) -> list[str]:
    """What the user chose that changes an action's time. Fixed input shapes are the policy's."""
    rate = run.deadline and run.deadline.rate_hz
    shapes = ", ".join(str(tuple(shape)) for shape in run.input_shapes)
    return [
        "explores" if run.explores else "is greedy",
        f"is paced at {rate:g} Hz" if rate else "is not paced",
        "steps an env between its actions"
        if "env" in run.distributions and run.env
        else "has no env",
        f"gets inputs of {shapes or 'a fixed shape'}" if has_free_axes else "",
    ]


def _game(run: Run) -> dict[str, Any]:
    own = {"env": run.env or "none", "horizon": run.horizon, "--explore": run.explores}
    return own | run.env_settings


def _differing_settings(base: Run, new: Run) -> list[str]:
    before, after = _game(base), _game(new)
    return [key for key in before | after if before.get(key) != after.get(key)]
