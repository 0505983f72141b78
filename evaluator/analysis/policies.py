"""Several policies in one command: each later one against the first."""

from collections.abc import Callable, Iterator

from evaluator.analysis.findings.registry import Found, rule
from evaluator.analysis.pairing import by_label, candidates, pair_runs
from evaluator.analysis.ratios import paired_ratio
from evaluator.analysis.returns import return_change
from evaluator.analysis.times import own_time
from evaluator.analysis.verdicts import judge, no_figure
from evaluator.messages.text import abbreviated
from evaluator.options.declarations import Options
from evaluator.result.comparing import Comparison
from evaluator.result.model import Result, Run
from evaluator.result.names import names_by_key, places_by_key

#: Given a base run and a new run: their comparison, or why there is none.
Compare = Callable[[Run, Run], Comparison | str]


def compare_policies(result: Result, options: Options) -> list[str]:
    """For runs that took turns. Returns why some could not be judged."""
    names = names_by_key(result.runs)

    def compare(base: Run, new: Run) -> Comparison | str:
        both = names[base.key], names[new.key]
        return judge((base, new), both, paired_ratio, options) or no_figure(both[1], options.metric)

    return set_against_first(result, compare)


def set_against_first(result: Result, compare: Compare, baseline: str | None = None) -> list[str]:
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
    unjudged = []
    for later in every:
        if later is first:
            continue
        pairing = pair_runs(first, later)
        for base, new in pairing.pairs:
            comparison = compare(base, new)
            if isinstance(comparison, str):
                unjudged.append(comparison)
                continue
            comparison.base_run = places[base.key]
            comparison.new_run = places[new.key]
            comparison.base = names[base.key]
            comparison.new = names[new.key]
            comparison.return_change = return_change(base, new)
            if time := own_time(base, result):  # a study may have timed the base again for this
                comparison.base_us = time.value
                comparison.new_us = time.value * comparison.ratio
            result.comparisons.append(comparison)
        for run in pairing.without_partner:
            other = later if any(run is own for own in first.runs) else first
            unjudged.append(f"{names[run.key]} has no match in {other.label}")
    return list(dict.fromkeys(unjudged))


@rule("policies-differ")
def policies_differ(result: Result) -> Iterator[Found]:
    one_each = list({run.label: run for run in result.runs}.values())
    settings = [{"env": run.env or "none"} | run.env_settings for run in one_each]
    keys = dict.fromkeys(key for each in settings for key in each)
    differing = [k for k in keys if any(each.get(k) != settings[0].get(k) for each in settings)]
    if differing:
        shown = ["env"] if "env" in differing else differing[:3]
        odd = next(
            i for i, s in enumerate(settings) if any(s.get(k) != settings[0].get(k) for k in shown)
        )
        sides = [
            f"{one_each[i].label} has "
            + ", ".join(f"{key}={abbreviated(settings[i].get(key))}" for key in shown)
            for i in (0, odd)
        ]
        yield Found(
            f"The policies' envs differ: {'; '.join(sides)}. Their time in the loop, steps/s and "
            "returns then differ for that reason too.",
            settings=differing,
        )
