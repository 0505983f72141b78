"""The rule of every check: it passes only if its interval rules the violation out."""

import math
from collections.abc import Iterable, Sequence

from rleval.analysis.doubts import codes_of, doubts_about
from rleval.analysis.findings.registry import COMPARE
from rleval.analysis.stats import RISK
from rleval.messages.codes import Doubt, code_of
from rleval.options.declarations import Options
from rleval.result.checks import Check
from rleval.result.fields import Outcome
from rleval.result.model import Finding, Result, Run

#: A check that cannot judge looks again once it has this many times as much to go by.
LOOK_FACTOR = 2
WORST_FIRST: list[Outcome] = ["failed", "cannot judge", "passed"]
#: The fix for an interval that is wide because of a group's own scatter.
MORE_SEEDS = "Train more seeds: the policies of a group differ too much among themselves."
#: By kind of check, the doubts that can stop it.
RESTS_ON = {
    "slowdown": (Doubt.WORK, Doubt.SAME_WORK, Doubt.STEADINESS),
    "return": (Doubt.ACTIONS, Doubt.GAME, Doubt.WORK),
    "budget": (Doubt.WORK, Doubt.STEADINESS, Doubt.PRECISION),
    "agreement": (Doubt.PRECISION,),
}


def outcome_of(lowest: float, highest: float, limit: float) -> Outcome:
    """For a figure that must not exceed the limit."""
    if lowest > limit:
        return "failed"
    return "passed" if highest <= limit else "cannot judge"


def worst_outcome(checks: Iterable[Check]) -> Outcome:
    return min((check.outcome for check in checks), key=WORST_FIRST.index, default="cannot judge")


def risk_after(amount: int, at_first_look: int) -> float:
    """The risk for each end of an interval, after so many repeats or episodes.

    The first look takes the 95% interval that the tables show. Each later one takes a wider one,
    so that all looks together pass a violation in under 4.2% of commands.
    """
    later_looks = math.ceil(math.log2(max(amount / at_first_look, 1)) / math.log2(LOOK_FACTOR))
    return RISK / (1 + later_looks) ** 2


def risk_of_times(runs: Iterable[Run], result: Result) -> float:
    if result.command in COMPARE:  # nobody looked while its runs were measured
        return RISK
    repeats = min(len(run.repeats) for run in runs)
    return risk_after(repeats, result.options.get("repeats", Options.repeats))


def more_repeats(result: Result) -> str:
    """The fix for an interval of times that is too wide."""
    if result.command in COMPARE:
        return "Measure again with more --repeats, on a quiet machine."
    if "repeats" in result.flags:
        return "Raise --repeats, or leave it out so that rleval measures on."
    return "Raise --max-seconds, or measure on a quieter machine."


def in_doubt(check: Check, doubts: Sequence[Finding]) -> Check:
    """The same check, unless something puts its figure in doubt."""
    if not doubts:
        return check
    what = code_of(doubts[0].code).doubt
    assert what
    about = ", ".join(doubts[0].about)
    where = f" of {about}" if about and not check.subject.startswith(about) else ""
    return Check(
        kind=check.kind,
        subject=check.subject,
        metric=check.metric,
        outcome="cannot judge",
        reason=f"for {check.subject}, rleval cannot tell {what.value}: see "
        f"[{codes_of(doubts)}]{where}",
        fix=f"Remove that doubt as its finding says, or vouch for it: --accept {codes_of(doubts)}.",
    )


def name_what_was_vouched_for(result: Result) -> None:
    """A pass that rests on --accept says so, since its reason is quoted alone."""
    accepted = result.options.get("accept", ())
    codes = [each.code for each in result.findings if each.code in accepted and not each.harmless]
    codes += [code for facts in result.checkpoints for code in facts.get("accepted", ())]
    for check in result.checks:
        own = [code for code in dict.fromkeys(codes) if code_of(code).doubt in RESTS_ON[check.kind]]
        if check.passed and own and "vouched" not in check.reason:
            check.reason += f", with [{','.join(own)}] vouched for"


def unless_times_are_in_doubt(check: Check, runs: Sequence[Run], result: Result) -> Check:
    if unknown := doubts_about(runs, result, Doubt.WORK):
        return in_doubt(check, unknown)
    if check.passed and (unsteady := doubts_about(runs, result, Doubt.STEADINESS)):
        # If it was the machine that slowed down, more repeats show that.
        return in_doubt(check, unsteady).model_copy(update={"lacks": "repeats"})
    return check
