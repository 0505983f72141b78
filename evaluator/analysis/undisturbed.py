"""A run's typical time, from the calls that began while nothing else slowed the machine.

Only the probe's readings from before a call choose it. A slow call is more likely to run into a
disturbance, so choosing by the reading after it would leave out a policy's own slow steps.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from evaluator.analysis.stats import STRETCHES, Mean, mean_over_time
from evaluator.measure.probe import SPANS_NS, RatedCalls
from evaluator.measure.samples import RunLog, Samples
from evaluator.result.estimates import Ratio, Undisturbed
from evaluator.result.model import Run

#: A reading is undisturbed within this factor of the best. Another program on the same physical
#: core makes it about 1.7.
UNDISTURBED = 1.3
#: A call's calm is the number of SPANS_NS before it that were undisturbed.
FULL_CALM = len(SPANS_NS)
#: As measured, by its calm from 1 on: the factor by which a call may still be slowed.
STILL_SLOWED = (1.3, 1.1, 1)
#: Without any calm, that factor is up to this power of what the disturbance does to the probe.
SENSITIVITY = 1.5
#: With this share of undisturbed calls the machine is idle, and all calls count.
IDLE_SHARE = 0.9
#: Steps can differ in cost, so a repeat has this many parts, each with its own chosen calls.
PARTS = 4
#: A part with fewer undisturbed calls takes the next calmest too.
FEWEST_CALLS = 8
#: Calls that begin within this time of each other meet the machine in the same state.
MOMENT_NS = 50_000_000
#: Calls from fewer moments are too few. With the second number, more repeats would add little.
FEWEST_MOMENTS, WANTED_MOMENTS = 4, 16
#: A time that may be too high by more than this factor is not that of an idle machine.
CLOSE_ENOUGH = 1.11
#: Steps count as costing the same within this factor.
SAME_COST = 1.15
#: The probe cannot see others fill the shared cache, which slows a large network even in quiet
#: moments. As measured, commands on a busy machine then scatter by this share of the gap between
#: the median and the lower quartile of their calls, up to the second number.
BUSY_SCATTER, MOST_BUSY_SCATTER = 0.7, 0.08
#: A turn has an undisturbed time of its own if it has so many such calls.
FEWEST_IN_TURN = 3
WHOLE_EPISODE = -1


class Calls(NamedTuple):
    """Columns with a row for each call, in the order in which they were made."""

    ns: np.ndarray
    calm: np.ndarray
    #: The readings just before and just after, over the best.
    before: np.ndarray
    after: np.ndarray
    repeat: np.ndarray
    part: np.ndarray
    moment: np.ndarray

    def where(self, chosen: np.ndarray) -> "Calls":
        return Calls(*(column[chosen] for column in self))

    @property
    def share(self) -> float:
        return float(np.mean(self.calm == FULL_CALM))

    @property
    def moments(self) -> int:
        return len(np.unique(self.moment))


def _calls(rated: RatedCalls, best_ns: float, repeat: int) -> Calls:
    calls = rated.calls
    before = calls["before"] / best_ns
    return Calls(
        ns=np.maximum(calls["ns"].astype(float), 1),
        calm=(before <= UNDISTURBED).sum(axis=1),
        before=before[:, 0],
        after=calls["after"] / best_ns,
        repeat=np.full(len(calls), repeat),
        part=calls["number"] * PARTS // max(rated.seen, 1),
        moment=calls["start_ns"] // MOMENT_NS,
    )


def _joined(calls: Sequence[Calls]) -> Calls:
    return Calls(*map(np.concatenate, zip(*calls, strict=True)))


def undisturbed_turns_us(samples: Samples, best_ns: float | None) -> list[float]:
    """The median of each short turn's undisturbed calls, or 0 where it has too few.

    A short calm is enough, since what is left of a disturbance nearly cancels in a ratio.
    """
    if not best_ns:
        return []
    calls = _calls(samples.rated, best_ns, 0)
    ends = np.searchsorted(samples.rated.calls["turn"], np.arange(len(samples.turn_p50_ns) + 1))
    times = []
    for of_all, start, end in zip(samples.turn_p50_ns, ends, ends[1:], strict=False):
        calm = calls.ns[start:end][calls.calm[start:end] >= FULL_CALM - 1]
        if len(calm) >= max(IDLE_SHARE * (end - start), 1):
            times.append(of_all)  # exact, where the rated calls are a sample
        else:
            times.append(float(np.median(calm)) if len(calm) >= FEWEST_IN_TURN else 0)
    return [round(ns) / 1e3 for ns in times]


def add_undisturbed(run: Run, log: RunLog) -> None:
    best = log.best_probe_ns
    finished = [parts[0] for parts in log.repeats if parts[0].complete and parts[0].rated.seen]
    if not (finished and best):
        return
    repeats = _joined([_calls(each.rated, best, n) for n, each in enumerate(finished)])
    alone = _joined([_calls(each.rated_alone, best, n) for n, each in enumerate(finished)])
    episode = _calls((log.whole_episode or Samples()).rated, best, WHOLE_EPISODE)
    run.undisturbed_share = repeats.share
    if is_idle := repeats.share >= IDLE_SHARE:
        action, moments = _of_all_calls(run), WANTED_MOMENTS
    else:
        action, moments = _estimate(repeats, episode)
    if len(finished) == 1:
        action.error = None
    quiet = repeats.before[repeats.calm > 0]
    run.undisturbed = Undisturbed(
        action=action,
        alone=None if is_idle or not len(alone.ns) else _alone(alone),
        is_enough=action.too_high_by <= CLOSE_ENOUGH,
        wants_more=action.too_high_by > CLOSE_ENOUGH or moments < WANTED_MOMENTS,
        slowing=possible_slowing(repeats.before),
        probe_us=best * float(np.median(quiet) if len(quiet) else 1) / 1e3,
    )


def possible_slowing(readings: np.ndarray) -> float:
    """The factor by which the median of calls with these readings may be too high."""
    typical = float(np.median(readings))
    return float(typical**SENSITIVITY) if typical > UNDISTURBED else 1


def _of_all_calls(run: Run) -> Ratio:
    logs = mean_over_time(np.log(run.figures()))
    return Ratio(value=run.latency_us["action"].p50, error=logs.error, freedom=logs.freedom)


def _alone(calls: Calls) -> Ratio:
    """The replay makes the same calls in every turn, so any of them stand for all."""
    return _estimate(calls._replace(part=np.zeros_like(calls.part)), calls.where(calls.ns < 0))[0]


def _estimate(repeats: Calls, episode: Calls) -> tuple[Ratio, int]:
    """In microseconds, with the number of moments that it is from."""
    if _parts_cost_alike(repeats):
        repeats = repeats._replace(part=np.zeros_like(repeats.part))
    chosen = _chosen(repeats)
    weights = _weights(chosen, repeats)
    low, value = _quantile(chosen.ns / _slowed(chosen), weights), _quantile(chosen.ns, weights)
    # The later steps of the whole episode are other steps, which may cost something else.
    extra = episode.where(episode.calm == FULL_CALM)
    if len(extra.ns) >= FEWEST_CALLS and low / SAME_COST < np.median(extra.ns) < value * SAME_COST:
        weights *= max(np.sum(chosen.calm == FULL_CALM), 1) / weights.sum()
        chosen, weights = _joined([extra, chosen]), np.append(np.ones(len(extra.ns)), weights)
        low, value = _quantile(chosen.ns / _slowed(chosen), weights), _quantile(chosen.ns, weights)
    # A long call, or one before a long env step, may not have stayed undisturbed.
    stayed = chosen.after <= UNDISTURBED
    if weights[stayed].sum() > weights.sum() / 2:
        low = min(low, _quantile(chosen.ns[stayed], weights[stayed]))
    else:
        low = min(low, value / possible_slowing(chosen.after))
    moments = chosen.where(chosen.calm > 0).moments
    if moments < min(FEWEST_MOMENTS, repeats.moments / 2):
        low = min(low, value / STILL_SLOWED[0])
    gap = math.log(value / _quantile(chosen.ns, weights, 0.25))
    scatter = min(BUSY_SCATTER * gap, MOST_BUSY_SCATTER) * (1 - repeats.share)
    logs = _jackknife(chosen, weights).plus_scatter(scatter)
    time = Ratio(value=value / 1e3, error=logs.error, freedom=logs.freedom, too_high_by=value / low)
    return time, chosen.where(chosen.calm == FULL_CALM).moments


def _parts_cost_alike(calls: Calls) -> bool:
    """Then any calls stand for all. The disturbed ones show it too, roughly."""
    costs = calls.ns / calls.before
    medians = [np.median(costs[calls.part == part]) for part in np.unique(calls.part)]
    return bool(max(medians) <= SAME_COST * min(medians))


def _chosen(calls: Calls) -> Calls:
    """In each part the calmest calls. All of its calls stand in if none of them was calm."""
    is_chosen = np.zeros(len(calls.ns), bool)
    for part in np.unique(calls.part):
        own = calls.part == part
        fewest = min(FEWEST_CALLS, own.sum() / 4)
        levels = [own & (calls.calm >= calm) for calm in range(FULL_CALM, 0, -1)]
        plenty = (each for each in levels if each.sum() >= fewest and _is_spread(calls, each, own))
        is_chosen |= next(plenty, levels[-1] if levels[-1].any() else own)
    return calls.where(is_chosen)


def _is_spread(calls: Calls, some: np.ndarray, among: np.ndarray) -> bool:
    """Each part needs its share of FEWEST_MOMENTS."""
    wanted = min(FEWEST_MOMENTS * among.mean(), calls.where(among).moments / 2)
    return bool(calls.where(some).moments >= wanted)


def _slowed(calls: Calls) -> np.ndarray:
    after_calm = np.array(STILL_SLOWED)[np.maximum(calls.calm - 1, 0)]
    return np.where(calls.calm > 0, after_calm, calls.before**SENSITIVITY)


def _weights(chosen: Calls, every: Calls) -> np.ndarray:
    """Each part gets back the share that it has in all the work.

    So does each repeat, since a policy may slow down over time, as far as it has enough calls.
    """
    weights = np.bincount(every.repeat)[chosen.repeat] / (
        np.bincount(chosen.repeat)[chosen.repeat] + 2 * FEWEST_CALLS
    )
    own = np.bincount(chosen.part, weights)[chosen.part]
    return np.asarray(weights * np.bincount(every.part)[chosen.part] / own)


def _quantile(values: np.ndarray, weights: np.ndarray, share: float = 0.5) -> float:
    order = np.argsort(values)
    reached = weights[order].cumsum()
    return float(values[order][np.searchsorted(reached, reached[-1] * share)])


def _jackknife(chosen: Calls, weights: np.ndarray) -> Mean:
    """The error of the median's logarithm, from leaving out each stretch of moments in turn."""
    moments = np.unique(chosen.moment, return_inverse=True)[1]
    if not moments.any():
        moments = np.arange(len(moments))
    count = min(STRETCHES, int(moments.max()) + 1)
    if count < 2:
        return Mean(0)
    stretch = moments * count // (moments.max() + 1)
    shares = np.bincount(chosen.part, weights)
    logs = []
    for left_out in range(count):
        rest, own = chosen.where(stretch != left_out), weights[stretch != left_out]
        own = own * shares[rest.part] / np.bincount(rest.part, own)[rest.part]
        logs.append(math.log(_quantile(rest.ns, own)))
    return Mean(0, float(np.std(logs) * math.sqrt(count - 1)), count - 1)
