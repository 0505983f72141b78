"""Replicates, such as the seeds of one trial: their means, and one group against another."""

import math
from collections.abc import Iterator, Sequence

from evaluator.analysis.findings.registry import MEASURING, Found, rule
from evaluator.analysis.pairing import with_same_settings
from evaluator.analysis.stats import (
    around,
    half_width,
    log_interval,
    mean_interval,
    unpaired_difference,
    unpaired_ratio,
)
from evaluator.analysis.times import paired_time
from evaluator.analysis.verdicts import compared
from evaluator.options.declarations import DECLARATIONS
from evaluator.result.comparing import Comparison, Group
from evaluator.result.estimates import Interval, MeanReturn, ReturnChange
from evaluator.result.model import RUN_KEYS, Result, Run
from evaluator.result.names import (
    checkpoint_of,
    comparison_of,
    group_names,
    measured,
    places_by_key,
    with_precision,
)

#: Replicates differ if their returns lie apart by this share of the larger one's size.
REPLICATES_APART = 0.25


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
    _compare_with_first(result)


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
    return Group(
        label=_group_label(runs[0], result),
        runs=places,
        n=len(runs),
        settings={k: v for k, v in first.items() if all(each.get(k) == v for each in others)},
        time_us=_mean_time(_times(runs, result)),
        mean_return=_mean_return(runs),
    )


def _times(runs: Sequence[Run], result: Result) -> list[Interval]:
    """Empty unless all have one."""
    times = [time for run in runs if (time := paired_time(run, result))]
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


def _mean_return(runs: Sequence[Run]) -> MeanReturn | None:
    if not (returns := _returns(runs)):
        return None
    cut = sum(run.cut_episodes > 0 for run in runs)
    return MeanReturn(**mean_interval(returns).model_dump(), n=len(runs), cut=cut)


def _compare_with_first(result: Result) -> None:
    """Groups pair as their first members would: by policy id and set-up."""
    leaders = [result.runs[group.runs[0]].key for group in result.groups]
    led_by = dict(zip(leaders, result.groups, strict=True))
    names = dict(zip(leaders, group_names(result.groups, result), strict=True))
    by_policy: dict[str | None, dict[str, list[Group]]] = {}
    for group in result.groups:
        policy = checkpoint_of(result.runs[group.runs[0]], result).get("policy_id")
        by_policy.setdefault(policy, {}).setdefault(group.label, []).append(group)
    for by_label in by_policy.values():
        first, *later = ([result.runs[g.runs[0]] for g in own] for own in by_label.values())
        for runs in later:
            for pair in with_same_settings(first, runs):
                base, new = (led_by[run.key] for run in pair)
                new.comparison = _comparison(base, new, [names[run.key] for run in pair], result)


def _comparison(base: Group, new: Group, names: Sequence[str], result: Result) -> Comparison | None:
    sides = members(base, result), members(new, result)
    paired = {place for each in result.comparisons for place in (each.base_run, each.new_run)}
    took_turns = paired >= {*base.runs, *new.runs}
    if not (took_turns and base.time_us and new.time_us):
        return None
    ratio = unpaired_ratio(*([time.value for time in _times(runs, result)] for runs in sides))
    effect = result.options.get("min_effect", DECLARATIONS["min_effect"].default)
    comparison = compared(names, base.time_us.value, ratio, effect)
    if base.mean_return and new.mean_return and sides[0][0].env == sides[1][0].env:
        comparison.return_change = ReturnChange(
            **unpaired_difference(_returns(sides[0]), _returns(sides[1])).model_dump(),
            base=base.mean_return.value,
            n=min(base.n, new.n),
            cut=(base.mean_return.cut or 0) + (new.mean_return.cut or 0),
        )
    return comparison


def singles(result: Result) -> list[Group]:
    """Each run in the form of a group, but with its own intervals. So one table can show either."""
    return [
        Group(
            label=run.label,
            runs=[place],
            n=1,
            settings=checkpoint_of(run, result).get("settings", {}),
            time_us=paired_time(run, result),
            mean_return=run.mean_return,
            comparison=comparison_of(run, result),
        )
        for place, run in _placed(result)
    ]


def groups_or_singles(result: Result) -> list[Group]:
    return result.groups or singles(result)


def unbeaten(result: Result) -> list[str]:
    """The groups or policies, at each precision, that no other beats on both time and return.

    Each counts with its fastest set-up, and by its means. Empty unless all have both, in one env.
    """
    points: dict[str, tuple[float, float]] = {}
    for group in groups_or_singles(result):
        name = with_precision(group.label, result.runs[group.runs[0]])
        if group.time_us and group.mean_return:
            point = group.time_us.value, -group.mean_return.value
            points[name] = min(point, points.get(name, point))
        else:
            return []
    if len(points) < 2 or len({run.env for run in measured(result)}) > 1:
        return []

    def beats(one: tuple[float, float], other: tuple[float, float]) -> bool:
        return one != other and one[0] <= other[0] and one[1] <= other[1]

    kept = [name for name in points if not any(beats(p, points[name]) for p in points.values())]
    return sorted(kept, key=points.__getitem__)


@rule("replicates-differ", MEASURING)
def replicates_differ(result: Result) -> Iterator[Found]:
    for group in result.groups:
        returns = _returns(members(group, result)) or [0]
        lowest, highest = min(returns), max(returns)
        if highest - lowest > REPLICATES_APART * max(abs(lowest), abs(highest)):
            yield Found(
                f"The {group.n} members of {group.label} return between {lowest:.4g} and "
                f"{highest:.4g}, so one of them says little about the group. More seeds would "
                "narrow its mean.",
                lowest=lowest,
                highest=highest,
            )
