"""Up to which delay a policy's return holds, and what it earns with the delays that were timed."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from statistics import mean

from rleval.analysis.checks.rule import RESTS_ON, WORST_FIRST, outcome_of, risk_after
from rleval.analysis.doubts import doubts_about, is_open
from rleval.analysis.groups import matches, mean_return_of, members
from rleval.analysis.outcomes import means_of, return_of
from rleval.analysis.returns import return_change, shared_seeds, use_return_episodes
from rleval.analysis.stats import RISK
from rleval.measure.samples import Delays, RunLog
from rleval.messages.codes import Doubt
from rleval.messages.notes import Note
from rleval.options.declarations import FEWEST_CHECKED_EPISODES, Options
from rleval.result.delay import CurvePoint, Delay, LateReturn, RealTime
from rleval.result.estimates import ReturnChange, ReturnEpisodes
from rleval.result.fields import Outcome
from rleval.result.histogram import GROWTH, Histogram
from rleval.result.model import Finding, Result, Run


def measured_delays(responses: Histogram, rate_hz: float, extra_ms: float) -> Delays:
    """In whole steps, rounded down: an env cannot show a delay that is shorter than its step."""
    counts: Counter[int] = Counter()
    for key, count in sorted(responses.buckets.items()):
        ns = min(max(GROWTH ** (key + 0.5), responses.min_ns), responses.max_ns)
        counts[math.floor((ns / 1e6 + extra_ms) * rate_hz / 1e3)] += count
    return Delays(tuple(counts), tuple(counts.values()))


def as_played(log: RunLog, run: Run) -> Delay | None:
    """Only the episodes. `add_delay_verdicts` works out the rest."""
    if not log.late_episodes:
        return None
    points = (CurvePoint(steps=steps, episodes=each) for steps, each in log.late_episodes.items())
    delay = Delay(curve=list(points))
    if log.in_real_time:
        delays, episodes = log.in_real_time
        counts = dict(zip(delays.steps, delays.weights, strict=True))
        response = run.latency_us["response"]
        delay.measured = RealTime(
            episodes=episodes,
            late_share=1 - counts.get(0, 0) / sum(counts.values()),
            typical_ms=response.p50 / 1e3 + log.work.extra_ms,
            longest_ms=response.max / 1e3 + log.work.extra_ms,
            counts=counts,
        )
    return delay


def with_episodes(run: Run, episodes: ReturnEpisodes | None) -> Run:
    """A copy that has these as the episodes of its return."""
    assert episodes, "only a group has none"
    copy = run.model_copy()
    use_return_episodes(copy, episodes)
    return copy


def paired_change(
    base: Sequence[Run], late: Sequence[Run], risk: float = RISK, policy: str | None = None
) -> ReturnChange:
    """In the whole return, or in that of one policy of a multi-agent env."""
    change = return_change(base, late, risk, return_of(policy) if policy else None, are_pairs=True)
    assert change, "they played the same seeds in the same env"
    return change


def outcome_at(
    base: Sequence[Run], late: Sequence[Run], tolerance: float, first_look: int, among: int
) -> tuple[Outcome, str | None]:
    """The worst outcome, with its policy unless it is that of the whole return.

    One agent's loss can be another's gain, so each policy's own return must hold too. A delay
    counts only if all shorter ones hold, so only false alarms share their risk.
    """
    risk = risk_after(len(shared_seeds([*base, *late])), first_look)
    judged = [None, *means_of(base)[1]]

    def outcome(policy: str | None) -> Outcome:
        change = paired_change(base, late, risk, policy)
        alarm = paired_change(base, late, risk / among / len(judged), policy)
        if change.low is None or alarm.high is None:
            return "cannot judge"
        found = outcome_of(-alarm.high, -change.low, tolerance * abs(change.base))
        # Where it earns nothing at all, no episode shows what it could lose.
        return "cannot judge" if found == "passed" and change.low == change.high else found

    outcomes = ((outcome(policy), policy) for policy in judged)
    return min(outcomes, key=lambda each: WORST_FIRST.index(each[0]))


def stops_the_verdict(finding: Finding | Note, accepted: Collection[str]) -> bool:
    """As for the gate on the return. But each policy is set against itself, in its own env."""
    return is_open(finding, RESTS_ON["return"], accepted) and finding.code != "policies-differ"


def add_delay_verdicts(result: Result) -> None:
    for run in result.runs:
        if run.delay:
            _judge(run.delay, [run], result)
    for group in result.groups:
        runs = members(group, result)
        if all(run.delay for run in runs) and len({run.env for run in runs}) == 1:
            group.delay = _shared([run.delay for run in runs if run.delay])
            _judge(group.delay, runs, result)
    for match in matches(result):
        of_group = (g.delay for g in result.groups if g.comparison is match.comparison)
        delay = next(of_group, match.new[0].delay)
        if delay and delay.measured and all(map(_has_real_time_return, match.runs)):
            base, new = (
                _played(side, lambda own: own.measured) for side in (match.base, match.new)
            )
            delay.measured.change_from_first = return_change(base, new)


def _has_real_time_return(run: Run) -> bool:
    return bool(run.delay and run.delay.measured and run.delay.measured.mean_return)


def _shared(delays: Sequence[Delay]) -> Delay:
    """The delays that all members played. In a study, some may have been measured later."""
    steps = set.intersection(*({point.steps for point in each.curve} for each in delays))
    shared = Delay(curve=[CurvePoint(steps=each) for each in sorted(steps)])
    timed = [each.measured for each in delays if each.measured]
    if len(timed) == len(delays):
        shared.measured = RealTime(
            late_share=mean(each.late_share for each in timed),
            typical_ms=mean(each.typical_ms for each in timed),
            longest_ms=max(each.longest_ms for each in timed),
        )
    return shared


def _played(runs: Sequence[Run], part: Callable[[Delay], LateReturn | None]) -> list[Run]:
    parts = [part(run.delay) if run.delay else None for run in runs]
    return [
        with_episodes(run, own.episodes if own else None)
        for run, own in zip(runs, parts, strict=True)
    ]


def _at(steps: int) -> Callable[[Delay], LateReturn]:
    return lambda delay: next(point for point in delay.curve if point.steps == steps)


def _judge(delay: Delay, runs: Sequence[Run], result: Result) -> None:
    if any(run.return_is_withheld for run in runs):
        return
    options = result.options
    tolerance = options.get("tolerance", Options.tolerance) / 100
    first_look = options.get("episodes") or options.get("return_episodes", FEWEST_CHECKED_EPISODES)
    accepted = options.get("accept", ())
    doubts = [d for d in doubts_about(runs, result, *Doubt) if stops_the_verdict(d, accepted)]
    base = _played(runs, _at(0))

    def fill(part: LateReturn, late: Sequence[Run]) -> None:
        part.mean_return = late[0].mean_return if len(late) == 1 else mean_return_of(late)
        part.info, part.policy_returns = means_of(late)
        part.return_change = paired_change(base, late)
        among = max(len(delay.curve) - 1, 1)
        part.outcome, part.worst_policy = outcome_at(base, late, tolerance, first_look, among)
        if doubts or (part.return_change.cut and "cut-return" not in accepted):
            part.outcome = "cannot judge"

    for point in delay.curve:
        fill(point, _played(runs, _at(point.steps)))
    if delay.measured:
        fill(delay.measured, _played(runs, lambda own: own.measured))
    never_late = delay.measured if delay.measured and not delay.measured.late_share else None
    for part in (delay.curve[0], never_late):
        if part and part.return_change:
            part.return_change.low = part.return_change.high = 0  # they are the same episodes
            part.outcome, part.worst_policy = "passed", None
    delay.tolerated_steps = None if doubts else _tolerated(delay.curve)
    delay.tolerated_ms = None
    if delay.tolerated_steps is not None and (rate := options.get("rate")):
        delay.tolerated_ms = 1e3 * delay.tolerated_steps / rate
    if own := delay.measured:
        own.margin_ms = delay.tolerated_ms - own.typical_ms if delay.tolerated_ms else None
        if own.outcome == "passed" and (own.margin_ms is None or own.margin_ms < 0):
            own.outcome = "cannot judge"  # the part of a step that was rounded off may break it


def _tolerated(curve: Sequence[CurvePoint]) -> int:
    holding = next((i for i, point in enumerate(curve) if point.outcome != "passed"), len(curve))
    return curve[holding - 1].steps
