"""From what the user named to the policies to time, each with a short label of its own."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rleval.api.replicates import Membership, groups_by, seed_groups
from rleval.api.trials import ITERATION, Trial, differing_settings, trials_of
from rleval.checkpoint.plain import plain
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note
from rleval.messages.text import counted
from rleval.options.declarations import Options
from rleval.options.types import PathLike
from rleval.result.fields import PolicyFacts, Verified
from rleval.result.settings import Settings, differing_keys, settings_label, telling_keys
from rleval.sources.job import Subject
from rleval.sources.saved import Saved, kind_of, open_saved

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
    #: Why it is no replicate of a policy that has its settings.
    not_pooled: str = ""
    verified: Verified | None = None

    def facts(self) -> PolicyFacts:
        name = name_of(self.path)
        facts = self.saved.facts() | PolicyFacts(name=name, label=self.label or name)
        if self.policy is not None:
            facts |= PolicyFacts(policy_id=plain(self.policy), part_of=self.part_of)
        if self.verified:
            facts["verified"] = self.verified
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
        dataclasses.replace(each, label=label, group=group, not_pooled="")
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
    labels = plain(_labels(named, settings))
    if group_by:
        facts = [
            in_group(saved.facts(), own, None)
            for saved, own in zip(policies, settings, strict=True)
        ]
        groups = list(map(Membership, groups_by(group_by, facts)))
    else:
        groups = seed_groups(policies, settings)
    return [
        dataclasses.replace(
            each,
            label=label,
            settings=own,
            group=group,
            not_pooled=f"{label} and {labels[apart[0]]} do not count as seeds of one setting: "
            f"{apart[1]}."
            if apart
            else "",
        )
        for each, label, own, (group, apart) in zip(named, labels, settings, groups, strict=True)
    ]


def pooling_notes(reasons: Sequence[str]) -> list[Note]:
    """From each policy's `not_pooled`."""
    given = list(dict.fromkeys(filter(None, reasons)))
    advice = "So they form no group. Equal names in --label would make them one."
    return [Note("not-replicates", " ".join([*given, advice]))] if given else []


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


def _labels(named: Sequence[Named], settings: Sequence[Settings]) -> list[str]:
    """A trial is known by the settings that Tune varied, and its checkpoints by their iteration."""
    by_path = labels_for([each.path for each in named])
    trials = trials_of([each.saved for each in named])
    distinct = {t.folder: (t, own) for t, own in zip(trials, settings, strict=True) if t}
    by_iteration = any(ITERATION in own for own in settings)
    names = _trial_names(list(distinct.values()))
    if not (distinct and (names or by_iteration)):
        return by_path
    names = names or ([""] if len(distinct) == 1 else labels_for(list(distinct)))
    by_folder = dict(zip(distinct, names, strict=True))
    others = [each.path for each, trial in zip(named, trials, strict=True) if not trial]
    other_labels = iter(labels_for(others) if others else ())
    labels = []
    for trial, own in zip(trials, settings, strict=True):
        when = settings_label(own, [ITERATION]) if ITERATION in own else ""
        label = ",".join(filter(None, [by_folder[trial.folder], when])) if trial else ""
        labels.append(label if trial else next(other_labels))
    return labels if all(labels) and len(set(labels)) == len(labels) else by_path


def _trial_names(trials: Sequence[tuple[Trial, Settings]]) -> list[str] | None:
    if len(trials) < 2 or not all(trial.number for trial, _ in trials):
        return None
    settings = [own for _, own in trials]
    varied = [key for key in differing_keys(settings) if any(key in t.varied for t, _ in trials)]
    numbered = [f"trial {trial.number}" for trial, _ in trials]
    for labels in (
        [settings_label(own, varied) for own in settings],
        [settings_label(own, telling_keys(settings)) for own in settings],
        numbered,
    ):
        if len(set(labels)) == len(labels) and max(map(len, labels)) <= LONGEST_LABEL:
            return labels
    return None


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
