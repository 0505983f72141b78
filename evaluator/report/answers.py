"""The sentences that answer a measuring command's question, from its result alone."""

import math
from collections.abc import Sequence

from evaluator.analysis.budget import candidates_over_budget, choices
from evaluator.analysis.return_drops import changes_to_tell
from evaluator.messages.text import counted
from evaluator.options.types import Limit, shown_limits
from evaluator.report.numbers import figure, times
from evaluator.report.side_by_side import first_policy, group_comparisons, judged_figure
from evaluator.result.comparing import Comparison
from evaluator.result.model import Result, Run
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
        return gates(result)
    sentences = yardstick_of(result).answer(result)
    if result.comparisons:
        sentences = [policy_changes(result), *sentences]
    outcome = gates(result) + _budget(result)
    return sentences[:1] + (outcome or sentences[1:2]) + _fall(result)


def policy_changes(result: Result) -> str:
    if of_groups := group_comparisons(result):
        return changes(result, of_groups, result.groups[0].label)
    return changes(result, result.comparisons, first_policy(result))


def _fall(result: Result) -> list[str]:
    """Speed that costs return must not be the whole answer. A gate that failed on it says so."""
    if result.details.get("return_gate", {}).get("falls"):
        return []
    fallen = [each for each in changes_to_tell(result) if each.is_clear_fall]
    return [f"But {each.as_fall()}" for each in fallen[:1]]


def changes(result: Result, every: Sequence[Comparison], base: str, new: str = "") -> str:
    """Which is faster, and by how much. `new` names the policy, if the runs' names do not."""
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


def gates(result: Result) -> list[str]:
    """Only gates that passed give exit code 0."""
    return _time_gate(result) + _return_gate(result)


def _listed(reasons: Sequence[str]) -> str:
    text = "; ".join(reasons[:MOST_LISTED])
    more = len(reasons) - MOST_LISTED
    return f"{text}; and {counted(more, 'other reason')}" if more > 0 else text


def _percent_up(share: float) -> str:
    """A bound is never rounded down."""
    return f"{math.ceil(round(share * 1000, 6)) / 10:g}%"


def _return_gate(result: Result) -> list[str]:
    if (limit := result.options.get("fail_if_return_drops")) is None:
        return []
    name = f"The gate on the return at {limit:g}%"
    recorded = result.details.get("return_gate")
    if recorded is None:
        return [f"{name} FAILED: it cannot judge an unfinished measurement."]
    if recorded["falls"]:
        return [f"{name} FAILED: {' '.join(recorded['falls'][:MOST_LISTED])}"]
    if recorded["outcome"] != "passed":
        return [f"{name} FAILED, since it cannot judge: {_listed(recorded['reasons'])}."]
    if (largest := recorded["largest_fall"]) is None:
        return [f"{name} passed."]
    if not largest:
        return [f"{name} passed: the intervals rule out any fall."]
    return [f"{name} passed: the intervals leave open a fall of up to {_percent_up(largest)}."]


def _time_gate(result: Result) -> list[str]:
    if (limit := result.options.get("fail_if_slower")) is None:
        return []
    name = f"The gate at {limit:g}%"
    recorded = result.details.get("gate")
    if recorded is None:  # an earlier release recorded no outcome
        unfinished = result.status == "partial"
        return [f"{name} FAILED: it cannot judge an unfinished measurement."] if unfinished else []
    if recorded["outcome"] == "cannot judge":
        return [f"{name} FAILED, since it cannot judge: {_listed(recorded['reasons'])}."]
    if recorded["outcome"] == "failed":
        slower = recorded.get("slower") or [c.new for c in result.comparisons if c.gate == "failed"]
        which = slower[0] + " is" if len(slower) == 1 else f"{len(slower)} runs are"
        return [f"{name} FAILED: {which} slower by more than that."]
    if (highest := recorded.get("highest_ratio")) is None:
        return [f"{name} passed."]
    if highest <= 1:
        return [f"{name} passed: the intervals rule out any slowdown."]
    percent = _percent_up(highest - 1)
    return [f"{name} passed: the intervals leave open a slowdown of up to {percent}."]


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
