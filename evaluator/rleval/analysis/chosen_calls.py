"""Which of a run's calls began while nothing else slowed the machine, and what each stands for.

Only the probe's readings from before a call choose it. A slow call is more likely to run into a
disturbance, so choosing by the reading after it would leave out a policy's own slow steps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rleval.measure.probe import SPANS_NS, UNDISTURBED, BestTimes, RatedCalls

#: A call's calm is the number of SPANS_NS before it that were undisturbed.
FULL_CALM = len(SPANS_NS)
#: It has one more if they were all within this factor. Such calls are taken where there are
#: enough, since a light program on the same core slows a network as much as it does the probe.
CLEAR, CLEAR_CALM = 1.2, FULL_CALM + 1
#: On an idle machine, the usual reading is this far above the best.
USUAL_READING = 1.1
#: An undisturbed call has this calm if the last reading was no higher. These are taken first: a
#: busy host can hop between two speeds a fifth apart within milliseconds, probably clock rates.
TOP_CALM = CLEAR_CALM + 1
#: As measured, by its calm from 1 on: the factor by which a call may still be slowed.
STILL_SLOWED = (1.3, 1.1, 1, 1, 1)
#: Without any calm, that factor is up to this power of what the disturbance does to the probe.
SENSITIVITY = 1.5
#: The shared cache is full where its probe takes over this factor of its best. A call then lacks
#: full calm, and may be slowed by up to the second number's power of that factor.
FULL_CACHE, CACHE_SENSITIVITY = 1.4, 0.4
#: Steps can differ in cost, so a repeat has this many parts, each with its own chosen calls.
PARTS = 4
#: A part with fewer undisturbed calls takes the next calmest too.
FEWEST_CALLS = 8
#: Calls that begin within this time of each other meet the machine in the same state.
MOMENT_NS = 50_000_000
#: Calls from fewer moments are too few. The clear ones need more, since there are good others.
FEWEST_MOMENTS, FEWEST_CLEAR_MOMENTS = 4, 8
#: Steps count as costing the same within this factor.
SAME_COST = 1.15
#: Steps whose costs lie over this factor apart are sorted into parts by their cost.
UNEVEN = 2
#: An ordinary disturbance slows a call by about this factor.
USUAL_SLOWING = 1.7


class Calls(NamedTuple):
    """Columns with a row for each call, in the order in which they were made."""

    ns: np.ndarray
    calm: np.ndarray
    #: The readings just before and just after, over the best.
    before: np.ndarray
    after: np.ndarray
    #: The cache probe's reading, over its best. 0 without one.
    cache: np.ndarray
    repeat: np.ndarray
    #: Its place in the repeat. All repeats play the same steps.
    number: np.ndarray
    part: np.ndarray
    moment: np.ndarray

    def where(self, chosen: np.ndarray) -> "Calls":
        return Calls(*(column[chosen] for column in self))

    @property
    def share(self) -> float:
        return float(np.mean(self.calm >= FULL_CALM))

    @property
    def moments(self) -> int:
        return len(np.unique(self.moment))


def calls_of(rated: RatedCalls, best: BestTimes, repeat: int) -> Calls:
    calls = rated.calls
    before = calls["before"] / best.work_ns
    calm = (before <= UNDISTURBED).sum(axis=1) + (before[:, -1] <= CLEAR)
    calm = np.where((calm >= FULL_CALM) & (before[:, 0] <= USUAL_READING), TOP_CALM, calm)
    cache = calls["cache_ns"] / (best.cache_ns or np.inf)
    return Calls(
        ns=np.maximum(calls["ns"].astype(float), 1),
        calm=np.where(cache > FULL_CACHE, np.minimum(calm, FULL_CALM - 1), calm),
        before=before[:, 0],
        after=calls["after"] / best.work_ns,
        cache=cache,
        repeat=np.full(len(calls), repeat),
        number=calls["number"],
        part=calls["number"] * PARTS // max(rated.seen, 1),
        moment=calls["start_ns"] // MOMENT_NS,
    )


def joined(calls: Sequence[Calls]) -> Calls:
    return Calls(*map(np.concatenate, zip(*calls, strict=True)))


def _rough_costs(calls: Calls) -> np.ndarray:
    """For each call: about what its step costs, by all repeats, disturbed or not."""
    costs = calls.ns / np.clip(calls.before, 1, USUAL_SLOWING)
    _, step, counts = np.unique(calls.number, return_inverse=True, return_counts=True)
    lower_quartiles = counts.cumsum() - counts + (counts - 2).clip(0) // 4
    return np.asarray(costs[np.lexsort((costs, step))][lower_quartiles][step])


def _by_cost(costs: np.ndarray) -> np.ndarray:
    low, high = np.percentile(costs, [5, 95])
    edges = np.geomspace(low, high, PARTS + 1)[1:-1]
    return np.asarray(np.searchsorted(edges, costs))


def _by_place(calls: Calls, costs: np.ndarray) -> np.ndarray:
    """Where the parts of a repeat cost alike, they are one: any calls then stand for all."""
    medians = [np.median(costs[calls.part == part]) for part in np.unique(calls.part)]
    return calls.part * (max(medians) > SAME_COST * min(medians))


def _with_episode(
    chosen: Calls, weights: np.ndarray, episode: Calls, calmest: int
) -> tuple[Calls, np.ndarray]:
    """Its later steps are other steps, so they count only if they cost about the same."""
    levels = (
        calm
        for calm in range(calmest, FULL_CALM, -1)
        if chosen.calm.min() >= calm
        or episode.where(episode.calm >= calm).moments >= FEWEST_CLEAR_MOMENTS
    )
    calm = next(levels, FULL_CALM)
    extra = episode.where(episode.calm >= calm)
    if len(extra.ns) < FEWEST_CALLS:
        return chosen, weights
    low, high = quantile(chosen.ns / still_slowed(chosen), weights), quantile(chosen.ns, weights)
    if not low / SAME_COST < np.median(extra.ns) < high * SAME_COST:
        return chosen, weights
    weights = weights * max(np.sum(chosen.calm >= calm), 1) / weights.sum()
    return joined([extra, chosen]), np.append(np.ones(len(extra.ns)), weights)


def _chosen(calls: Calls, calmest: int) -> Calls:
    """In each part the calmest calls. All of its calls stand in if none of them was calm."""
    is_chosen = np.zeros(len(calls.ns), bool)
    for part in np.unique(calls.part):
        own = calls.part == part
        levels = {calm: own & (calls.calm >= calm) for calm in range(calmest, 0, -1)}
        plenty = (each for calm, each in levels.items() if _are_plenty(calls, each, own, calm))
        is_chosen |= next(plenty, levels[1] if levels[1].any() else own)
    return calls.where(is_chosen)


def _are_plenty(calls: Calls, some: np.ndarray, among: np.ndarray, calm: int) -> bool:
    """Each part needs its share of the moments."""
    moments = FEWEST_CLEAR_MOMENTS if calm >= CLEAR_CALM else FEWEST_MOMENTS
    wanted = min(moments * among.mean(), calls.where(among).moments / 2)
    is_spread = calls.where(some).moments >= wanted
    return bool(is_spread and some.sum() >= min(FEWEST_CALLS, among.sum() / 4))


def still_slowed(calls: Calls) -> np.ndarray:
    """The factor by which each may be too slow."""
    after_calm = np.array(STILL_SLOWED)[np.maximum(calls.calm - 1, 0)]
    # What is too light to count as a disturbance still slows a call as much as the probe.
    lightly = np.where(calls.before > USUAL_READING, calls.before, 1)
    by_core = np.where(calls.calm > 0, np.maximum(after_calm, lightly), calls.before**SENSITIVITY)
    return np.maximum(by_core, slowed_by_cache(calls))


def slowed_by_cache(calls: Calls) -> np.ndarray:
    return np.where(calls.cache > FULL_CACHE, calls.cache, 1) ** CACHE_SENSITIVITY


def _weights(chosen: Calls, every: Calls) -> np.ndarray:
    """Each part gets back the share that it has in all the work.

    So does each repeat, since a policy may slow down over time, as far as it has enough calls.
    """
    weights = np.bincount(every.repeat)[chosen.repeat] / (
        np.bincount(chosen.repeat)[chosen.repeat] + 2 * FEWEST_CALLS
    )
    own = np.bincount(chosen.part, weights)[chosen.part]
    return np.asarray(weights * np.bincount(every.part)[chosen.part] / own)


def quantile(values: np.ndarray, weights: np.ndarray, share: float = 0.5) -> float:
    order = np.argsort(values)
    reached = weights[order].cumsum()
    return float(values[order][np.searchsorted(reached, reached[-1] * share)])


class SortedCalls(NamedTuple):
    """A run's calls, with those of its repeats sorted into parts of like cost."""

    repeats: Calls
    episode: Calls
    #: Whether the steps differ much in cost.
    is_uneven: bool


def sort_into_parts(repeats: Calls, episode: Calls) -> SortedCalls:
    costs = _rough_costs(repeats)
    low, high = np.percentile(costs, [10, 90])
    is_uneven = bool(high > UNEVEN * low)
    parts = _by_cost(costs) if is_uneven else _by_place(repeats, costs)
    return SortedCalls(repeats._replace(part=parts), episode, is_uneven)


def choose(calls: SortedCalls, calmest: int) -> tuple[Calls, np.ndarray]:
    """The calls that stand for all, and their weights."""
    chosen = _chosen(calls.repeats, calmest)
    weights = _weights(chosen, calls.repeats)
    if calls.is_uneven:
        return chosen, weights
    return _with_episode(chosen, weights, calls.episode, calmest)
