"""Several policies in one command: each later one against the first."""

from collections.abc import Iterator

from evaluator.analysis.ratios import paired_ratio
from evaluator.analysis.rules import Found, Severity, rule
from evaluator.analysis.verdicts import judge, no_figure
from evaluator.options import Options
from evaluator.result.model import Comparison, Result
from evaluator.result.names import run_names


def compare_policies(result: Result, options: Options) -> tuple[list[Comparison], list[str]]:
    """The comparisons, and why each pair of runs that has none could not be judged."""
    first, *later = (checkpoint["label"] for checkpoint in result.checkpoints)
    runs, names = result.runs, run_names(result.runs)
    comparisons, unjudged = [], []
    for label in later:
        own = [i for i, run in enumerate(runs) if run.label in (first, label)]
        # A bundle runs at the precision that it was saved in, and is compared as it is.
        precisions = {(runs[i].label, runs[i].precision) for i in own}
        apart_from = ["precision"] if len(precisions) == 2 else []
        for i in own:
            twins = [
                j
                for j in own
                if runs[j].label != runs[i].label and runs[i].matches(runs[j], apart_from)
            ]
            if not twins:
                other = label if runs[i].label == first else first
                unjudged.append(f"{names[i]} has no match, since that run of {other} was skipped")
            elif runs[i].label == label:
                j = twins[0]
                comparison = judge((runs[j], runs[i]), (names[j], names[i]), paired_ratio, options)
                if comparison:
                    comparison.base_run, comparison.new_run = j, i
                    comparisons.append(comparison)
                else:
                    unjudged.append(no_figure(names[i], options.metric))
    return comparisons, unjudged


@rule("policies-differ", Severity.CAVEAT)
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
            f"{one_each[i].label} has {', '.join(f'{k}={settings[i].get(k)}' for k in shown)}"
            for i in (0, odd)
        ]
        yield Found(
            f"The policies' envs differ: {'; '.join(sides)}. Their time in the loop, steps/s and "
            "returns then differ for that reason too.",
            settings=differing,
        )
