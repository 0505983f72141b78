"""From what the user named to the policies to time, each with a short label of its own."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evaluator.api.trials import differing_settings, groups_by, seed_groups, trial_of
from evaluator.checkpoint.plain import plain
from evaluator.messages.errors import BadInput
from evaluator.messages.text import counted
from evaluator.options.declarations import Options
from evaluator.options.types import PathLike
from evaluator.result.fields import PolicyFacts
from evaluator.result.settings import Settings, differing_keys, settings_label
from evaluator.sources.job import Subject
from evaluator.sources.saved import Saved, kind_of, open_saved

LONGEST_LABEL = 28


@dataclass(frozen=True)
class Named:
    """A saved policy, with the path that the user knows it by."""

    path: Path
    saved: Saved
    label: str = ""
    #: Where a checkpoint's policies are timed one by one: which it is, and the checkpoint's label.
    policy: str | None = None
    part_of: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    group: str | None = None

    def facts(self) -> PolicyFacts:
        name = name_of(self.path)
        facts = self.saved.facts() | PolicyFacts(name=name, label=self.label or name)
        if self.policy is not None:
            facts |= PolicyFacts(policy_id=plain(self.policy), part_of=self.part_of)
        return in_group(facts, self.settings, self.group)


def in_group(facts: PolicyFacts, settings: dict[str, Any], group: str | None) -> PolicyFacts:
    """A copy of the facts, with these in place of any that it had."""
    own = facts | PolicyFacts(settings=settings, group=group or "")
    if not settings:
        del own["settings"]
    if group is None:
        del own["group"]
    return own


def name_of(path: PathLike) -> str:
    """The last folder name that says something. A whole path would give away the user's name."""
    parts = Path(os.path.abspath(path)).parts
    return str(plain("/".join(parts[-2:] if parts[-1].startswith("checkpoint") else parts[-1:])))


def expanded(paths: Sequence[PathLike]) -> list[Path]:
    """A path can stand for several policies, as a Tune experiment does for its trials."""
    return [each for path in paths for each in kind_of(path, Subject.NETWORK).members(Path(path))]


def open_policies(paths: Sequence[PathLike], subject: Subject, options: Options) -> list[Named]:
    if not paths:
        raise BadInput("No policy is given.", "Name a checkpoint.")
    named = [
        Named(path, open_saved(path, subject).for_command(subject, options))
        for path in expanded(paths)
    ]
    named = described(named, options.group_by)
    if options.without_env and subject is Subject.ALL_POLICIES and not options.policy:
        named = [each for whole in named for each in _one_by_one(whole, len(named) > 1)]
    if not options.label:
        return named
    return [
        dataclasses.replace(each, label=label, group=group)
        for each, (label, group) in zip(
            named, as_labelled(options, [each.group for each in named]), strict=True
        )
    ]


def _one_by_one(named: Named, among_others: bool) -> Iterator[Named]:
    """Without an env, nothing makes a checkpoint's policies act together."""
    ids = named.saved.policy_ids
    if len(ids) < 2:
        yield named
        return
    for policy in ids:
        label = f"{named.label}/{policy}" if among_others else policy
        yield dataclasses.replace(named, label=plain(label), policy=policy, part_of=named.label)


def described(named: Sequence[Named], group_by: Sequence[str]) -> list[Named]:
    """Each with its settings, its group and a label, which all depend on the others."""
    policies = [each.saved for each in named]
    settings = differing_settings(policies, group_by)
    labels = _by_settings(policies, settings) or labels_for([each.path for each in named])
    if group_by:
        facts = [
            in_group(saved.facts(), own, None)
            for saved, own in zip(policies, settings, strict=True)
        ]
        groups = groups_by(group_by, facts)
    else:
        groups = seed_groups(policies, settings)
    return [
        dataclasses.replace(each, label=plain(label), settings=own, group=group)
        for each, label, own, group in zip(named, labels, settings, groups, strict=True)
    ]


def as_labelled(options: Options, groups: Sequence[str | None]) -> list[tuple[str, str | None]]:
    """Each policy's label and group under --label. `groups` stay, unless some names are equal."""
    given: list[str] = plain(list(options.label))
    if len(given) != len(groups):
        raise BadInput(
            f"--label has {counted(len(given), 'name')} for {len(groups)} policies.",
            "Give one for each, in their order. An experiment counts as its trials.",
        )
    if len(set(given)) == len(given):
        return list(zip(given, groups, strict=True))
    if options.group_by:
        raise BadInput("Equal names in --label and --group-by both make groups.", "Give only one.")
    numbered = [
        f"{name} ({given[: place + 1].count(name)})" if given.count(name) > 1 else name
        for place, name in enumerate(given)
    ]
    return list(zip(_numbered_if_equal(numbered), given, strict=True))


def _by_settings(policies: Sequence[Saved], settings: Sequence[Settings]) -> list[str] | None:
    """For the trials of an experiment: the settings that Tune varied."""
    trials = [trial for trial in map(trial_of, policies) if trial and trial.number]
    if len(policies) < 2 or len(trials) < len(policies):
        return None
    varied = [key for key in differing_keys(settings) if any(key in t.varied for t in trials)]
    labels = [settings_label(own, varied) for own in settings]
    if len(set(labels)) == len(labels) and max(map(len, labels)) <= LONGEST_LABEL:
        return labels
    numbered = [f"trial {trial.number}" for trial in trials]
    return numbered if len(set(numbered)) == len(numbered) else None


def labels_for(paths: Sequence[Path]) -> list[str]:
    """The last part of each path that tells it from the others."""
    parts = [Path(os.path.abspath(path)).parts for path in paths]
    if len(paths) == 1:
        return [_cut(name_of(paths[0]).removesuffix("/checkpoint"))]
    distinct = len(set(parts))
    labels = [own[-1] for own in parts]
    if distinct == 1:
        labels = labels_for(paths[:1]) * len(paths)
    elif len(set(labels)) < distinct or "checkpoint" in labels:
        labels = _telling_parts(parts)
    if max(map(len, labels)) > LONGEST_LABEL and distinct > 1:
        labels = _without_common_start(labels)
    return _numbered_if_equal(list(map(_cut, labels)))


def _telling_parts(parts: Sequence[tuple[str, ...]]) -> list[str]:
    """Of the folders that not all paths have, the fewest last ones that tell the paths apart."""
    shared = set.intersection(*map(set, parts)) | {"checkpoint"}
    telling = [[part for part in own if part not in shared] or own[-1:] for own in parts]
    for depth in (1, 2, 3):
        labels = ["/".join(own[-depth:]) for own in telling]
        if len(set(labels)) == len(set(parts)):
            break
    return labels


def _without_common_start(labels: list[str]) -> list[str]:
    """Only whole words go."""
    start = re.sub(r"[^\W_]*$", "", os.path.commonprefix(labels))  # noqa: RUF071
    return [label.removeprefix(start) or label for label in labels]


def _numbered_if_equal(labels: Sequence[str]) -> list[str]:
    numbered = []
    for place, label in enumerate(labels):
        earlier = labels[:place].count(label)
        numbered.append(f"{label} ({earlier + 1})" if earlier else label)
    return numbered


def _cut(label: str) -> str:
    half = LONGEST_LABEL // 2 - 1
    return label if len(label) <= LONGEST_LABEL else f"{label[:half]}..{label[-half:]}"
