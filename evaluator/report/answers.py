"""The sentences that answer a measuring command's question, from its result alone."""

import math

from evaluator.analysis.budget import candidates_over_budget, choices
from evaluator.messages.text import counted
from evaluator.options.types import Limit, shown_limits
from evaluator.report.numbers import figure, times
from evaluator.report.side_by_side import first_policy, judged_figure
from evaluator.result.model import Comparison, Result, Run
from evaluator.result.names import measured, run_names, yardstick_of

RELATIONS = {
    "slower": "slower than",
    "faster": "faster than",
    "inconclusive": "not clearly different from",
}
#: Beyond this many comparisons or reasons, the answer counts them.
MOST_LISTED = 2


def answer(result: Result) -> list[str]:
    """How fast, and what is fastest. A gate's or a budget's outcome takes the second place."""
    if not measured(result):
        return gate(result)
    sentences = yardstick_of(result).answer(result)
    if result.comparisons:
        sentences = [changes(result, first_policy(result)), *sentences]
    outcome = gate(result) + _budget(result)
    return sentences[:1] + (outcome or sentences[1:2])


def changes(result: Result, base: str, new: str = "") -> str:
    """Which is faster, and by how much. `new` names the policy, if the runs' names do not."""
    every = result.comparisons
    what = judged_figure(result)

    def clause(each: Comparison) -> str:
        subject, other = (f"{each.new} in {new}", base) if new else (each.new, each.base)
        return (
            f"{subject} is {RELATIONS[each.verdict]} {other}: its {what} is {times(each)} as long"
        )

    if len(every) <= MOST_LISTED:
        return "; ".join(map(clause, every)) + "."
    parts = []
    for verdict, extreme in (("slower", max), ("faster", min)):
        if found := [each for each in every if each.verdict == verdict]:
            most = extreme(found, key=lambda each: each.ratio)
            parts.append(
                f"{_are(len(found))} {verdict} ({'most of all ' if len(found) > 1 else ''}"
                f"{most.new}, whose {what} is {times(most)} as long)"
            )
    if unclear := sum(each.verdict == "inconclusive" for each in every):
        parts.append(f"{_are(unclear)} not clearly different" if parts else "none clearly differs")
    subject = f"{len(every)} runs in {new}" if new else f"{len(every)} runs"
    return f"Of {subject} compared with {base}, {', '.join(parts)}."


def _are(count: int) -> str:
    return f"{count} {'is' if count == 1 else 'are'}"


def gate(result: Result) -> list[str]:
    """Only a gate that passed gives exit code 0."""
    if (limit := result.options.get("fail_if_slower")) is None:
        return []
    name = f"The gate at {limit:g}%"
    recorded = result.details.get("gate")
    if recorded is None:  # an earlier release recorded no outcome
        unfinished = result.status == "partial"
        return [f"{name} FAILED: it cannot judge an unfinished measurement."] if unfinished else []
    reasons = "; ".join(recorded["reasons"][:MOST_LISTED])
    if (more := len(recorded["reasons"]) - MOST_LISTED) > 0:
        reasons += f"; and {counted(more, 'other reason')}"
    if recorded["outcome"] == "cannot judge":
        return [f"{name} FAILED, since it cannot judge: {reasons}."]
    if recorded["outcome"] == "failed":
        slower = recorded.get("slower") or [c.new for c in result.comparisons if c.gate == "failed"]
        which = slower[0] + " is" if len(slower) == 1 else f"{len(slower)} runs are"
        return [f"{name} FAILED: {which} slower by more than that."]
    if (highest := recorded.get("highest_ratio")) is None:
        return [f"{name} passed."]
    if highest <= 1:
        return [f"{name} passed: the intervals rule out any slowdown."]
    percent = math.ceil(round((highest - 1) * 1000, 6)) / 10  # a bound is never rounded down
    return [f"{name} passed: the intervals leave open a slowdown of up to {percent:g}%."]


def _budget(result: Result) -> list[str]:
    runs = measured(result)
    first = next((run.budget for run in runs if run.budget), None)
    if first is None:
        return []
    limits = shown_limits(Limit(each.statistic, each.limit_us) for each in first.each_limit)
    name = f"budget {limits}" + (" on the response" if first.of == "response" else "")
    if result.best is not None:
        sentences = [f"For the {name}, {_choice(result, result.runs[result.best])}."]
        if over := candidates_over_budget(result):
            sentences.append(f"No run of {', '.join(over)} is shown to meet it.")
        return sentences
    if any(choice.is_within_budget for choice in choices(result)):
        return [f"The {name} is met only by runs that do not act as RLlib does."]
    if any(run.budget and run.budget.met for run in runs):
        return [f"No checkpoint is shown to meet the {name} with all of its policies."]
    return [f"No run is shown to meet the {name}."]


def _choice(result: Result, best: Run) -> str:
    """`best` is the slowest policy of the choice, if that has several."""
    every = choices(result)
    chosen = next((each for each in every if any(run is best for run in each.runs)), None)
    several = chosen is not None and len(chosen.runs) > 1
    names = run_names(result.runs, without=["label"] if several else [])
    name = names[result.best or 0]
    members = chosen.runs if chosen else [best]
    by_limit = zip(*(run.budget.each_limit for run in members if run.budget), strict=True)
    bounds = " and ".join(
        f"{own[0].statistic} is at most {figure(max(each.upper_us or 0 for each in own))} us"
        for own in by_limit
    )
    if chosen and several:
        return f"choose {chosen.candidate.label} on {name}: for each of its policies, the {bounds}"
    met = sum(choice.is_within_budget for choice in every)
    return f"choose {name}, whose {bounds} ({met} of {counted(len(every), 'run')} met it)"
