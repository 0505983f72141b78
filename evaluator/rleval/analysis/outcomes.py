"""What stands beside the return: entries of the last info, and each policy's own return.

They come from the episodes of the mean return, so they are withheld when that is.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from rleval.analysis.findings.registry import MEASURING, Found, named_runs, rule
from rleval.analysis.returns import Figure, at_fp32, outcomes_of, return_change
from rleval.analysis.stats import is_all_0_or_1, mean_interval, rate_interval
from rleval.result.comparing import Comparison
from rleval.result.estimates import MeanReturn, ReturnChange
from rleval.result.model import Result, Run
from rleval.result.names import runs_of

#: By name, a figure of each episode.
Columns = dict[str, list[float]]


def _info(run: Run) -> Columns:
    """An entry that some episodes lack has no mean: it may be set only on success."""
    infos = [each.info for each in outcomes_of(run)]
    keys = [key for key in infos[0] if all(key in info for info in infos)] if infos else []
    return {key: [info[key] for info in infos] for key in keys}


def _policy_returns(run: Run) -> Columns:
    """A policy that did not play in an episode earned nothing there."""
    returns = [each.policy_returns for each in outcomes_of(run)]
    policies = sorted({policy for each in returns for policy in each})
    if len(policies) < 2:
        return {}
    return {policy: [each.get(policy, 0) for each in returns] for policy in policies}


def add_outcomes(result: Result) -> None:
    for run in result.runs:
        run.info, run.policy_returns = means_of([run])
    for run in result.runs:
        exact = at_fp32(run, result)
        run.info_change = _info_changes([exact], [run]) if exact else {}
    for each in result.comparisons:
        if pair := runs_of(each, result):
            add_changes(each, pair[:1], pair[1:])


def means_of(runs: Sequence[Run]) -> tuple[dict[str, MeanReturn], dict[str, MeanReturn]]:
    """Of the info and of the policies' returns, for one run or for the members of a group."""
    cut = runs[0].cut_episodes if len(runs) == 1 else sum(run.cut_episodes > 0 for run in runs)

    def means(members: Sequence[Columns], may_be_rate: bool) -> dict[str, MeanReturn]:
        shared = [name for name in members[0] if all(name in each for each in members)]
        return {name: _mean([each[name] for each in members], may_be_rate, cut) for name in shared}

    return means(list(map(_info, runs)), True), means(list(map(_policy_returns, runs)), False)


def _mean(members: Sequence[Sequence[float]], may_be_rate: bool, cut: int) -> MeanReturn:
    units = members[0] if len(members) == 1 else [float(np.mean(each)) for each in members]
    mean = mean_interval(units)
    episodes = np.concatenate(members)
    if may_be_rate and is_all_0_or_1(episodes):
        rate = rate_interval(episodes)
        if len(members) > 1:  # members that all reach the same rate do not make it certain
            rate.low = max(min(mean.low or 0, rate.low or 0), 0)
            rate.high = min(max(mean.high or 0, rate.high or 0), 1)
        mean.low, mean.high = rate.low, rate.high
    return MeanReturn(**mean.model_dump(), n=len(units), cut=cut)


def add_changes(comparison: Comparison, base: Sequence[Run], new: Sequence[Run]) -> None:
    comparison.info_change = _info_changes(base, new)
    policies = [
        p for p in base[0].policy_returns if all(p in r.policy_returns for r in (*base, *new))
    ]
    comparison.policy_return_change = _changes(base, new, {p: return_of(p) for p in policies})


def _info_changes(base: Sequence[Run], new: Sequence[Run]) -> dict[str, ReturnChange]:
    keys = [key for key in base[0].info if all(key in run.info for run in (*base, *new))]
    return _changes(base, new, {key: info_entry(key) for key in keys})


def info_entry(key: str) -> Figure:
    return lambda outcome: outcome.info[key]


def return_of(policy: str) -> Figure:
    return lambda outcome: outcome.policy_returns.get(policy, 0)


def _changes(
    base: Sequence[Run], new: Sequence[Run], figures: dict[str, Figure]
) -> dict[str, ReturnChange]:
    changes = {name: return_change(base, new, figure=figure) for name, figure in figures.items()}
    return {name: change for name, change in changes.items() if change}


def never_given(result: Result) -> list[str]:
    """The entries that --info asked for and that no episode had, although some ended."""
    infos = [each.info for run in result.runs for each in run.episodes if each.has_ended]
    for run in result.runs:
        if played := run.return_episodes:
            infos += [played.info.get(place, {}) for place in range(len(played.returns))]
    names = {name for info in infos for name in info}
    return [
        key
        for key in result.options.get("info", ())
        if infos and not any(name == key or name.endswith(f".{key}") for name in names)
    ]


@rule("info-missing", MEASURING, each=True)
def info_missing(result: Result) -> Iterator[Found]:
    first_runs = {run.label: (name, run) for name, run in reversed(named_runs(result))}
    for name, run in reversed(first_runs.values()):
        infos = [each.info for each in outcomes_of(run)]
        for key in dict.fromkeys(key for info in infos for key in info if key not in run.info):
            having = sum(key in info for info in infos)
            yield Found(
                f"Only {having:,} of the {len(infos):,} episodes of {name} end with a finite "
                f"number under {key!r} in their info, so it has no mean. Make the env give one at "
                "every ending.",
                episodes=having,
            )
