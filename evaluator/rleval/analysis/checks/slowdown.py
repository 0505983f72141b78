"""The gate of --fail-if-slower."""

import math

from rleval.analysis.checks.rule import (
    MORE_SEEDS,
    in_doubt,
    more_repeats,
    outcome_of,
    risk_of_times,
    unless_times_are_in_doubt,
    worst_outcome,
)
from rleval.analysis.doubts import doubts_about
from rleval.analysis.groups import Match, matches
from rleval.analysis.ratios import bounds
from rleval.analysis.stats import WIDEST_INTERVAL
from rleval.analysis.verdicts import TAIL_METRICS, machine_change, no_figure, ratios_in
from rleval.messages.codes import Doubt
from rleval.messages.figures import figure, percent_down, percent_up
from rleval.options.declarations import Options
from rleval.result.checks import Check
from rleval.result.model import Result
from rleval.result.names import comparison_of, yardstick_of

#: Without --metric, a mean or a p99 that is shown to be this many times as long fails too.
TAIL_LIMIT = 2
#: More repeats narrow a group's interval only if a member's own error is this share of the group's.
MEMBERS_SHARE = 0.3
ONLY_TYPICAL = "If only the typical time matters, give --metric p50."
IN_ONE_COMMAND = "Time both policies in one command, or measure both again on a quiet machine."


def slowdown_checks(result: Result, options: Options) -> list[Check]:
    """One for each match and metric. Also marks each comparison with their outcome."""
    assert options.fail_if_slower is not None
    allowed = 1 + options.fail_if_slower / 100
    every = matches(result)
    checks = []
    for match in every:
        has_tail = "metric" not in options.given and yardstick_of(result).has_tail
        guarded = TAIL_METRICS if has_tail else ()
        risk = risk_of_times(match.runs, result)
        # Any test can fail the command by chance, so they share the risk. All must pass, though.
        alarm_risk = risk / len(every) / len([*options.metrics, *guarded])
        own = [_check(match, name, allowed, risk, alarm_risk, result) for name in options.metrics]
        for name in guarded:
            limit = max(allowed, TAIL_LIMIT)
            tail = _check(match, name, limit, risk, alarm_risk, result)
            if tail.outcome == "failed" and own[0].outcome != "failed":
                own[0] = tail
                tail.fix = ONLY_TYPICAL
            elif own[0].passed and _as_measured(match, name, alarm_risk, result)[0] > limit:
                own[0] = tail
                tail.fix += f" {ONLY_TYPICAL}"
        unlike = doubts_about(match.runs, result, Doubt.SAME_WORK)
        own = [in_doubt(check, unlike) for check in own]
        own = [unless_times_are_in_doubt(check, match.runs, result) for check in own]
        match.comparison.gate = worst_outcome(own)
        checks += own
    return checks


def _check(
    match: Match, metric: str, allowed: float, risk: float, alarm_risk: float, result: Result
) -> Check:
    base, new = match.names
    check = Check(kind="slowdown", subject=new, metric=metric, outcome="cannot judge", reason="")
    ratio = ratios_in(match.comparison, result).get(metric)
    machine = machine_change(match.comparison, metric)
    if ratio is None or ratio.error is None:
        check.reason = f"{new} has too few repeats for an interval of its {metric}"
        if ratio is None:
            check.reason = no_figure(new, metric)
        check.fix = more_repeats(result)
        check.lacks = "repeats"
        return check
    lowest = bounds(ratio, alarm_risk, machine)[0]
    highest = bounds(ratio, risk, machine)[1]
    check.outcome = outcome_of(lowest, highest, allowed)
    check.worst = min(highest, 1e18) - 1
    if check.outcome != "cannot judge":
        what = yardstick_of(result).compared_time(metric)
        check.reason = f"{new} is {_relation(check, lowest, highest)} {base}, in {what}"
    elif machine and _is_settled(bounds(ratio, risk), allowed):
        change = "slower, which may explain" if machine > 1 else "faster, which may hide"
        check.reason = f"{new} ran on a machine that had become {change} a slowdown"
        check.fix = IN_ONE_COMMAND
    elif metric != "p50" and _is_settled(_as_measured(match, metric, risk, result), allowed):
        check.reason = (
            f"the {metric} of {new} is {figure(ratio.value)} times that of {base}, but other "
            "programs disturbed the machine, and may have caused or hidden a change"
        )
        check.fix = IN_ONE_COMMAND
    else:
        check.reason = (
            f"the {metric} of {new} may be anything from {figure(lowest)} to {figure(highest)} "
            f"times that of {base}"
        )
        if highest > WIDEST_INTERVAL**2 * lowest:
            check.reason = f"the {metric} of {new} is too uncertain to compare with that of {base}"
        if _members_scatter(match, metric, ratio.error, result):
            check.fix = MORE_SEEDS
        else:
            check.fix = more_repeats(result)
            check.lacks = "repeats"
    return check


def _is_settled(ends: tuple[float, float], allowed: float) -> bool:
    return outcome_of(*ends, allowed) != "cannot judge"


def _as_measured(match: Match, metric: str, risk: float, result: Result) -> tuple[float, float]:
    """The ratio's bounds, if other programs had no part in it."""
    if (ratio := ratios_in(match.comparison, result).get(metric)) is None:
        return 0, math.inf
    bare = ratio.model_copy(update={"too_high_by": 1, "too_low_by": 1})
    return bounds(bare, risk, machine_change(match.comparison, metric))


def _relation(check: Check, lowest: float, highest: float) -> str:
    if check.passed:
        return (
            "no slower than" if highest <= 1 else f"at most {percent_up(highest - 1)} slower than"
        )
    if lowest < 2:
        return f"at least {percent_down(lowest - 1)} slower than"
    return f"at least {math.floor(10 * lowest) / 10:,g} times as slow as"


def _members_scatter(match: Match, metric: str, error: float, result: Result) -> bool:
    """Whether it is the members of groups that make the interval wide, and not their timing."""
    own = [each for run in match.runs if (each := comparison_of(run, result))]
    errors = [ratio.error for each in own if (ratio := ratios_in(each, result).get(metric))]
    largest = max((math.inf if each is None else each for each in errors), default=0)
    return len(match.runs) > 2 and largest < MEMBERS_SHARE * error
