"""Falls in the return: the findings about them, and the gate of --fail-if-return-drops."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from evaluator.analysis.episodes import SAME_RETURN
from evaluator.analysis.findings.registry import COMPARE, MEASURING, Found, rule
from evaluator.messages.errors import RunFailed
from evaluator.messages.text import counted
from evaluator.options.declarations import USUAL_RETURN_EPISODES, Options
from evaluator.result.estimates import ReturnChange
from evaluator.result.fields import ReturnGateRecord
from evaluator.result.model import Result
from evaluator.result.names import measured, policy_name, with_precision

#: A fall that is not shown is still worth a word if its estimate is this share of the base.
SUSPECT_FALL = 0.1


class NamedChange(NamedTuple):
    base: str
    new: str
    change: ReturnChange
    #: What its n counts.
    unit: str = "episode"

    def falls_by(self, share: float) -> bool:
        """Whether the whole interval lies below a fall by this share of the base's size."""
        high = self.change.high
        return high is not None and high < -share * abs(self.change.base)

    @property
    def is_clear_fall(self) -> bool:
        return self.falls_by(SAME_RETURN)

    def as_fall(self) -> str:
        change = self.change
        facts = [counted(change.n or 0, self.unit)]
        if change.low is not None and change.high is not None:
            facts.append(f"95% interval of the change {change.low:+.4g} to {change.high:+.4g}")
        if change.cut:
            facts.append("some episodes were cut")
        return (
            f"{self.new} returns {change.base + change.value:.4g}, where {self.base} returns "
            f"{change.base:.4g} ({'; '.join(facts)})."
        )


def _of_policies(result: Result) -> list[NamedChange]:
    """One for each later policy and precision. All its backends give the same, so one stands."""
    changes: dict[object, NamedChange] = {}
    for each in result.comparisons:
        if each.return_change is None:
            continue
        if each.base_run is None or each.new_run is None:  # the runs are in other results
            base = "the base" if each.base == each.new else each.base
            named = NamedChange(base, each.new, each.return_change)
            key: object = each.return_change.model_dump_json()
        else:
            base, new = (policy_name(result.runs[at]) for at in (each.base_run, each.new_run))
            named = NamedChange(base, new, each.return_change)
            key = new
        known = changes.setdefault(key, named).change
        if (named.change.n or 0) > (known.n or 0):
            changes[key] = named
    return list(changes.values())


def _of_precisions(result: Result) -> list[NamedChange]:
    changes = {
        policy_name(run): NamedChange(f"{run.label} at fp32", policy_name(run), run.return_change)
        for run in measured(result)
        if run.return_change
    }
    return list(changes.values())


def _of_groups(result: Result) -> list[NamedChange]:
    changes: dict[str, NamedChange] = {}
    for group in result.groups:
        if group.comparison and (change := group.comparison.return_change):
            name = with_precision(group.label, result.runs[group.runs[0]])
            changes.setdefault(name, NamedChange(result.groups[0].label, name, change, "member"))
    return list(changes.values())


def changes_to_tell(result: Result) -> list[NamedChange]:
    """Where there are groups, a single seed against another says nothing about a setting."""
    several_groups = len({group.label for group in result.groups}) > 1
    between = _of_groups(result) if several_groups else _of_policies(result)
    return [*between, *_of_precisions(result)]


@rule("return-drops", MEASURING + COMPARE, each=True)
def return_drops(result: Result) -> Iterator[Found]:
    for each in changes_to_tell(result):
        if each.is_clear_fall:
            yield Found(f"The return falls: {each.as_fall()}", **each.change.model_dump())


@rule("return-may-drop", MEASURING + COMPARE)
def return_may_drop(result: Result) -> Iterator[Found]:
    for each in changes_to_tell(result):
        change = each.change
        if change.value < -SUSPECT_FALL * abs(change.base) and not each.is_clear_fall:
            more = max(USUAL_RETURN_EPISODES, 4 * (change.n or 0))
            fix = f"--return-episodes {more}" if each.unit == "episode" else "more seeds"
            yield Found(
                f"The return may fall: {each.as_fall()} That is too few to be sure. Measure with "
                f"{fix}.",
                **change.model_dump(),
            )


def close_return_gate(result: Result, options: Options, unjudged: Sequence[str]) -> None:
    """Records the outcome, if there is such a gate. `unjudged` says why runs have no partner."""
    if options.fail_if_return_drops is None:
        return
    changes = [*_of_policies(result), *_of_precisions(result)]
    falls = [
        each.as_fall() for each in changes if each.falls_by(options.fail_if_return_drops / 100)
    ]
    reasons = [*unjudged]
    reasons += [
        f"{each.new} and {each.base} have no whole episodes of the same env and seeds"
        for each in result.comparisons
        if each.return_change is None
    ]
    reasons += [f"{each.new} has only one episode" for each in changes if each.change.low is None]
    if not (changes or reasons):
        reasons.append("no two returns were compared")
    record = ReturnGateRecord(outcome="passed", reasons=reasons, falls=falls, largest_fall=None)
    if falls:
        record["outcome"] = "failed"
    elif reasons:
        record["outcome"] = "cannot judge"
    elif all(each.change.base for each in changes):
        shares = (-(each.change.low or 0) / abs(each.change.base) for each in changes)
        record["largest_fall"] = max(0, *shares)
    result.details["return_gate"] = record


def return_gate_failure(result: Result) -> RunFailed | None:
    """The error to raise, unless the gate passed or there is none."""
    record = result.details.get("return_gate")
    if record is None or record["outcome"] == "passed":
        return None
    if record["falls"]:
        limit = result.options["fail_if_return_drops"]
        return RunFailed(
            f"The return falls beyond --fail-if-return-drops {limit:g}: {record['falls'][0]}"
        )
    return RunFailed(
        f"--fail-if-return-drops cannot judge: {'; '.join(record['reasons'])}.",
        f"Measure both policies on one env, with --return-episodes {USUAL_RETURN_EPISODES}.",
    )
