"""The gate of --fail-if-return-drops."""

import math
from typing import NamedTuple

from rleval.analysis.checks.rule import MORE_SEEDS, RESTS_ON, in_doubt, outcome_of, risk_after
from rleval.analysis.doubts import doubts_about
from rleval.analysis.findings.registry import COMPARE
from rleval.analysis.groups import matches
from rleval.analysis.returns import at_fp32, return_change, shared_seeds
from rleval.analysis.stats import group_difference
from rleval.messages.figures import percent_down, percent_up
from rleval.messages.text import counted
from rleval.options.declarations import (
    FEWEST_CHECKED_EPISODES,
    FIRST_LOOK_EPISODES,
    declared_for,
)
from rleval.result.checks import Check
from rleval.result.estimates import ReturnChange
from rleval.result.model import Result, Run
from rleval.result.names import measured, policy_name, with_precision


class Contest(NamedTuple):
    """Two policies, groups or precisions whose returns are set against each other."""

    base_name: str
    name: str
    base: list[Run]
    new: list[Run]

    @property
    def runs(self) -> list[Run]:
        return [*self.base, *self.new]

    @property
    def is_of_groups(self) -> bool:
        return len(self.runs) > 2

    @property
    def episodes(self) -> int:
        return len(shared_seeds(self.runs))

    def in_words(self, change: ReturnChange) -> str:
        played = counted(self.episodes, "episode")
        if self.is_of_groups:
            played = f"{len(self.new)} and {len(self.base)} policies, {played} each"
        return (
            f"{self.name} returns {change.base + change.value:.4g}, where {self.base_name} returns "
            f"{change.base:.4g} ({played})"
        )


def against_fp32(run: Run, result: Result) -> Contest | None:
    exact = at_fp32(run, result)
    return Contest(f"{exact.label} at fp32", policy_name(run), [exact], [run]) if exact else None


def contests(result: Result) -> list[Contest]:
    """All backends of a policy and precision earn the same, so one stands for them."""
    every = []
    for match in matches(result):
        base, new = map(with_precision, match.labels, (match.base[0], match.new[0]))
        every.append(Contest(base, new, match.base, match.new))
    every += [contest for run in measured(result) if (contest := against_fp32(run, result))]
    chosen: dict[tuple[str, str], Contest] = {}
    for each in every:
        key = policy_name(each.base[0]), each.name
        if key not in chosen or each.episodes > chosen[key].episodes:
            chosen[key] = each
    return list(chosen.values())


def return_checks(result: Result, percent: float) -> list[Check]:
    every = contests(result)
    return [return_check(each, percent / 100, result, among=len(every)) for each in every]


def return_check(contest: Contest, allowed: float, result: Result, among: int = 1) -> Check:
    """`allowed` is a share of the base's return. So many checks share the risk of a false alarm."""
    check = Check(kind="return", subject=contest.name, outcome="cannot judge", reason="")
    if doubts := doubts_about(contest.runs, result, *RESTS_ON["return"]):
        return in_doubt(check, doubts)
    first_look = result.options.get("return_episodes", FIRST_LOOK_EPISODES)
    risk = risk_after(contest.episodes, first_look)
    change = return_change(contest.base, contest.new, risk)
    alarm = return_change(contest.base, contest.new, risk / among)
    if change is None or change.low is None or alarm is None or alarm.high is None:
        return _without_interval(check, contest, result)
    size = abs(change.base)
    check.reason = contest.in_words(change)
    if not size and change.low <= 0 <= alarm.high:
        check.reason += ", and a fall from 0 has no percentage"
        check.fix = "Compare with a baseline that earns something."
        return check
    check.outcome = outcome_of(-alarm.high, -change.low, allowed * size)
    if size:
        check.worst = min(max(-change.low / size, -1e18), 1e18)
        if check.outcome == "failed":
            check.reason += f", a fall of at least {percent_down(-alarm.high / size)}"
        elif not check.passed:
            check.reason += f", so a fall of up to {percent_up(check.worst)} is not ruled out"
        elif check.worst > 0:
            check.reason += f", so any fall is at most {percent_up(check.worst)}"
    if check.outcome != "cannot judge":
        return check
    if contest.is_of_groups and _members_margin(contest, risk) >= 0.99 * (
        change.value - change.low
    ):
        check.fix = MORE_SEEDS
        return check
    return _lacking_episodes(check, contest, result)


def _members_margin(contest: Contest, risk: float) -> float:
    sides = (
        [run.mean_return.value for run in side if run.mean_return]
        for side in (contest.base, contest.new)
    )
    return group_difference(*sides).margin(risk)


def _without_interval(check: Check, contest: Contest, result: Result) -> Check:
    both = f"{contest.name} and {contest.base_name}"
    envs = {run.env for run in contest.runs}
    if None in envs or any(finding.code == "no-return" for finding in result.findings):
        check.reason = f"{both} did not both play an env"
        check.fix = "Play them in their env, with `rleval latency`."
        return check
    if len(envs) > 1:
        check.reason = f"{both} played different envs"
        check.fix = "Give both the same --env."
        return check
    if contest.episodes:
        check.reason = f"{both} have only one episode of the same seed"
    elif lacking := next((run for run in contest.runs if run.mean_return is None), None):
        ended = sum(episode.has_ended for episode in lacking.episodes)
        check.reason = (
            f"{policy_name(lacking)} has no mean return: only {counted(ended, 'episode')} ended "
            "within its timed steps, and those would be the short ones"
        )
    else:
        check.reason = f"{both} played different seeds"
        check.fix = "Give both the same --seed."
        return check
    return _lacking_episodes(check, contest, result)


def _lacking_episodes(check: Check, contest: Contest, result: Result) -> Check:
    more = max(FEWEST_CHECKED_EPISODES, 10 * math.ceil(contest.episodes * 4 / 10))
    check.lacks = "episodes"
    if result.command in COMPARE:
        check.fix = f"Measure both again with --return-episodes {more}."
    elif "return_episodes" not in declared_for(result.command):
        check.fix = "Let `rleval export` judge its return, and give that bundle."
    elif not any(run.return_episodes for run in contest.runs):
        check.fix = f"Give --return-episodes {2 * more}."
    elif "return_episodes" in result.flags:
        check.fix = "Raise --return-episodes, or leave it out so that rleval plays on."
    else:
        check.fix = "Raise --max-seconds, so that more episodes are played."
    return check
