"""The sentences that answer a measuring command's question, from its result alone."""

from collections.abc import Sequence

from rleval.analysis.checks.budget import choices
from rleval.analysis.checks.outcome import by_kind, sentence_of
from rleval.analysis.doubts import codes_of, is_open
from rleval.analysis.findings.exports import ABOUT_EXPORTS
from rleval.analysis.pairing import candidates
from rleval.analysis.times import (
    MUCH_SLOWER,
    differs_over_all_calls,
    may_be_much_too_high,
    metric_of,
    shown_time,
)
from rleval.analysis.verdicts import machine_change
from rleval.messages.codes import Doubt
from rleval.messages.figures import figure
from rleval.messages.text import listed
from rleval.options.declarations import Options
from rleval.report.numbers import ends, time_change
from rleval.report.side_by_side import first_policy, group_comparisons, judged_figure
from rleval.result.comparing import Comparison
from rleval.result.model import Result, Run
from rleval.result.names import measured, name_among, name_together, yardstick_of

RELATIONS = {
    "slower": "slower than",
    "faster": "faster than",
    "inconclusive": "not clearly different from",
}
#: Beyond this many comparisons, the answer counts them.
MOST_LISTED = 2
#: The findings that an answer repeats.
REPEATED = (*ABOUT_EXPORTS, "software-gpu")


def answer(result: Result) -> list[str]:
    """How fast, and what is fastest. The outcome of any checks takes the second place."""
    if not measured(result):
        return checks(result)
    sentences = yardstick_of(result).answer(result)
    if result.comparisons:
        sentences = [policy_changes(result), *sentences]
    outcome = checks(result) + _choice(result)
    return (
        sentences[:1]
        + (outcome or sentences[1:2])
        + falls(result)[:1]
        + _lateness(result)
        + unsteadiness(result)
    )


def _lateness(result: Result) -> list[str]:
    if any(run.env and run.deadline and run.deadline.missed for run in measured(result)):
        return [
            "The env waited for the actions that were late, so the return does not show what they "
            "would cost: `rleval delay` does."
        ]
    return []


def unsteadiness(result: Result) -> list[str]:
    """Why one time does not tell the whole story, if it does not."""
    drifts = any(each.code == "drift" and not each.harmless for each in result.findings)
    drift = "The actions slow down as they go on, so a time depends on how long it was measured."
    return [drift] * drifts + _disturbance(result)


def _disturbance(result: Result) -> list[str]:
    """Where the times are not what a deadline meets, or not what an idle machine gives."""
    runs = measured(result)
    slowed = [
        run
        for run in filter(differs_over_all_calls, runs)
        # A later policy's shown time comes from its ratio, and may be close to that of all calls.
        if run.latency_us["action"].p50 > MUCH_SLOWER * shown_time(run, result).value
    ]
    if any(map(may_be_much_too_high, runs)):
        when = "almost throughout" if runs[0].undisturbed else "at times"
        said = (
            f"Other programs slowed the machine {when}, so the times may be too high. Their "
            "intervals are widened for that."
        )
        return [said + (f" Counting every call, {_both_times(slowed, result)}." if slowed else "")]
    if not slowed:
        return []
    return [
        "The times leave out moments in which other programs slowed the machine. Counting every "
        f"call, as a deadline would, {_both_times(slowed, result)}."
    ]


def _both_times(slowed: Sequence[Run], result: Result) -> str:
    runs = measured(result)
    fastest = min(slowed, key=lambda run: shown_time(run, result).value)
    most = max(slowed, key=lambda run: run.latency_us["action"].p50 / shown_time(run, result).value)
    both = [
        f"{name_among(run, runs)} takes {figure(run.latency_us['action'].p50)} us "
        f"instead of {figure(shown_time(run, result).value)}"
        for run in ([fastest] if most is fastest else [fastest, most])
    ]
    return ", and ".join(both)


def checks(result: Result) -> list[str]:
    return [sentence_of(kind, result) for kind in by_kind(result)]


def doubts(result: Result) -> list[str]:
    """Those that a reader of any figure must know of. The findings explain them."""
    sentences = [each.message for each in result.findings if each.code in REPEATED]
    for kind in (Doubt.WORK, Doubt.SAME_WORK, Doubt.ACTIONS):
        accepted = result.options.get("accept", ())
        if found := [each for each in result.findings if is_open(each, [kind], accepted)]:
            withheld = kind is Doubt.ACTIONS and any(run.return_is_withheld for run in result.runs)
            so = ", so its return is withheld" if withheld else ""
            sentences.append(f"rleval cannot tell {kind.value}{so}: see [{codes_of(found)}].")
    return sentences


def policy_changes(result: Result) -> str:
    if of_groups := group_comparisons(result):
        return changes(result, of_groups, result.groups[0].label)
    return changes(result, result.comparisons, first_policy(result))


def falls(result: Result) -> list[str]:
    """Speed that costs return or success must not be the whole answer."""
    said_by_gate = {"return-drops"} if "return" in by_kind(result) else set()
    codes = {"return-drops", "success-drops"} - said_by_gate
    return [finding.message for finding in result.findings if finding.code in codes]


def changes(result: Result, every: Sequence[Comparison], base: str, new: str = "") -> str:
    """Which is faster, and by how much. `new` names the policy, if the runs' names do not."""
    what = judged_figure(result)

    def one(each: Comparison) -> str:
        subject, other = (f"{each.new} in {new}", base) if new else (each.new, each.base)
        takes = f"takes {time_change(each, what)}"
        if each.gate == "failed" and each.verdict != "slower":  # it failed by another statistic
            return f"Compared with {other}, {subject} {takes}."
        why = _why_no_verdict(each, result)
        return f"{subject} is {RELATIONS[each.verdict]} {other}: it {takes}{why}."

    if len(every) <= MOST_LISTED:
        return " ".join(map(one, every))
    counts, extremes = [], []
    for verdict, extreme, noun in (("slower", max, "slowdown"), ("faster", min, "gain")):
        if found := [each for each in every if each.verdict == verdict]:
            most = extreme(found, key=lambda each: each.ratio)
            counts.append(f"{_are(len(found))} {verdict}")
            largest = f"The largest {noun}: " if len(found) > 1 else ""
            extremes.append(f"{largest}{most.new} takes {time_change(most, what)}.")
    if unclear := sum(each.verdict == "inconclusive" for each in every):
        counts.append(
            f"{_are(unclear)} not clearly different" if counts else "none clearly differs"
        )
    subject = f"{len(every)} runs in {new}" if new else f"{len(every)} runs"
    return " ".join([f"Of {subject} compared with {base}, {listed(counts)}.", *extremes])


def _why_no_verdict(each: Comparison, result: Result) -> str:
    """Where the change alone would seem to give one."""
    if each.verdict != "inconclusive":
        return ""
    if not (shown := ends(each.ratio, each)):
        return ", but the repeats are too few or too uneven to be sure"
    low, high = shown
    if low < 1 < high:
        return ""
    percent = result.options.get("min_effect", Options.min_effect)
    if low <= 1 + percent / 100 and high >= 1 / (1 + percent / 100):
        return f", which is not clearly over {percent:g}% (--min-effect)"
    if machine_change(each, metric_of(result)) not in (None, 1):
        return ", but the machine's own speed changed too"
    return ", which can be chance among so many comparisons"


def _are(count: int) -> str:
    return f"{count} {'is' if count == 1 else 'are'}"


def chosen_runs(result: Result) -> list[Run]:
    """The run to choose under a budget, with any others that act together with it."""
    if result.best is None:
        return []
    best = result.runs[result.best]
    every = (choice.runs for candidate in candidates(result) for choice in choices(candidate))
    return next((runs for runs in every if best.key in [run.key for run in runs]), [best])


def _choice(result: Result) -> list[str]:
    """Only where there is something to choose from, and no check stands against it."""
    runs = chosen_runs(result)
    if not runs or len(runs) == len(result.runs) or not all(each.passed for each in result.checks):
        return []
    return [f"Choose {name_together(runs, result)}."]
