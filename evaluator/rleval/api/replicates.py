"""Which policies are replicates of each other, so that a mean over them has a meaning."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rleval.api.trials import iteration_of, trials_of
from rleval.messages.errors import BadInput
from rleval.result.fields import PolicyFacts
from rleval.result.settings import Settings, identity, settings_label, telling_keys
from rleval.sources.saved import Saved

SEED = re.compile(r"(.*[._])?seed")
#: Beside the settings, --group-by takes these facts.
GROUPING_FACTS = ("algorithm", "api_stack", "framework", "ray_version")
#: Replicates were trained for numbers of iterations within this factor.
SAME_TRAINING = 1.25


class Membership(NamedTuple):
    group: str | None
    #: Where it has another's settings, and is still not its replicate: that one's place, and why.
    apart_from: tuple[int, str] | None = None


def seed_groups(policies: Sequence[Saved], settings: Sequence[Settings]) -> list[Membership]:
    """The same name for trials that differ only in their seed."""
    trials = trials_of(policies)
    but_seed = [{k: v for k, v in each.items() if not SEED.fullmatch(k)} for each in settings]
    names = _every_name(
        [own if trial else None for own, trial in zip(but_seed, trials, strict=True)]
    )

    def objection(one: int, other: int) -> str:
        return _why_no_replicates(policies[one], policies[other], settings[one] == settings[other])

    found = [Membership(None)] * len(policies)
    for name in filter(None, dict.fromkeys(names)):
        alike = [place for place, its_name in enumerate(names) if its_name == name]
        sets: list[list[int]] = []
        for place in sorted(alike, key=lambda place: -(iteration_of(policies[place]) or 0)):
            fitting = (own for own in sets if not any(objection(place, each) for each in own))
            if (chosen := next(fitting, None)) is None:
                sets.append(chosen := [])
            chosen.append(place)
        for number, own in enumerate(sets, start=1):
            its_name = name if len(sets) == 1 else f"{name} (set {number})"
            for place in own:
                found[place] = Membership(its_name if len(own) > 1 or len(sets) == 1 else None)
            if number > 1:
                why = next((each, why) for each in sets[0] if (why := objection(own[0], each)))
                found[own[0]] = found[own[0]]._replace(apart_from=why)
    named = [each.group for each in found if each.group]
    if len(set(named)) == len(named):
        return [each._replace(group=None) for each in found]
    return found


def _why_no_replicates(one: Saved, other: Saved, same_seeds: bool) -> str:
    if one.weight_shapes != other.weight_shapes:
        return "their networks differ in shape"
    mine, theirs = iteration_of(one), iteration_of(other)
    if mine is not None and theirs is not None:
        fewer, more = sorted((mine, theirs))
        if more > SAME_TRAINING * fewer:
            return f"they were trained for {mine:,} and {theirs:,} iterations"
    if one.digest and one.digest == other.digest:
        return "they are copies of one checkpoint"
    if same_seeds and one.training_config.get("seed") is not None:
        return "they were trained with the same seed"
    if (trial := trials_of([one, other]))[0] and trial[0] == trial[1]:
        return "they are from the same trial"
    return ""


def groups_by(keys: Sequence[str], checkpoints: Sequence[PolicyFacts]) -> list[str | None]:
    """The same name for policies that share these settings. One that has none of them is alone."""
    known = [
        {key: facts.get(key) for key in GROUPING_FACTS if facts.get(key)}
        | facts.get("settings", {})
        for facts in checkpoints
    ]
    for key in keys:
        if not any(key in each for each in known):
            choices = ", ".join(dict.fromkeys(name for each in known for name in each))
            raise BadInput(
                f"--group-by {key} names none of the settings that are known of these policies.",
                f"Choose from {choices}." if choices else "Give equal names in --label instead.",
            )
    chosen = [{key: each[key] for key in keys if key in each} or None for each in known]
    names = _every_name(chosen, keys)
    given = list(filter(None, names))
    return names if len(set(given)) < len(given) else [None] * len(names)


def _every_name(shared: Sequence[Settings | None], keys: Sequence[str] = ()) -> list[str | None]:
    """Equal for policies that have the same `shared` settings."""
    present = [each for each in shared if each is not None]
    keys = keys or telling_keys(present)
    names: dict[str, str] = {}
    for each in present:
        name = settings_label(each, keys) or "all seeds"
        if name in names.values():  # values that differ only beyond the digits shown
            name += f" ({len(names) + 1})"
        names.setdefault(identity(each, keys), name)
    return [None if each is None else names[identity(each, keys)] for each in shared]
