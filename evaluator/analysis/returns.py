"""How the return changes between two runs. Their episodes are paired by seed."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from evaluator.analysis.stats import mean_interval
from evaluator.result.estimates import MeanReturn, ReturnChange, ReturnEpisodes
from evaluator.result.model import Run


class _Earned(NamedTuple):
    total: float
    is_cut: bool


def use_return_episodes(run: Run, played: ReturnEpisodes) -> None:
    """They take the place of the timed episodes in the run's mean return."""
    run.return_episodes = played
    interval = mean_interval(played.returns).model_dump()
    run.mean_return = MeanReturn(**interval, n=len(played.returns), cut=len(played.cut_seeds))


def _by_seed(run: Run) -> dict[int, _Earned]:
    """The episodes that are in the run's mean return."""
    if played := run.return_episodes:
        seeded = enumerate(played.returns, start=played.first_seed)
        cut = set(played.cut_seeds)
        return {seed: _Earned(total, seed in cut) for seed, total in seeded}
    if run.mean_return is None:
        return {}
    ended = [episode for episode in run.episodes if episode.has_ended]
    counted = ended[: run.mean_return.n]
    return {episode.seed: _Earned(episode.return_, episode.capped) for episode in counted}


def return_change(base: Run, new: Run) -> ReturnChange | None:
    """What a seed makes easy or hard for both cancels, so this is closer than two means are."""
    before = _by_seed(base)
    after = _by_seed(new)
    pairs = [(before[seed], after[seed]) for seed in before if seed in after]
    if not pairs or base.env != new.env:
        return None
    change = mean_interval([second.total - first.total for first, second in pairs])
    return ReturnChange(
        **change.model_dump(),
        base=fmean(first.total for first, _ in pairs),
        n=len(pairs),
        cut=sum(first.is_cut or second.is_cut for first, second in pairs),
    )


def add_precision_changes(runs: Sequence[Run]) -> None:
    """Set each run at a lower precision against the same policy's first fp32 run with a return."""
    exact = [run for run in runs if run.precision == "fp32" and run.mean_return]
    for run in runs:
        base = next((each for each in exact if each.label == run.label), None)
        if base and run.precision != "fp32":
            run.return_change = return_change(base, run)
