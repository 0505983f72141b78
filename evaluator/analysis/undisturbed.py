"""A run's typical time, from the turns in which nothing else slowed the machine.

Only the probes choose the turns, and never the run's own times. So its slow steps stay in.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from evaluator.analysis.stats import COMMAND_SCATTER, Mean, around, mean_of, mean_over_time
from evaluator.measure.probe import UNDISTURBED, Best
from evaluator.measure.samples import RunLog, Samples, TurnTimes, part_of_repeat
from evaluator.result.estimates import Interval, Ratio, Undisturbed
from evaluator.result.model import Run

#: With fewer undisturbed turns, the least disturbed of the others make up this number.
FEWEST_TURNS = 8
#: With this many in the repeats, or this share of theirs, the whole episode's are not needed.
PLENTY_OF_TURNS, MOSTLY = 24, 0.8
#: The whole episode stands for the repeats only if its time is within this factor of theirs.
SAME_COST = 1.15
#: Where the repeats are not mostly undisturbed, the interval is over so many stretches of turns.
STRETCHES = 6
#: What the probes read on an idle machine. The fastest piece is faster than the mean one.
IDLE = 1.1
#: As measured, a disturbance slows an action by up to this power of what it does to the probe.
SENSITIVITY = 1.5


class ProbedTurn(NamedTuple):
    times: TurnTimes
    disturbance: float
    #: Both are None in the whole episode.
    repeat: int | None
    part: int | None

    @property
    def is_quiet(self) -> bool:
        return self.disturbance <= UNDISTURBED


def disturbances(samples: Samples, best: Best | None) -> list[float]:
    pairs = samples.readings[: len(samples.turns)]
    return [round(best.disturbance(*pair), 3) for pair in pairs] if best else []


def least_disturbed(disturbance: Sequence[float], fewest: int) -> list[int]:
    """The places of the undisturbed ones, with the next best if they are too few."""
    quiet = sum(each <= UNDISTURBED for each in disturbance)
    fewest = min(fewest, math.ceil(len(disturbance) / 2))
    return sorted(np.argsort(disturbance, kind="stable")[: max(quiet, fewest)].tolist())


def possible_slowing(disturbance: Sequence[float]) -> float:
    """The factor by which the median of turns with these probes may be too high."""
    return float(max(np.median(disturbance) / IDLE, 1) ** SENSITIVITY)


def add_undisturbed(run: Run, log: RunLog) -> None:
    finished = [parts[0] for parts in log.repeats if parts[0].complete]
    repeats = [t for number, own in enumerate(finished) for t in _probed(own, number, log)]
    if not (repeats and log.best_probe):
        return
    episode = _probed(log.whole_episode, None, log) if log.whole_episode else []
    every = [*episode, *repeats]
    run.undisturbed_share = float(np.mean([turn.is_quiet for turn in every]))
    chosen = _chosen(every if _episode_helps(episode, repeats) else repeats)
    weights = _weights(chosen, repeats)
    # A few stand-ins can outweigh many quiet turns, if they stand for most of the work.
    typical = _weighted_median(np.array([turn.disturbance for turn in chosen]), weights)
    logs = _scatter(chosen, repeats).plus_scatter(COMMAND_SCATTER)
    action = Ratio(
        value=max(_median_ns(chosen, weights), 1) / 1e3,
        error=logs.error,
        freedom=logs.freedom,
        too_high_by=possible_slowing([typical]),
    )
    run.undisturbed = Undisturbed(
        action=action,
        alone_us=None if _is_mostly_quiet(repeats) else _alone_us(repeats, action),
        is_enough=typical <= UNDISTURBED,
        probe_us=log.best_probe.piece / 1e3,
    )


def _probed(samples: Samples, repeat: int | None, log: RunLog) -> list[ProbedTurn]:
    pairs = zip(samples.turns, disturbances(samples, log.best_probe), strict=False)
    count = len(samples.turns)
    return [
        ProbedTurn(*pair, repeat, None if repeat is None else part_of_repeat(number, count))
        for number, pair in enumerate(pairs)
    ]


def _is_mostly_quiet(turns: Sequence[ProbedTurn]) -> bool:
    return sum(turn.is_quiet for turn in turns) >= MOSTLY * len(turns)


def _episode_helps(episode: Sequence[ProbedTurn], repeats: Sequence[ProbedTurn]) -> bool:
    """Its later steps are other steps than the repeats', and may cost something else."""
    quiet = [turn for turn in repeats if turn.is_quiet]
    theirs = [turn for turn in episode if turn.is_quiet]
    if not theirs or len(quiet) >= PLENTY_OF_TURNS or _is_mostly_quiet(repeats):
        return False
    nearest = _chosen(repeats)
    highest = _median_ns(nearest) * SAME_COST
    lowest = highest / SAME_COST**2 / possible_slowing([turn.disturbance for turn in nearest])
    return lowest <= _median_ns(theirs) <= highest


def _chosen(turns: Sequence[ProbedTurn]) -> list[ProbedTurn]:
    """Steps can differ in cost, so each part of the repeats has at least its best turn."""
    places = set(least_disturbed([turn.disturbance for turn in turns], FEWEST_TURNS))
    for part in {turn.part for turn in turns} - {None}:
        own = [place for place, turn in enumerate(turns) if turn.part == part]
        places.add(min(own, key=lambda place: turns[place].disturbance))
    return [turns[place] for place in sorted(places)]


def _weights(chosen: Sequence[ProbedTurn], repeats: Sequence[ProbedTurn]) -> np.ndarray:
    """Each repeat and each part of a repeat gets back the share that it has in all the work."""
    weights = np.array([turn.times.calls for turn in chosen], float)
    in_repeats = np.array([turn.repeat is not None for turn in chosen])
    total = weights[in_repeats].sum()
    for key in (attrgetter("repeat"), attrgetter("part")):
        whole = _sums(repeats, [turn.times.calls for turn in repeats], key)
        own = _sums(chosen, weights.tolist(), key)
        factors = [whole[key(turn)] / own[key(turn)] for turn in chosen]
        weights = np.where(in_repeats, weights * factors, weights)
    weights[in_repeats] *= total / weights[in_repeats].sum()
    return weights


def _sums(
    turns: Sequence[ProbedTurn], amounts: Sequence[float], key: Callable[[ProbedTurn], Hashable]
) -> dict[Hashable, float]:
    sums: dict[Hashable, float] = defaultdict(float)
    for turn, amount in zip(turns, amounts, strict=True):
        sums[key(turn)] += amount
    return sums


def _median_ns(turns: Sequence[ProbedTurn], weights: np.ndarray | None = None) -> float:
    """Of all their calls together."""
    times = np.array([turn.times.quantiles for turn in turns])
    weights = np.array([turn.times.calls for turn in turns]) if weights is None else weights
    return _weighted_median(times.ravel(), np.repeat(weights, times.shape[1]))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(values)
    reached = weights[order].cumsum()
    return float(values[order][np.searchsorted(reached, reached[-1] / 2)])


def _scatter(chosen: Sequence[ProbedTurn], repeats: Sequence[ProbedTurn]) -> Mean:
    """Of the logarithm. Whole repeats have the same steps, so they are the better unit."""
    numbers = sorted({turn.repeat for turn in repeats if turn.repeat is not None})
    if len(numbers) == 1:
        return Mean(0)
    by_repeat: dict[int | None, list[ProbedTurn]] = defaultdict(list)
    for turn in chosen:
        by_repeat[turn.repeat].append(turn)
    if _is_mostly_quiet(repeats) and len(by_repeat) > 1:
        return mean_over_time([math.log(_median_ns(each) or 1) for each in by_repeat.values()])
    stretches = np.array_split(np.arange(len(chosen)), min(STRETCHES, len(chosen)))
    return mean_of([math.log(_median_ns([chosen[i] for i in each]) or 1) for each in stretches])


def _alone_us(repeats: Sequence[ProbedTurn], action: Ratio) -> Interval | None:
    """The replay has fewer calls, so it goes by its ratio to the action in the same turn."""
    timed = [turn for turn in repeats if turn.times.alone and turn.times.median]
    if not timed:
        return None
    logs = np.log([turn.times.alone / turn.times.median for turn in _chosen(timed)])
    own = Mean(0, action.error, action.freedom).margin()
    alone = around(
        action.value * math.exp(np.median(logs)), math.hypot(own, mean_of(logs).margin())
    )
    alone.low = alone.low and alone.low / action.too_high_by
    return alone
