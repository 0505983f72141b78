"""The sentences that answer `rleval delay`."""

import math

from rleval.analysis.delays import stops_the_verdict
from rleval.analysis.doubts import codes_of
from rleval.messages.figures import figure
from rleval.messages.text import counted
from rleval.options.declarations import FEWEST_CHECKED_EPISODES
from rleval.report import answers, columns
from rleval.report.delay import Played, curves, milliseconds, setups, tolerance
from rleval.report.numbers import mean_alone
from rleval.result.delay import CurvePoint
from rleval.result.model import Result

#: A rate that was typed counts as the env's own within this share.
SAME_RATE = 0.01


def answer(result: Result) -> list[str]:
    if not (said := findings_in_words(result)):
        return []
    return [*said, *_about_the_rate(result), *answers.unsteadiness(result)]


def findings_in_words(result: Result) -> list[str]:
    every = curves(result)
    if len(every) == 1:
        return [*_of_one(every[0], result), *_in_real_time(result)]
    return [*_of_several(every, result), *_in_real_time(result)] if every else []


def _in_doubt(result: Result) -> str:
    accepted = result.options.get("accept", ())
    doubts = [each for each in result.findings if stops_the_verdict(each, accepted)]
    return (
        "No delay is shown to hold while the return is in doubt. Remove that doubt as its finding "
        f"says, or vouch for it: --accept {codes_of(doubts)}."
    )


def _length(steps: int, result: Result) -> str:
    ms = milliseconds(steps, result)
    return counted(steps, "step") + (f" ({ms} ms)" if ms else "")


def _of_one(own: Played, result: Result) -> list[str]:
    steps, curve = own.delay.tolerated_steps, own.delay.curve
    if steps is None:
        return [_in_doubt(result)]
    within = f"within {tolerance(result)}"
    beyond = next((point for point in curve if point.steps > steps), None)
    if not (steps or beyond):
        return ["Only the return without a delay was played."]
    if not beyond:
        return [f"The return holds {within} at every delay played, up to {_length(steps, result)}."]
    if steps:
        holds = f"The return holds {within} up to a delay of {_length(steps, result)}."
    else:
        verb = "does not" if beyond.outcome == "failed" else "is not shown to"
        holds = f"The return {verb} hold {within} at the shortest delay played."
    return [holds, _what_happens_at(beyond, own, result)]


def _what_happens_at(point: CurvePoint, own: Played, result: Result) -> str:
    change = point.return_change
    assert change
    at = f"At {_length(point.steps, result)}"
    what, before, after = "it", change.base, change.base + change.value
    if policy := point.worst_policy:
        means = (each.policy_returns.get(policy) for each in (own.delay.curve[0], point))
        before, after = (mean.value if mean else 0 for mean in means)
        what = f"that of {policy}"
    both = f"from {mean_alone(before)} to {mean_alone(after)}"
    if point.outcome == "failed":
        return f"{at}, {what} falls {both}."
    if change.cut:
        return f"{at}, some episodes were cut, so their return is not known."
    if not before:
        return f"{at}, {what} goes {both}, and a fall from 0 has no percentage."
    fix = f"--episodes {max(FEWEST_CHECKED_EPISODES, 4 * (change.n or 0))}"
    if own.group.n > 1:
        fix = "more seeds or more --episodes"
    return f"{at}, {what} goes {both}, but that is too uncertain to judge: {fix} may settle it."


def _of_several(every: list[Played], result: Result) -> list[str]:
    judged = [
        (e.delay.tolerated_steps, e.name) for e in every if e.delay.tolerated_steps is not None
    ]
    if not judged:
        return [_in_doubt(result)]
    (least, weakest), (most, strongest) = min(judged), max(judged)
    holds = f"is shown to hold within {tolerance(result)}"
    if not most:
        return [f"No return {holds} at the shortest delay played."]
    if least == most:
        whose = "Each return" if len(judged) == len(every) else "Each return that is not in doubt"
        return [f"{whose} {holds} up to a delay of {_length(most, result)}."]
    said = f"The return of {strongest} {holds} up to a delay of {_length(most, result)}"
    if least:
        return [f"{said}, and that of {weakest} up to {_length(least, result)}."]
    own = next(each for each in every if each.name == weakest)
    is_low = any(point.outcome == "failed" for point in own.delay.curve[1:2])
    state = "falls further" if is_low else "is too uncertain to judge"
    return [f"{said}. That of {weakest} {state} at the shortest delay played."]


def _in_real_time(result: Result) -> list[str]:
    timed = [each for each in setups(result) if each.delay.measured]
    said = []
    for each in timed if len(timed) <= answers.MOST_LISTED else ():
        own = each.delay.measured
        assert own
        needs = f"{each.name} needs {figure(own.typical_ms)} ms"
        if own.mean_return:
            earned = columns.shown_return(own.mean_return, bool(own.mean_return.cut))
            needs += f", and returns {earned} in real time{_if_rounded_up(each, result)}"
        said.append(f"{needs}.")
    if len(timed) > answers.MOST_LISTED:
        outcomes = [each.delay.measured.outcome for each in timed if each.delay.measured]
        said.append(
            f"In real time, the return holds on {outcomes.count('passed')} of {len(timed)} "
            f"runs, and clearly falls on {outcomes.count('failed')}."
        )
    return said + _against_the_first(timed)


def _if_rounded_up(own: Played, result: Result) -> str:
    """Where the next whole step is not shown to hold, the truth may lie far from the figure."""
    assert own.delay.measured
    steps = math.floor(own.delay.measured.typical_ms * result.options["rate"] / 1e3) + 1
    for point in own.delay.curve:
        if point.steps == steps and point.outcome != "passed" and point.mean_return:
            earned = mean_alone(point.mean_return.value)
            return f", or {earned} if that counts as {counted(steps, 'whole step')}"
    return ""


def _against_the_first(timed: list[Played]) -> list[str]:
    """On the set-up that is fastest, since that is the one to deploy."""
    compared = [
        (own.typical_ms, each, own.change_from_first)
        for each in timed
        if (own := each.delay.measured) and own.change_from_first
    ]
    if not compared:
        return []
    fastest = min(compared, key=lambda each: each[0])[1].run
    rivals = [(change, each) for _, each, change in compared if each.run.matches(fastest)]
    if len(rivals) > 1:
        return []  # the best of several would be partly chance
    ((change, rival),) = rivals
    first = next((each.name for each in timed if each.run.matches(rival.run)), rival.name)
    if first == rival.name:
        return []
    if (change.low or 0) > 0 or (change.high or 0) < 0:
        by = f"{mean_alone(abs(change.value))} {'more' if change.value > 0 else 'less'}"
        return [f"In real time, {rival.name} returns {by} than {first}."]
    return [f"In real time, the returns of {rival.name} and {first} do not clearly differ."]


def _about_the_rate(result: Result) -> list[str]:
    stated = {run.env_rate_hz for run in result.runs}
    own = stated.pop() if len(stated) == 1 else None
    states = f"The env states a step of {1e3 / own:.4g} ms" if own else ""
    if not (rate := result.options.get("rate")):
        flag = f"{states}, so --rate {own:.4g}" if own else "--rate HZ"
        return [f"{flag} gives this in milliseconds, and plays this machine's own delays."]
    said = [
        f"The env moves in steps of {1e3 / rate:.4g} ms, so each measured delay is rounded down to "
        "whole steps. It may cost more in reality."
    ]
    if own and not math.isclose(own, rate, rel_tol=SAME_RATE):
        said.append(f"{states}, though, which is --rate {own:.4g}.")
    return said
