"""A run's episodes: their list, their mean return, and whether all backends played them alike."""

import math
from collections.abc import Sequence

import numpy as np

from rleval.analysis.returns import use_return_episodes
from rleval.analysis.stats import around, half_width, mean_interval, t_quantile
from rleval.checkpoint.plain import plain
from rleval.measure.samples import RunLog, Samples
from rleval.options.declarations import MAX_LISTED_EPISODES, USUAL_INFO
from rleval.result.estimates import MeanReturn
from rleval.result.model import Episode, Run

#: Where --steps cuts episodes off, a mean return needs this many, and this share of all steps.
FEWEST_EPISODES, LEAST_SHARE = 10, 0.5
#: Rounding grows in a closed loop, so continuous actions count as the same within this share.
SAME_ACTION = 0.01
#: Continuous actions differ in their last digits, so returns within this share are the same.
SAME_RETURN = 1e-3
#: By episode: the numbers of its first actions.
Kept = dict[int, np.ndarray]


def episode_samples(log: RunLog) -> list[Samples]:
    """Each worker's samples that hold the run's episodes."""
    if log.whole_episode:
        return [log.whole_episode]
    return next((parts for parts in log.repeats if any(part.steps for part in parts)), [])


def add_episodes(run: Run, log: RunLog) -> None:
    parts = episode_samples(log)
    played = sorted((e for part in parts for e in part.episodes), key=lambda e: e.number)
    run.episodes = [
        Episode(
            index=episode.number,
            seed=log.work.seed + episode.number,
            steps=episode.steps,
            action_s=episode.action_ns / 1e9,
            env_s=episode.env_ns / 1e9,
            complete=episode.complete,
            capped=episode.capped,
            actions=episode.actions,
            info=episode.info,
            policy_returns=episode.policy_returns,
            **{"return": episode.total_reward},
        )
        for episode in played
    ]
    if played:
        run.episode_totals = {
            "complete": sum(part.finished_episodes for part in parts),
            "capped": sum(part.capped_episodes for part in parts),
            "steps": sum(part.steps for part in parts),
            "return": sum(part.total_reward for part in parts),
        }
        run.mean_return = _mean_return(run, parts)
    offered = log.info_offered.union(*(part.info_offered for part in parts))
    if not offered >= {*log.work.info_keys} - {*USUAL_INFO}:
        run.info_offered = sorted(map(plain, offered))
    if log.return_episodes:
        use_return_episodes(run, log.return_episodes)


def _mean_return(run: Run, parts: Sequence[Samples]) -> MeanReturn | None:
    count = int(run.episode_totals["complete"] + run.episode_totals["capped"])
    ended = {e.index: e for e in run.episodes if e.has_ended}
    if count > len(ended) and count >= MAX_LISTED_EPISODES:
        total, squares = np.sum([part.ended_returns for part in parts], axis=0).tolist()
        mean = total / count
        half = t_quantile(count - 1) * math.sqrt(max(squares / count - mean**2, 0) / (count - 1))
        cut = int(run.episode_totals["capped"])
        return MeanReturn(value=mean, low=mean - half, high=mean + half, n=count, cut=cut)
    count = next(index for index in range(len(ended) + 1) if index not in ended)
    if count != len(run.episodes):
        # Short episodes finish first, so count only the rounds that every env has finished.
        count -= count % (len(parts) * max(1, run.envs_per_worker))
        steps = sum(ended[index].steps for index in range(count))
        if count < FEWEST_EPISODES or steps < LEAST_SHARE * run.episode_totals["steps"]:
            return None
    interval = mean_interval([ended[index].return_ for index in range(count)])
    cut = sum(ended[index].capped for index in range(count))
    return MeanReturn(**interval.model_dump(), n=count, cut=cut)


def correct_episode_rate(run: Run) -> None:
    """Where --steps cuts episodes off, counting those that ended would give too low a rate."""
    totals = run.episode_totals
    if not totals or all(episode.has_ended for episode in run.episodes):
        return
    run.intervals.pop("episodes_per_s", None)
    run.episodes_per_s = None
    if run.mean_return is None or run.cut_episodes:
        return
    lengths = [each.steps for each in run.episodes if each.has_ended][: run.mean_return.n]
    if run.return_episodes:
        lengths = run.return_episodes.steps
    if not lengths:
        return
    length = mean_interval(lengths)
    run.episodes_per_s = run.steps_per_s / length.value
    if speed := run.intervals.get("steps_per_s"):
        halves = half_width(speed.low, speed.high), half_width(length.low, length.high)
        run.intervals["episodes_per_s"] = around(run.episodes_per_s, math.hypot(*halves))


def differing_episodes(first: Run, second: Run) -> list[int]:
    """Of the episodes that ended in both runs, those with another length or return."""
    theirs = {episode.index: episode for episode in first.episodes if episode.has_ended}
    differing = []
    for episode in second.episodes:
        other = theirs.get(episode.index)
        if other is None or not episode.has_ended:
            continue
        same_return = math.isclose(
            episode.return_, other.return_, rel_tol=SAME_RETURN, abs_tol=1e-3
        )
        if episode.steps != other.steps or not same_return:
            differing.append(episode.index)
    return differing


def add_timed_agreement(runs: Sequence[tuple[Run, RunLog]]) -> None:
    """Set the timed actions of one policy's greedy fp32 runs against those of the first."""
    exact = [(run, log) for run, log in runs if run.precision == "fp32" and log.greedy]
    for run, log in exact:
        if len(log.repeats) > 1 and not run.episodes_follow_layout:
            share = _share_alike([_kept(log.repeats[0])], [_kept(log.repeats[1])])
            run.repeats_itself = None if share is None else share == 1
        first, first_log = next(pair for pair in exact if pair[0].must_play_like(run))
        # Against a run that does not repeat itself, a difference says nothing about this one.
        if run.agreement and first is not run and first.repeats_itself is not False:
            run.agreement.timed_actions = share_alike(first_log, log)


def share_alike(first: RunLog, second: RunLog) -> float | None:
    """Of the kept actions that both runs took at the same step, the share that are the same."""
    return _share_alike(_kept_actions(first), _kept_actions(second))


def _share_alike(first: Sequence[Kept], second: Sequence[Kept]) -> float | None:
    same = total = 0
    for mine, theirs in zip(first, second, strict=True):
        for index in mine.keys() & theirs.keys():
            steps, width = map(min, mine[index].shape, theirs[index].shape)
            a = mine[index][:steps, :width]
            b = theirs[index][:steps, :width]
            whole = np.array_equal(a, a.round()) and np.array_equal(b, b.round())
            tolerance = 0 if whole else SAME_ACTION * np.maximum(np.abs(a).max(0), 1)
            same += int((np.abs(a - b) <= tolerance).all(1).sum())
            total += steps
    return same / total if total else None


def _kept(parts: Sequence[Samples]) -> Kept:
    return {index: kept for part in parts for index, kept in part.actions.items()}


def _kept_actions(log: RunLog) -> list[Kept]:
    """Of the first repeat, and of the whole episode."""
    whole = log.whole_episode.actions if log.whole_episode else {}
    return [_kept(log.repeats[0] if log.repeats else []), whole]
