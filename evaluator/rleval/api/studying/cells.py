"""A study's checkpoints, and its cells: one command on one checkpoint, saved in one file."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rleval.api.policies import (
    Named,
    as_labelled,
    described,
    in_group,
    labels_for,
    name_of,
    open_policies,
)
from rleval.api.studying.fingerprint import env_files_digest, fingerprint
from rleval.checkpoint.plain import plain
from rleval.messages.errors import BadInput
from rleval.messages.secrets import without_secrets
from rleval.options.declarations import Options
from rleval.options.scenario_table import SCENARIOS
from rleval.report.document import slug
from rleval.result.fields import CellRow, PolicyFacts
from rleval.result.model import Result
from rleval.result.store import load
from rleval.scenarios.scenario import Scenario
from rleval.sources.job import Subject
from rleval.sources.saved import open_saved

#: For the env's files in a study of a release that did not look at them.
TAKEN_AS_THEY_ARE = "unknown"


@dataclass(frozen=True)
class Entry:
    """One checkpoint of the study."""

    path: Path
    #: In file names. Unlike the label, it does not depend on --label or on the other checkpoints.
    name: str
    stem: str
    label: str
    settings: dict[str, Any] = field(default_factory=dict)
    group: str | None = None
    not_pooled: str = ""


@dataclass(eq=False)
class Cell:
    entry: Entry
    scenario: Scenario
    file: Path
    fingerprint: str = ""
    #: The ids of the policies that are timed one by one. Otherwise it holds one None.
    policies: list[str | None] = field(default_factory=list)
    #: None while it is still to be measured.
    result: Result | None = None
    #: Why its checkpoint cannot be opened.
    unreadable: BadInput | None = None
    #: Equal for checkpoints that name the same env, env config and code.
    needs: str = ""

    @property
    def labels(self) -> list[str]:
        """Those of its runs."""
        return [names["label"] for names in self.names]

    @property
    def names(self) -> list[PolicyFacts]:
        """For each of `policies`, what a result's `checkpoints` call it."""
        label = self.entry.label
        return [
            {"label": label}
            if policy is None
            else {"label": f"{label}/{policy}", "policy_id": policy, "part_of": label}
            for policy in self.policies
        ]

    def named(self, saved: Sequence[PolicyFacts]) -> list[PolicyFacts]:
        """A result's `checkpoints`, as the study names and groups them now."""
        entry = self.entry
        return [
            in_group(facts | PolicyFacts(name=entry.name) | names, entry.settings, entry.group)
            for facts, names in zip(saved, self.names, strict=True)
        ]

    @property
    def is_finished(self) -> bool:
        return self.result is not None and self.result.status == "complete"

    def failure(self, error: str) -> Result:
        facts = PolicyFacts(name=self.entry.name, label=self.entry.label)
        command = self.scenario.name
        message = plain(without_secrets(error))
        return Result(command=command, status="partial", error=message, checkpoint=facts)

    def keep(self, result: Result) -> None:
        self.result = result
        result.save(self.file)

    def summary(self) -> CellRow:
        """Its row in study.json."""
        return {
            "checkpoint": self.entry.name,
            "command": self.scenario.name,
            "status": "complete" if self.is_finished else "failed",
            "error": self.result.error if self.result else None,
            "file": f"{self.file.parent.name}/{self.file.name}",
            "label": self.entry.label,
        }


def by_command(cells: Sequence[Cell]) -> list[list[Cell]]:
    groups = ([cell for cell in cells if cell.scenario.name == name] for name in SCENARIOS)
    return [group for group in groups if group]


def entries(paths: Sequence[Path], options: Options) -> list[Entry]:
    names = _distinct([name_of(path) for path in paths], "{} ({})")
    stems = _distinct([slug(name) or "checkpoint" for name in names], "{}-{}")
    labels = list(plain(labels_for(paths)))
    settings: list[dict[str, Any]] = [{} for _ in paths]
    groups: list[str | None] = [None] * len(paths)
    not_pooled = [""] * len(paths)
    for place, named in _readable(paths, options).items():
        not_pooled[place] = "" if options.label else named.not_pooled
        labels[place] = named.label
        settings[place] = named.settings
        groups[place] = named.group
    labelled = list(zip(_distinct(labels, "{} ({})"), groups, strict=True))
    if options.label:
        labelled = as_labelled(options, groups)
    return [
        Entry(
            paths[place],
            names[place],
            stems[place],
            label,
            settings[place],
            group,
            not_pooled[place],
        )
        for place, (label, group) in enumerate(labelled)
    ]


def _readable(paths: Sequence[Path], options: Options) -> dict[int, Named]:
    """By their places. Empty unless there are several to tell apart."""
    readable = {}
    for place, path in enumerate(paths):
        with contextlib.suppress(BadInput):  # its cells say why
            readable[place] = Named(path, open_saved(path, Subject.NETWORK))
    if len(readable) < 2:
        return {}
    return dict(zip(readable, described(list(readable.values()), options.group_by), strict=True))


def _distinct(names: Sequence[str], numbered: str) -> list[str]:
    found: list[str] = []
    for number, name in enumerate(names, start=1):
        found.append(numbered.format(name, number) if name in found else name)
    return found


def open_cell(
    entry: Entry, scenario: Scenario, options: Options, folder: Path, index: Result
) -> Cell:
    """With its result if `folder` has it finished, or with its failure if it cannot be opened."""
    cell = Cell(entry, scenario, folder / f"{entry.stem}-unreadable-{scenario.name}.json")
    try:
        unlabelled = options.without("label", "group_by")
        policies = open_policies([entry.path], scenario.subject, unlabelled)
        first_files = index.details["first_env_files"]
        if first_files.get(entry.name) == TAKEN_AS_THEY_ARE:
            first_files[entry.name] = env_files_digest(policies[0].saved, options)
        firsts = index.details["first_env_config"], first_files.get(entry.name, "")
        cell.fingerprint = fingerprint(policies[0].saved, options, *firsts)
    except BadInput as error:
        cell.result, cell.unreadable = cell.failure(str(error)), error
        return cell
    code = policies[0].saved.named_code()
    named = [options.env or code.env, code.models, code.distributions, code.classes]
    cell.needs = str([type(policies[0].saved), plain(named), plain(policies[0].saved.env_config)])
    cell.file = folder / f"{entry.stem}-{cell.fingerprint}-{scenario.name}.json"
    cell.policies = [plain(each.policy) for each in policies]
    with contextlib.suppress(BadInput):
        saved = load(cell.file)
        if saved.status == "complete" and max(len(saved.checkpoints), 1) == len(cell.labels):
            cell.result = saved
    return cell
