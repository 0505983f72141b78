"""The sentences that say how fast the best run is, and what made it so."""

from collections.abc import Sequence

from rleval.analysis.episodes import differing_episodes
from rleval.analysis.findings.agreement import LOW_AGREEMENT
from rleval.analysis.groups import singles
from rleval.analysis.ranking import close_rivals
from rleval.analysis.ratios import speedup
from rleval.analysis.times import shown_time
from rleval.messages.figures import figure
from rleval.messages.text import counted
from rleval.report import columns
from rleval.report.numbers import ends, times
from rleval.result.estimates import Speedup
from rleval.result.model import LAYOUT_KEYS, Result, Run
from rleval.result.names import (
    by_policy,
    measured,
    name_among,
    names_by_key,
    policy_labels,
    run_names,
    yardstick_of,
)

#: The settings of which a user asks whether more helped.
#: Each has its noun, and the other settings that move with it.
AMOUNTS = {
    "workers": ("worker", ()),
    "envs_per_worker": ("env", ("batch_size",)),
    "threads": ("thread", ()),
}


def time_per_call(run: Run, result: Result) -> str:
    return f"takes {columns.time(result)(run)} us per {yardstick_of(result).call} (median)"


def of_the_best(best: Run, its_figure: str, rivals: Sequence[Run], result: Result) -> str:
    """`its_figure` continues a sentence after the run's name. `rivals` are those that it beat."""
    runs = measured(result)
    sentence = f"{name_among(best, runs)} {its_figure}"
    if len(policy_labels(result)) > 1:
        rows = [
            row
            for row in singles(result)
            if any(result.runs[row.runs[0]] is r for r in (best, *rivals))
        ]
        own = next(row for row in rows if result.runs[row.runs[0]] is best)
        rank = "One of the fastest runs" if close_rivals(own, rows, result) else "The fastest run"
        sentence = f"{rank}, {name_among(best, runs)}, {its_figure}"
    elif others := [run for run in rivals if run is not best]:
        # The first run is the one to beat. If that is the best, the runner-up is.
        other = (
            min(others, key=lambda run: shown_time(run, result).value)
            if rivals[0] is best
            else rivals[0]
        )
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
            f"More {noun}s {_effect([gain])}: with {counted(getattr(most, key), noun)}, it is "
            f"{times(gain)} as fast as {few}."
        )
    return sentences


def _effect(gains: Sequence[Speedup]) -> str:
    """Each gain is one policy's."""
    intervals = [ends(gain.ratio, gain) or (1, 1) for gain in gains]
    counts = {
        "helped": sum(low > 1 for low, _ in intervals),
        "hurt": sum(high < 1 for _, high in intervals),
    }
    clear = [
        verb if count == len(gains) else f"{verb} {count} of {len(gains)} policies"
        for verb, count in counts.items()
        if count
    ]
    return " and ".join(clear) or "did not clearly help"


def _range(gains: Sequence[Speedup]) -> str:
    if len(gains) == 1:
        return times(gains[0])
    ratios = [gain.ratio for gain in gains]
    return f"{figure(min(ratios))}x to {figure(max(ratios))}x"


def what_backends_gained(runs: Sequence[Run]) -> str:
    """Each backend, device and precision against the first, in its layout, over all policies."""
    names = names_by_key(runs, without=["label", *LAYOUT_KEYS])
    gains: dict[tuple[str, str], list[Speedup]] = {}
    for first, *others in by_policy(runs):
        for run in others:
            if run.speedup and all(getattr(run, k) == getattr(first, k) for k in LAYOUT_KEYS):
                gains.setdefault((names[first.key], names[run.key]), []).append(run.speedup)
    return " ".join(
        f"Changing from {base} to {new} {_effect(own)}: it is {_range(own)} as fast."
        for (base, new), own in gains.items()
    )


def what_workers_gained(best: Run, runs: Sequence[Run]) -> str:
    """For each backend: the most workers against the fewest, with the best run's number of envs."""
    alike = [run for run in runs if run.envs_per_worker == best.envs_per_worker]
    names = run_names(alike, without=["label", "workers"])
    fewest = min(run.workers for run in alike)
    most = max(run.workers for run in alike)
    if fewest == most:
        return "Only one number of workers was timed. --workers 0,1,2 shows whether more help."
    few = f"with {counted(fewest, 'worker')}" if fewest else "without workers"
    sentences = []
    for name in dict.fromkeys(names):
        own = [run for run, its_name in zip(alike, names, strict=True) if its_name == name]
        layouts = [{run.workers: run for run in each} for each in by_policy(own)]
        pairs = [(each[fewest], each[most]) for each in layouts if each.keys() >= {fewest, most}]
        if gains := [gain for pair in pairs if (gain := _gain(*pair, runs))]:
            sentences.append(
                f"On {name}, more workers {_effect(gains)}: with {counted(most, 'worker')}, it is "
                f"{_range(gains)} as fast as {few}."
            )
    return " ".join(sentences)


def whether_same_episodes(runs: Sequence[Run]) -> str:
    """Whether each policy's runs evaluated the same thing. Empty if no policy has two runs."""
    pairs = [(first, run) for first, *others in by_policy(runs) for run in others]
    if not pairs:
        return ""
    if not all(run.episodes for pair in pairs for run in pair):
        return "Not all runs finished their episodes."
    odd = [(first, run) for first, run in pairs if differing_episodes(first, run)]
    if not odd:
        whose = "All runs of each policy" if len(by_policy(runs)) > 1 else "All runs"
        return f"{whose} played the same episodes, with the same lengths and returns."
    first, run = odd[0]
    return (
        f"The runs did not all play the same episodes: {len(differing_episodes(first, run))} of "
        f"those of {name_among(run, runs)} have another length or return than those of "
        f"{name_among(first, runs)}."
    )
