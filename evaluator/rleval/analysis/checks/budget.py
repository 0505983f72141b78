"""The check of --budget, and which run to choose."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rleval.analysis.budget import (
    NEEDED_CALLS,
    falls_behind,
    judge_times,
    judged_time,
    woken_late,
)
from rleval.analysis.checks.rule import more_repeats, risk_of_times, unless_times_are_in_doubt
from rleval.analysis.pairing import Candidate, candidates
from rleval.analysis.ratios import raised_by
from rleval.messages.figures import figure
from rleval.options.types import Limit
from rleval.result.checks import Check
from rleval.result.model import Budget, Result, Run
from rleval.result.names import name_together, places_by_key, yardstick_of

QUIETER_SYSTEM = (
    "Use a real-time kernel or a quieter machine, or wait in a busy loop instead of sleeping."
)


@dataclass
class Choice:
    """One way to run a candidate: a run for each of its policies, all with the same settings."""

    candidate: Candidate
    runs: list[Run]


def choices(candidate: Candidate) -> list[Choice]:
    """Those that have all of its policies."""
    first_policy = next(iter(candidate.policies.values()))
    alike = ([run for run in candidate.runs if run.matches(each)] for each in first_policy)
    return [Choice(candidate, runs) for runs in alike if len(runs) == len(candidate.policies)]


def budget_checks(result: Result, limits: Sequence[Limit], exempt: Collection[str]) -> list[Check]:
    """One for each candidate but those `exempt`. Also marks the runs, and sets `best`."""
    every = candidates(result)
    checks = []
    usable: list[Choice] = []
    for candidate in every:
        own = choices(candidate)
        # Any choice could pass by chance, and any limit or candidate could fail by chance.
        risk = risk_of_times(candidate.runs, result) / max(len(own), len(limits) * len(every))
        for run in candidate.runs:
            if run.capacity is None:  # a search has judged its own
                run.budget = judge_times([run], limits, risk)
        judged = [(each, _check(each, limits, risk, result)) for each in own]
        usable += [each for each, check in judged if check.passed]
        if candidate.label not in exempt:
            checks.append(_of_candidate(candidate, judged, limits, result))
    result.best = None
    if usable:
        best = min(usable, key=lambda each: _cost(each, limits, result))
        result.best = places_by_key(result)[best.runs[0].key]
    return checks


def _cost(choice: Choice, limits: Sequence[Limit], result: Result) -> float:
    times = [_estimate_us(run, limits[0].statistic) for run in choice.runs]
    return sum(map(yardstick_of(result).cost, choice.runs, times))


def _estimate_us(run: Run, statistic: str) -> float:
    return getattr(run.latency_us.get(judged_time(run)), statistic, None) or 0


def _of_candidate(
    candidate: Candidate,
    judged: Sequence[tuple[Choice, Check]],
    limits: Sequence[Limit],
    result: Result,
) -> Check:
    """One choice that passes is enough. Otherwise the one that came closest speaks for all."""
    if not judged:
        return Check(
            kind="budget",
            subject=candidate.label,
            outcome="cannot judge",
            reason=f"no backend ran all the policies of {candidate.label}",
            fix="Give a --backend that can run them all.",
        )

    def distance(pair: tuple[Choice, Check]) -> tuple[int, bool, bool, float]:
        choice, check = pair
        rank = ["passed", "cannot judge", "failed"].index(check.outcome)
        is_slow = not all(run.budget and run.budget.met for run in choice.runs)
        time = sum(_estimate_us(run, limits[0].statistic) for run in choice.runs)
        cost = _cost(choice, limits, result) if check.passed else time
        return rank, check.lacks is None, is_slow, cost

    _, check = min(judged, key=distance)
    if not check.passed and len(judged) > 1:
        whose = f" of {candidate.label}" if len(candidates(result)) > 1 else ""
        check.reason = f"no run{whose} is shown to meet it, and at best {check.reason}"
    return check


def _check(choice: Choice, limits: Sequence[Limit], risk: float, result: Result) -> Check:
    runs = choice.runs
    name = name_together(runs, result)
    budget = judge_times(runs, limits, risk) if len(runs) > 1 else runs[0].budget
    check = Check(kind="budget", subject=choice.candidate.label, outcome="cannot judge", reason="")
    if budget is None:
        check.reason = f"no rate was confirmed for {name}"
        return check
    of_all = ", summed over its policies," if len(runs) > 1 else ""
    if budget.met:
        check.outcome = "passed"
        bounds = (f"{x.statistic} of at most {figure(x.upper_us)} us" for x in budget.each_limit)
        check.reason = f"{name}{of_all} has a {' and a '.join(bounds)}"
    else:
        _explain_miss(check, choice, budget, f"{name}{of_all}", result)
    unfit = next((run.fit for run in runs if run.fit and not run.fit.passed), None)
    if unfit and budget.met is not False:
        reason = f"{name} is fast enough, but {unfit.reason}" if budget.met else unfit.reason
        if budget.met or unfit.outcome == "failed":
            own = {"kind": "budget", "subject": check.subject, "reason": reason}
            check = unfit.model_copy(update=own)
    return unless_times_are_in_doubt(check, runs, result)


def _explain_miss(check: Check, choice: Choice, budget: Budget, name: str, result: Result) -> None:
    runs = choice.runs
    statistic = budget.statistic
    estimate = sum(_estimate_us(run, statistic) for run in runs)
    calls = min(getattr(run.latency_us.get(budget.of), "n", 0) for run in runs)
    if budget.cause:
        check.reason = f"{name} {budget.cause}"
    elif budget.met is False:
        beyond = f"of {figure(estimate)} us" if estimate else "beyond it"
        check.reason = f"{name} has a {statistic} {beyond}"
    elif budget.upper_us is not None:
        check.reason = f"{name} may have a {statistic} of up to {figure(budget.upper_us)} us"
    elif calls >= NEEDED_CALLS[statistic] and not runs[0].distributions:
        check.reason = f"{name} was timed many steps at once, which hides its {statistic}"
        check.fix = "Give the self-test a finer clock."
        return
    else:
        check.reason = f"{name} has only {calls:,} timed actions, too few to bound its {statistic}"
    if budget.met is False:
        check.outcome = "failed"
    if falls_behind(runs):
        check.fix = "Lower --rate, or see in `rleval profile` what to shrink."
    elif all(woken_late(run, budget) for run in runs):
        check.fix = QUIETER_SYSTEM
    elif budget.met is False and _may_be_the_machine(runs, budget):
        check.fix = "Other programs disturbed the machine, so measure again on a quiet one."
    elif budget.met is False or runs[0].capacity:
        check.fix = yardstick_of(result).fix_for_budget(runs[0], result)
    if budget.met is None and not runs[0].capacity:
        check.fix = check.fix or more_repeats(result)
        check.lacks = "repeats"


def _may_be_the_machine(runs: Sequence[Run], budget: Budget) -> bool:
    statistic = budget.statistic
    idle_us = sum(_estimate_us(run, statistic) / raised_by(run, statistic) for run in runs)
    return any(run.raised_by for run in runs) and idle_us <= budget.limit_us
