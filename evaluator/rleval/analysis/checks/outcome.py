"""What a result's checks come to: a sentence for each kind, and the error if one did not pass."""

from collections.abc import Sequence

from rleval.analysis.checks.rule import worst_outcome
from rleval.messages.errors import RunFailed
from rleval.messages.text import counted
from rleval.result.checks import Check, Kind
from rleval.result.fields import GateRecord, ReturnGateRecord
from rleval.result.model import Result

#: Beyond this many reasons, a sentence counts them.
MOST_LISTED = 2
VERBS = {"passed": "passed", "failed": "FAILED", "cannot judge": "FAILED, since it cannot judge"}


def by_kind(result: Result) -> dict[Kind, list[Check]]:
    found: dict[Kind, list[Check]] = {}
    for check in result.checks:
        found.setdefault(check.kind, []).append(check)
    return found


def title_of(kind: Kind, result: Result) -> str:
    options = result.options
    return {
        "slowdown": f"The {options.get('fail_if_slower', 0):g}% gate on the time",
        "return": f"The {options.get('fail_if_return_drops', 0):g}% gate on the return",
        "budget": f"The budget {options.get('budget', '')}".strip(),
        "agreement": "The check of the actions",
    }[kind]


def _deciding(checks: Sequence[Check]) -> list[Check]:
    """Those with the worst outcome. Of passes, the one that came closest to its limit."""
    outcome = worst_outcome(checks)
    if outcome == "passed" and any(check.worst is not None for check in checks):
        return [max(checks, key=lambda check: -1e18 if check.worst is None else check.worst)]
    return [check for check in checks if check.outcome == outcome]


def sentence_of(kind: Kind, result: Result) -> str:
    checks = by_kind(result)[kind]
    deciding = _deciding(checks)
    reasons = list(dict.fromkeys(check.reason for check in deciding))
    text = "; ".join(reasons[:MOST_LISTED])
    if len(reasons) > MOST_LISTED:
        text += f"; and {counted(len(reasons) - MOST_LISTED, 'other')}"
    if deciding[0].passed and len(deciding) < len(checks):
        text = f"at worst, {text}"
    return f"{title_of(kind, result)} {VERBS[deciding[0].outcome]}: {text}."


def failure_of(result: Result) -> RunFailed | None:
    """The error to raise, unless every check passed."""
    kinds = {k: own for k, own in by_kind(result).items() if worst_outcome(own) != "passed"}
    if not kinds:
        return None
    fixes = dict.fromkeys(_deciding(checks)[0].fix for checks in kinds.values())
    cause = " ".join(sentence_of(kind, result) for kind in kinds)
    return RunFailed(cause, " ".join(filter(None, fixes))).carrying(result)


def record_gates(result: Result) -> None:
    """The two gates' summaries in `details`, which are part of the saved format."""
    result.details.pop("gate", None)
    result.details.pop("return_gate", None)
    for kind, checks in by_kind(result).items():
        outcome = worst_outcome(checks)
        reasons = [check.reason for check in checks if check.outcome == "cannot judge"]
        failed = [check for check in checks if check.outcome == "failed"]
        worst = _deciding(checks)[0].worst if outcome == "passed" else None
        if kind == "slowdown":
            result.details["gate"] = GateRecord(
                outcome=outcome,
                reasons=reasons,
                slower=list(dict.fromkeys(check.subject for check in failed)),
                highest_ratio=None if worst is None else 1 + worst,
            )
        elif kind == "return":
            result.details["return_gate"] = ReturnGateRecord(
                outcome=outcome,
                reasons=reasons,
                falls=[f"{check.reason}." for check in failed],
                largest_fall=None if worst is None else max(worst, 0),
            )
