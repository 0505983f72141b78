"""Which run is set against which. A command, `compare` and `study` all pair their runs here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rleval.result.model import Result, Run
from rleval.result.names import by_policy, checkpoint_of


@dataclass
class Candidate:
    """One checkpoint, bundle or ONNX file of a result, with its runs."""

    label: str
    #: By policy id, where the policies were timed one by one. Otherwise the only key is None.
    policies: dict[str | None, list[Run]] = field(default_factory=dict)

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.policies.values() for run in runs]


@dataclass
class Pairing:
    """The runs of two candidates."""

    #: Each is a base run and a new run.
    pairs: list[tuple[Run, Run]] = field(default_factory=list)
    without_partner: list[Run] = field(default_factory=list)


class Gap(NamedTuple):
    """Something that was to be judged, and has nothing to be judged by."""

    subject: str
    reason: str
    fix: str = "Measure both with the same flags."


def candidates(result: Result) -> list[Candidate]:
    """In the order in which the user named them."""
    found: dict[str, Candidate] = {}
    for run in result.runs:
        facts = checkpoint_of(run, result)
        label = facts.get("part_of") or run.label
        candidate = found.setdefault(label, Candidate(label))
        candidate.policies.setdefault(facts.get("policy_id"), []).append(run)
    return list(found.values())


def by_label(result: Result) -> list[Candidate]:
    """Each timed policy as a candidate of its own, whichever checkpoint it is from."""
    return [Candidate(runs[0].label, {None: runs}) for runs in by_policy(result.runs)]


def pair_runs(base: Candidate, new: Candidate) -> Pairing:
    """Partners have the same policy id and the same settings."""
    pairing = Pairing()
    for policy, runs in new.policies.items():
        pairing.pairs += with_same_settings(base.policies.get(policy, []), runs)
    paired = {run.key for pair in pairing.pairs for run in pair}
    pairing.without_partner = [run for run in (*base.runs, *new.runs) if run.key not in paired]
    return pairing


def with_same_settings(base: Sequence[Run], new: Sequence[Run]) -> list[tuple[Run, Run]]:
    # A bundle runs only at the precision that it was saved in, so it is compared as it is.
    one_precision_each = all(len({run.precision for run in side}) == 1 for side in (base, new))
    apart_from = ["precision"] if one_precision_each else []
    return [
        (before, after) for after in new for before in base if before.matches(after, apart_from)
    ]
