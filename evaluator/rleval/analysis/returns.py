"""How the return changes between two runs or groups. Their episodes are paired by seed."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from rleval.analysis.stats import (
    RISK,
    group_difference,
    is_all_0_or_1,
    lowest_mean,
    mean_interval,
    mean_of,
)
from rleval.result.estimates import Interval, MeanReturn, ReturnChange, ReturnEpisodes
from rleval.result.model import Result, Run
from rleval.result.names import checkpoint_of, runs_of


class EpisodeOutcome(NamedTuple):
    """How one episode went."""

    total: float
    info: dict[str, float]
    policy_returns: dict[str, float]


#: Takes one figure from an episode.
Figure = Callable[[EpisodeOutcome], float]


class _Earned(NamedTuple):
    """The episodes that are in a run's mean return."""

    by_seed: dict[int, EpisodeOutcome]
    cut_seeds: set[int]


def use_return_episodes(run: Run, played: ReturnEpisodes) -> None:
    """They take the place of the timed episodes in the run's mean return."""
    run.return_episodes = played
    interval = mean_interval(played.returns).model_dump()
    run.mean_return = MeanReturn(**interval, n=len(played.returns), cut=len(played.cut_seeds))
    run.withheld_return = None


def _earned(run: Run) -> _Earned:
    if run.mean_return is None:
        return _Earned({}, set())
    if played := run.return_episodes:
        outcomes = (
            EpisodeOutcome(total, played.info.get(place, {}), played.policy_returns.get(place, {}))
            for place, total in enumerate(played.returns)
        )
        return _Earned(dict(enumerate(outcomes, played.first_seed)), set(played.cut_seeds))
    counted = [episode for episode in run.episodes if episode.has_ended][: run.mean_return.n]
    by_seed = {
        each.seed: EpisodeOutcome(each.return_, each.info, each.policy_returns) for each in counted
    }
    return _Earned(by_seed, {episode.seed for episode in counted if episode.capped})


def outcomes_of(run: Run) -> list[EpisodeOutcome]:
    return list(_earned(run).by_seed.values())


def shared_seeds(runs: Sequence[Run]) -> list[int]:
    return sorted(set.intersection(*(set(_earned(run).by_seed) for run in runs)))


def return_change(
    base: Sequence[Run],
    new: Sequence[Run],
    risk: float = RISK,
    figure: Figure | None = None,
    are_pairs: bool = False,
) -> ReturnChange | None:
    """Each side is one run, or the members of a group.

    What a seed makes easy or hard for both cancels, so this is closer than two means are.
    With a `figure`, it is the change in that one. `are_pairs` says that both have the same members.
    """
    runs = [*base, *new]
    seeds = shared_seeds(runs)
    if not seeds or len({run.env for run in runs}) > 1:
        return None
    earned = list(map(_earned, runs))
    take = figure or attrgetter("total")
    totals = np.array([[take(own.by_seed[seed]) for seed in seeds] for own in earned], float)
    is_rate = figure is not None and is_all_0_or_1(totals)
    before, after = totals[: len(base)], totals[len(base) :]
    change = _paired_change(before.mean(0), after.mean(0), risk, is_rate)
    count = len(seeds)
    if len(runs) > 2:  # the episodes do not show how another training seed would fare
        count = min(len(base), len(new))
        means = before.mean(1), after.mean(1)
        of_members = mean_of(means[1] - means[0]) if are_pairs else group_difference(*means)
        margin = of_members.margin(risk)
        if change.low is not None and change.high is not None:
            change.low = min(change.low, change.value - margin)
            change.high = max(change.high, change.value + margin)
    if is_rate and change.low is not None and change.high is not None:
        change.low, change.high = max(change.low, -1), min(change.high, 1)
    cut = len(set().union(*(own.cut_seeds for own in earned)).intersection(seeds))
    return ReturnChange(**change.model_dump(), base=float(before.mean()), n=count, cut=cut)


def _paired_change(
    before: np.ndarray, after: np.ndarray, risk: float, is_rate: bool = False
) -> Interval:
    """A t-interval, widened for rare episodes that did not come: equal pairs are no proof.

    Such an episode may lose the base's whole return, or the whole range of those seen. It may gain
    as much as any pair differed by, and as much as it may lose if none differed.
    """
    changes = after - before
    change = mean_of(changes).interval(risk)
    if change.low is not None and change.high is not None:
        loss = max(abs(float(before.mean())), float(np.ptp([before, after])))
        gain = float(np.abs(changes).max()) or loss
        if is_rate:
            loss = gain = 1
        change.low = min(change.low, lowest_mean(changes, -loss, risk))
        change.high = max(change.high, -lowest_mean(-changes, -gain, risk))
    return change


def at_fp32(run: Run, result: Result) -> Run | None:
    """For a lower precision: an fp32 run of the same policy, or of its bundle's checkpoint."""

    def origin(each: Run) -> tuple[str | None, str | None]:
        facts = checkpoint_of(each, result)
        return facts.get("sha256") or each.label, facts.get("policy_id")

    exact = [each for each in result.runs if each.precision == "fp32" != run.precision]
    alike = [each for each in exact if each.label == run.label]
    alike = alike or [each for each in exact if origin(each) == origin(run)]
    return min(alike, key=lambda each: each.mean_return is None, default=None)


def add_return_changes(result: Result) -> None:
    for run in result.runs:
        exact = at_fp32(run, result)
        run.return_change = return_change([exact], [run]) if exact else None
    for each in result.comparisons:
        if pair := runs_of(each, result):
            each.return_change = return_change(pair[:1], pair[1:])
