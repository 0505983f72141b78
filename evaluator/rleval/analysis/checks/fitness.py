"""Whether a lower precision can stand for its policy."""

from collections.abc import Collection

from rleval.analysis.checks.returns import against_fp32, return_check
from rleval.analysis.findings.agreement import LOW_AGREEMENT, is_one_sided
from rleval.messages.figures import percent_down
from rleval.options.declarations import declared_for
from rleval.result.checks import Check
from rleval.result.model import Agreement, Result, Run
from rleval.result.names import checkpoint_of, policy_name

#: With too little agreement, the return must be shown to hold within this percentage.
RETURN_HOLDS = 5


def by_agreement(name: str, agreement: Agreement, accepted: Collection[str]) -> Check:
    """It passes, or else cannot judge: the return may still hold."""
    reason = f"{name} chose RLlib's action in {percent_down(agreement.actions)} of the steps"
    doubts = []
    if agreement.actions < LOW_AGREEMENT:
        reason += f", where {LOW_AGREEMENT:.0%} are needed"
        doubts.append("low-agreement")
    elif is_one_sided(agreement):
        reason += ", but always giving one action would do as well"
        doubts.append("one-action")
    check = Check(kind="agreement", subject=name, outcome="passed", reason=reason)
    for code in doubts:
        if code in accepted:
            check.reason += f", and [{code}] is vouched for"
        else:
            check.outcome = "cannot judge"
            check.fix = f"Use fp32, or vouch for it: --accept {code}."
    return check


def with_return(agreement: Check, earned: Check) -> Check:
    """`agreement` did not pass, so the check of the return decides."""
    verbs = {"passed": "holds", "failed": "does not hold", "cannot judge": "is not shown to hold"}
    link = "but" if earned.passed else "and"
    return Check(
        kind="agreement",
        subject=agreement.subject,
        outcome=earned.outcome,
        reason=f"{agreement.reason}, {link} its return {verbs[earned.outcome]} within "
        f"{RETURN_HOLDS}%: {earned.reason}",
        fix="" if earned.passed else f"{earned.fix} {agreement.fix}".strip(),
        lacks=earned.lacks,
    )


def without_return(agreement: Check, why: str, fix: str) -> Check:
    earned = Check(kind="return", subject="", outcome="cannot judge", reason=why, fix=fix)
    return with_return(agreement, earned)


def fitness(run: Run, result: Result) -> Check | None:
    """None at fp32, and for a file whose actions nothing says."""
    if run.precision == "fp32" or run.agreement is None:
        return None
    facts = checkpoint_of(run, result)
    accepted = [*result.options.get("accept", ()), *facts.get("accepted", ())]
    check = by_agreement(policy_name(run), run.agreement, accepted)
    if check.passed:
        return check
    contest = against_fp32(run, result)
    earned = contest and return_check(contest, RETURN_HOLDS / 100, result)
    if facts.get("return_holds") and not (earned and earned.outcome == "failed"):
        earned = Check(kind="return", subject="", outcome="passed", reason="`export` showed that")
    if earned:
        return with_return(check, earned)
    fix = f"Give --precision fp32,{run.precision}, in an env."
    if "return_episodes" not in declared_for(result.command):
        fix = "Let `rleval export` judge its return, and give that bundle."
    if facts.get("precision") == run.precision:
        fix = "Name its checkpoint before it, or export it again."
    return without_return(check, "there is no fp32 run to compare it with", fix)
