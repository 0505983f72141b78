"""Replicates, such as the seeds of one trial: their means, and one group against another."""

import math
from collections.abc import Iterator, Sequence
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from rleval.analysis.findings.registry import MEASURING, Found, rule
from rleval.analysis.outcomes import add_changes, means_of
from rleval.analysis.ratios import figures, ratio_from
from rleval.analysis.returns import return_change
from rleval.analysis.stats import (
    around,
    group_difference,
    half_width,
    log_interval,
    mean_interval,
)
from rleval.analysis.times import compared_time, metric_of
from rleval.analysis.verdicts import compared, ratios_in
from rleval.result.comparing import Comparison, Group
from rleval.result.estimates import Interval, MeanReturn, Ratio
from rleval.result.model import RUN_KEYS, Result, Run
from rleval.result.names import (
    checkpoint_of,
    comparison_of,
    group_names,
    measured,
    names_by_key,
    places_by_key,
    runs_of,
)
from rleval.result.settings import Settings, differing_keys, identity

#: Replicates differ if their returns lie apart by this share of the larger one's size.
REPLICATES_APART = 0.25
#: With fewer members, an interval of the return runs far beyond what the env can give.
FEWEST_FOR_INTERVAL = 4


def add_groups(result: Result) -> None:
    """From each policy's `group`. If no policy has a replicate, there are no groups."""
    places: dict[tuple[object, ...], list[int]] = {}
    for place, run in _placed(result):
        setup = (getattr(run, key) for key in RUN_KEYS)
        places.setdefault((_group_label(run, result), *setup), []).append(place)
    result.groups = []
    if all(len(members) < 2 for members in places.values()):
        return
    result.groups = [_group(members, result) for members in places.values()]
    names = group_names(result.groups, result)
    for base, new in _group_pairs(result):
        both = [names[result.groups.index(group)] for group in (base, new)]
        new.comparison = _comparison(base, new, both, result)


def _placed(result: Result) -> list[tuple[int, Run]]:
    places = places_by_key(result)
    return [(places[run.key], run) for run in measured(result)]


def _group_label(run: Run, result: Result) -> str:
    facts = checkpoint_of(run, result)
    if "group" not in facts:
        return run.label
    return f"{facts['group']}/{facts['policy_id']}" if "policy_id" in facts else facts["group"]


def members(group: Group, result: Result) -> list[Run]:
    return [result.runs[place] for place in group.runs]


def _group(places: list[int], result: Result) -> Group:
    runs = [result.runs[place] for place in places]
    first, *others = (checkpoint_of(run, result).get("settings", {}) for run in runs)
    info, policy_returns = means_of(runs) if _returns(runs) else ({}, {})
    mean_return = mean_return_of(runs)
    if mean_return and _share_a_trial([first, *others]):
        mean_return.low = mean_return.high = None
    return Group(
        label=_group_label(runs[0], result),
        runs=places,
        n=len(runs),
        settings={k: v for k, v in first.items() if all(each.get(k) == v for each in others)},
        time_us=_mean_time(_times(runs, result)),
        mean_return=mean_return,
        info=info,
        policy_returns={name: _if_enough(mean, runs) for name, mean in policy_returns.items()},
    )


def _share_a_trial(settings: Sequence[Settings]) -> bool:
    """Checkpoints of one training run are no independent draws, so they give no interval."""
    keys = [key for key in differing_keys(settings) if key != "iteration"]
    trials = {identity(own, keys) for own in settings}
    return "iteration" in differing_keys(settings) and len(trials) < len(settings)


def _times(runs: Sequence[Run], result: Result) -> list[Interval]:
    """Empty unless all have one."""
    times = [time for run in runs if (time := compared_time(run, result))]
    return times if len(times) == len(runs) else []


def _returns(runs: Sequence[Run]) -> list[float]:
    """Empty unless all have one, in the same env."""
    returns = [run.mean_return.value for run in runs if run.mean_return]
    return returns if len(returns) == len(runs) and len({run.env for run in runs}) == 1 else []


def _mean_time(times: Sequence[Interval]) -> Interval | None:
    if not times:
        return None
    mean = log_interval([time.value for time in times])
    # The members share the machine's speed, so their spread does not show how unsure that is.
    shared = min(half_width(time.low, time.high) for time in times)
    if half_width(mean.low, mean.high) < shared < math.inf:
        return around(mean.value, shared)
    return mean


def mean_return_of(runs: Sequence[Run]) -> MeanReturn | None:
    if not (returns := _returns(runs)):
        return None
    cut = sum(run.cut_episodes > 0 for run in runs)
    return _if_enough(MeanReturn(**mean_interval(returns).model_dump(), n=len(runs), cut=cut), runs)


def _if_enough(mean: MeanReturn, runs: Sequence[Run]) -> MeanReturn:
    is_enough = not 1 < len(runs) < FEWEST_FOR_INTERVAL
    return mean if is_enough else mean.model_copy(update={"low": None, "high": None})


def _group_pairs(result: Result) -> list[tuple[Group, Group]]:
    """Each group is set against that of the run which its members were set against."""
    group_at = {place: group for group in result.groups for place in group.runs}
    pairs = []
    for new in result.groups:
        bases = [each.base_run for each in result.comparisons if each.new_run in new.runs]
        base = group_at.get(bases[0]) if bases and bases[0] is not None else None
        if base and base is not new:
            pairs.append((base, new))
    return pairs


def _comparison(base: Group, new: Group, names: Sequence[str], result: Result) -> Comparison | None:
    sides = members(base, result), members(new, result)
    paired = {place for each in result.comparisons for place in (each.base_run, each.new_run)}
    of_first = comparison_of(sides[1][0], result)
    if not (paired >= {*base.runs, *new.runs} and base.time_us and of_first):
        return None
    ratios = dict(ratios_in(of_first, result))
    for metric in list(ratios) if base.n + new.n > 2 else ():
        before, after = ([_fitting_time(run, metric, result) for run in side] for side in sides)
        if all(before) and all(after):
            ratios[metric] = ratio_from(group_difference(np.log(before), np.log(after)))
            _add_disturbance(ratios[metric], sides[1], metric, result)
        else:
            del ratios[metric]
    if metric_of(result) not in ratios:
        return None
    comparison = compared(names, base.time_us.value, ratios, metric_of(result))
    comparison.machine_explains = of_first.machine_explains
    comparison.probe_ratio = of_first.probe_ratio
    comparison.return_change = return_change(*sides)
    add_changes(comparison, *sides)
    return comparison


def _add_disturbance(ratio: Ratio, runs: Sequence[Run], metric: str, result: Result) -> None:
    """It met all members alike, so their scatter does not show it."""
    comparisons = filter(None, (comparison_of(run, result) for run in runs))
    if own := [found for each in comparisons if (found := ratios_in(each, result).get(metric))]:
        ratio.too_high_by = max(geometric_mean(each.too_high_by for each in own), 1)
        ratio.too_low_by = max(geometric_mean(each.too_low_by for each in own), 1)


def _fitting_time(run: Run, metric: str, result: Result) -> float:
    """Its base's time multiplied by its ratio, or 0 if it lacks this metric."""
    factor = 1.0
    if (comparison := comparison_of(run, result)) and (pair := runs_of(comparison, result)):
        ratio = ratios_in(comparison, result).get(metric)
        run, factor = pair[0], ratio.value if ratio else 0
    if run.undisturbed and metric == "p50":
        return factor * run.undisturbed.action.value
    return factor * geometric_mean(times) if (times := figures(run, metric)) else 0


class Match(NamedTuple):
    """Two runs, or two groups' members, that are judged against each other."""

    base: list[Run]
    new: list[Run]
    #: Each side's label, and the same with what tells its set-up from the others.
    labels: tuple[str, str]
    names: tuple[str, str]
    comparison: Comparison

    @property
    def runs(self) -> list[Run]:
        return [*self.base, *self.new]


def matches(result: Result) -> list[Match]:
    """Where there are groups, one seed against another says nothing about a setting."""
    if pairs := _group_pairs(result):
        return [
            Match(
                members(base, result),
                members(new, result),
                (base.label, new.label),
                (new.comparison.base, new.comparison.new),
                new.comparison,
            )
            for base, new in pairs
            if new.comparison
        ]
    names = names_by_key(result.runs)
    found = []
    for each in result.comparisons:
        if pair := runs_of(each, result):
            base, new = pair
            labels = base.label, new.label
            found.append(Match([base], [new], labels, (names[base.key], names[new.key]), each))
    return found


def singles(result: Result) -> list[Group]:
    """Each run in the form of a group, but with its own intervals. So one table can show either."""
    return [
        Group(
            label=run.label,
            runs=[place],
            n=1,
            settings=checkpoint_of(run, result).get("settings", {}),
            time_us=compared_time(run, result),
            mean_return=run.mean_return,
            info=run.info,
            policy_returns=run.policy_returns,
            comparison=comparison_of(run, result),
        )
        for place, run in _placed(result)
    ]


def groups_or_singles(result: Result) -> list[Group]:
    return result.groups or singles(result)


@rule("replicates-differ", MEASURING)
def replicates_differ(result: Result) -> Iterator[Found]:
    by_group = [(_returns(members(group, result)) or [0], group) for group in result.groups]
    for returns, group in sorted(by_group, key=lambda each: min(each[0]) - max(each[0])):
        lowest, highest = min(returns), max(returns)
        if highest - lowest > REPLICATES_APART * max(abs(lowest), abs(highest)):
            yield Found(
                f"The {group.n} policies of {group.label} return between {lowest:.4g} and "
                f"{highest:.4g}, so one of them says little about the group. More seeds would "
                "narrow its mean.",
                lowest=lowest,
                highest=highest,
            )
