"""From what the user named to the policies to time, each with a short label of its own."""

import dataclasses
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evaluator.checkpoint.plain import plain
from evaluator.messages.errors import BadInput
from evaluator.options.declarations import Options
from evaluator.options.types import PathLike
from evaluator.result.fields import PolicyFacts
from evaluator.sources.job import Subject
from evaluator.sources.saved import Saved, kind_of, open_saved

LONGEST_LABEL = 28
#: Tune names a trial's folder ALGORITHM_ENV_id_00003_3_setting=value,..._date_time.
TRIAL = re.compile(r"_\d{5}_(\d+)(?:_(.*=.*?))?_\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d")


@dataclass(frozen=True)
class Named:
    """A saved policy, with the path that the user knows it by."""

    path: Path
    saved: Saved
    label: str = ""
    #: Where a checkpoint's policies are timed one by one: which it is, and the checkpoint's label.
    policy: str | None = None
    part_of: str = ""

    def facts(self) -> PolicyFacts:
        name = name_of(self.path)
        facts = self.saved.facts() | PolicyFacts(name=name, label=self.label or name)
        if self.policy is not None:
            facts |= PolicyFacts(policy_id=plain(self.policy), part_of=self.part_of)
        return facts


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
    named = labelled(named, ())
    if options.without_env and subject is Subject.ALL_POLICIES and not options.policy:
        named = [each for whole in named for each in _one_by_one(whole, len(named) > 1)]
    return labelled(named, options.label) if options.label else named


def _one_by_one(named: Named, among_others: bool) -> Iterator[Named]:
    """Without an env, nothing makes a checkpoint's policies act together."""
    ids = named.saved.policy_ids
    if len(ids) < 2:
        yield named
        return
    for policy in ids:
        label = f"{named.label}/{policy}" if among_others else policy
        yield dataclasses.replace(named, label=plain(label), policy=policy, part_of=named.label)


def check_labels(given: Sequence[str], policies: int) -> None:
    if given and not len(given) == len(set(given)) == policies:
        raise BadInput(
            f"--label has {len(set(given))} different names for {policies} policies.",
            "Give one for each, in their order. An experiment counts as its trials.",
        )


def labelled(named: Sequence[Named], given: Sequence[str]) -> list[Named]:
    check_labels(given, len(named))
    labels = given or _by_settings(named) or labels_for([each.path for each in named])
    pairs = zip(named, labels, strict=True)
    return [dataclasses.replace(each, label=plain(label)) for each, label in pairs]


def _by_settings(named: Sequence[Named]) -> list[str] | None:
    """For the trials of an experiment: the settings that Tune varied."""
    matches = [TRIAL.search(os.path.abspath(each.path)) for each in named]
    trials = [match for match in matches if match]
    if len(named) < 2 or len(trials) < len(named):
        return None
    configs = [_flat(each.saved.training_config) for each in named]
    varied = dict.fromkeys(key for trial in trials for key in re.findall(r"(\w+)=", trial[2] or ""))
    differing = [k for k in varied if len({str(config.get(k)) for config in configs}) > 1]
    labels = [",".join(f"{k}={_short(config.get(k))}" for k in differing) for config in configs]
    if len(set(labels)) == len(labels) and max(map(len, labels)) <= LONGEST_LABEL:
        return labels
    numbered = [f"trial {trial[1]}" for trial in trials]
    return numbered if len(set(numbered)) == len(numbered) else None


def _flat(config: dict[str, Any]) -> dict[str, Any]:
    """Tune names a setting by its last key. The new stack saves some behind an underscore."""
    nested = [
        inner for value in config.values() if isinstance(value, dict) for inner in value.items()
    ]
    return {str(key).lstrip("_"): value for key, value in (*nested, *config.items())}


def _short(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "x".join(map(_short, value))
    return f"{value:.3g}" if isinstance(value, float) else str(plain(value))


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
