"""The sentences that say how fast the best run is, and what made it so."""

from collections.abc import Sequence

from evaluator.analysis.findings.agreement import LOW_AGREEMENT
from evaluator.analysis.ratios import speedup
from evaluator.messages.text import counted
from evaluator.report import columns
from evaluator.report.numbers import ends, times, with_interval
from evaluator.result.estimates import Speedup
from evaluator.result.model import Result, Run
from evaluator.result.names import measured, name_among, policy_labels
from evaluator.result.yardstick import Yardstick

#: The settings of which a user asks whether more helped.
#: Each has its noun, and the other settings that move with it.
AMOUNTS = {
    "workers": ("worker", ()),
    "envs_per_worker": ("env", ("batch_size",)),
    "threads": ("thread", ()),
}


def time_per_call(run: Run, yardstick: Yardstick) -> str:
    return f"takes {with_interval(*yardstick.headline(run))} us per {yardstick.call} (p50)"


def of_the_best(best: Run, its_figure: str, rivals: Sequence[Run], result: Result) -> str:
    """`its_figure` continues a sentence after the run's name. `rivals` are those that it beat."""
    runs = measured(result)
    sentence = f"{name_among(best, runs)} {its_figure}"
    if len(policy_labels(result)) > 1:
        sentence = f"The fastest run, {name_among(best, runs)}, {its_figure}"
    elif others := [run for run in rivals if run is not best]:
        # The first run is the one to beat. If that is the best, the runner-up is.
        other = min(others, key=_best_repeat_us) if rivals[0] is best else rivals[0]
        if gain := _gain(other, best, runs):
            sentence += f", which is {times(gain)} as fast as {name_among(other, runs)}"
            sentence += _doubt(gain)
    if best.agreement and best.agreement.lowest < LOW_AGREEMENT:
        sentence += f", but only {columns.agreement(best)} of its actions are RLlib's"
    return f"{sentence}."


def _gain(base: Run, new: Run, runs: Sequence[Run]) -> Speedup | None:
    """The saved speedup where there is one, so that the tables show the same figure."""
    first = next(run for run in runs if run.label == new.label)
    return new.speedup if base is first and new.speedup else speedup(base, new)


def _best_repeat_us(run: Run) -> float:
    return min(run.figures(), default=run.latency_us["action"].p50)


def _doubt(gain: Speedup) -> str:
    interval = ends(gain.ratio, gain)
    if interval is None:
        return ", from repeats that are too few or too uneven to be sure"
    return ": no clear difference" if interval[0] <= 1 <= interval[1] else ""


def whether_more_helped(best: Run, runs: Sequence[Run]) -> list[str]:
    """For each amount that varies: the most against the fewest, all else as in the best run."""
    sentences = []
    for key, (noun, tied) in AMOUNTS.items():
        alike = [run for run in runs if run.label == best.label and run.matches(best, (key, *tied))]
        alike.sort(key=lambda run: getattr(run, key))
        fewest = alike[0]
        most = alike[-1] if best is fewest else best
        if getattr(most, key) == getattr(fewest, key) or not (gain := _gain(fewest, most, runs)):
            continue
        few = f"with {counted(getattr(fewest, key), noun)}"
        if getattr(fewest, key) == 0:
            few = f"without {noun}s"
        sentences.append(
            f"More {noun}s {_effect(gain)}: with {counted(getattr(most, key), noun)}, it is "
            f"{times(gain)} as fast as {few}."
        )
    return sentences


def _effect(gain: Speedup) -> str:
    low, high = ends(gain.ratio, gain) or (1, 1)
    if low > 1:
        return "helped"
    return "hurt" if high < 1 else "did not clearly help"
