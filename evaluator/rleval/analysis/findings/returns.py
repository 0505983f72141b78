"""The rules about falls in the return and in the success rate."""

from collections.abc import Iterator

from rleval.analysis.checks.returns import Contest, contests
from rleval.analysis.episodes import SAME_RETURN
from rleval.analysis.findings.registry import COMPARE, MEASURING, Found, rule
from rleval.analysis.outcomes import info_entry
from rleval.analysis.returns import return_change
from rleval.analysis.stats import RISK
from rleval.options.declarations import FEWEST_CHECKED_EPISODES, USUAL_INFO
from rleval.result.estimates import ReturnChange
from rleval.result.model import Result

#: A fall that is not shown is still worth a word if its estimate is this share of the base.
SUSPECT_FALL = 0.1


def _changes(result: Result) -> Iterator[tuple[Contest, ReturnChange, bool]]:
    """Each with whether it is a clear fall. Of many, some would be by chance: they share a risk."""
    every = contests(result)
    for each in every:
        change = return_change(each.base, each.new)
        alarm = return_change(each.base, each.new, RISK / len(every))
        if change and alarm:
            is_clear = alarm.high is not None and alarm.high < -SAME_RETURN * abs(change.base)
            yield each, change, is_clear


def _in_words(contest: Contest, change: ReturnChange) -> str:
    words = f"{contest.in_words(change)}."
    if change.low is not None and change.high is not None:
        words += f" The change lies between {change.low:+.4g} and {change.high:+.4g}."
    return f"{words} Some episodes were cut." if change.cut else words


@rule("return-drops", MEASURING + COMPARE, each=True)
def return_drops(result: Result) -> Iterator[Found]:
    for contest, change, is_clear in _changes(result):
        if is_clear:
            yield Found(f"The return falls: {_in_words(contest, change)}", **change.model_dump())


@rule("return-may-drop", MEASURING + COMPARE)
def return_may_drop(result: Result) -> Iterator[Found]:
    for contest, change, is_clear in _changes(result):
        if change.value < -SUSPECT_FALL * abs(change.base) and not is_clear:
            fix = f"--return-episodes {max(FEWEST_CHECKED_EPISODES, 4 * contest.episodes)}"
            if contest.is_of_groups:
                has_enough = contest.episodes >= FEWEST_CHECKED_EPISODES
                fix = "more seeds" if has_enough else f"more seeds, and {fix}"
            yield Found(
                f"The return may fall: {_in_words(contest, change)} That is too few to be sure. "
                f"Measure with {fix}.",
                **change.model_dump(),
            )


@rule("success-drops", MEASURING + COMPARE, each=True)
def success_drops(result: Result) -> Iterator[Found]:
    """A return that rewards progress can hold while far fewer episodes succeed."""
    every = contests(result)
    for each in every:
        for key in (key for key in USUAL_INFO if all(key in run.info for run in each.runs)):
            change = return_change(each.base, each.new, RISK / len(every), info_entry(key))
            if change and change.high is not None and change.high < 0:
                rate = change.base + change.value
                yield Found(
                    f"Fewer episodes succeed: the mean of {key} is {rate:.3g} for {each.name}, "
                    f"and {change.base:.3g} for {each.base_name}.",
                    **change.model_dump(),
                )
