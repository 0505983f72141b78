"""What a saved result must hold beyond its fields' types, so that opening it shows any damage."""

import json
from collections.abc import Iterator
from typing import Any, Literal, NotRequired

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from evaluator.result.manifest import Manifest, OnnxNetwork
from evaluator.result.model import Amount, GateOutcome, Result
from evaluator.result.profile import Profile

#: The histogram's bucket for a duration of some centuries.
LAST_BUCKET = 9000


class Damage(ValueError):
    """Says where it is, and what is wrong there."""


class Machine(TypedDict, total=False):
    cores: int
    busy_percent: Amount
    versions: dict[str, Any]


class Policy(TypedDict):
    model: Any
    observation_space: Any
    action_space: Any
    parameters: int
    acting_parameters: int
    layers: dict[str, list[int]]


class Need(TypedDict):
    flag: str
    reason: str


class Checkpoint(TypedDict, total=False):
    name: str
    label: str
    policy_id: str
    part_of: str
    sha256: str | None
    env_config: dict[str, Any]
    connectors: list[str]
    policies: dict[str, Policy]
    needs: list[Need]


class Cell(TypedDict):
    checkpoint: str
    command: str
    status: str
    error: str | None
    file: str


class Difference(TypedDict):
    what: str
    base: Any
    new: Any


class Gate(TypedDict):
    outcome: GateOutcome
    reasons: list[str]
    slower: NotRequired[list[str]]
    highest_ratio: NotRequired[Amount | None]


class Details(TypedDict, total=False):
    """What the details of any command may hold."""

    measured: str
    gate: Gate


class CompareDetails(TypedDict):
    differences: NotRequired[list[Difference]]
    files: NotRequired[dict[str, str]]


class StudyDetails(TypedDict):
    folder: str
    cells: list[Cell]


class InspectDetails(TypedDict, total=False):
    manifest: Manifest
    bytes: dict[str, int]
    faults: dict[str, str]
    network: OnnxNetwork


class ExportDetails(TypedDict):
    folder: str
    manifest: Manifest


class SavedOptions(TypedDict, total=False):
    metric: Literal["p50", "mean", "p90", "p99"]
    min_effect: float
    fail_if_slower: float


class Parts(TypedDict, total=False):
    machine: Machine
    checkpoint: Checkpoint
    checkpoints: list[Checkpoint]
    options: SavedOptions
    details: Details


#: By command: what its details must hold.
DETAILS: dict[str, Any] = {
    "compare": CompareDetails,
    "study": StudyDetails,
    "inspect": InspectDetails,
    "export": ExportDetails,
    "profile": Profile,
}


def checked(saved: dict[str, Any]) -> Result:
    """The result that `saved` holds. Raises Damage."""
    prefix: tuple[str, ...] = ()
    try:
        TypeAdapter(Parts).validate_python(saved, strict=True)
        result = Result.model_validate(saved)
        if shape := DETAILS.get(result.command):
            prefix = ("details",)
            TypeAdapter(shape).validate_json(json.dumps(result.details), strict=True)
    except ValidationError as error:
        first = error.errors()[0]
        raise Damage(f"{'.'.join(map(str, (*prefix, *first['loc'])))}: {first['msg']}") from error
    if problem := next(_contradictions(result), None):
        raise Damage(problem)
    return result


def _contradictions(result: Result) -> Iterator[str]:
    places = {"best": result.best}
    for i, each in enumerate(result.comparisons):
        places[f"comparisons.{i}.base_run"] = each.base_run
        places[f"comparisons.{i}.new_run"] = each.new_run
    for where, place in places.items():
        if place is not None and not 0 <= place < len(result.runs):
            yield f"{where}: There is no run {place}"
    for i, run in enumerate(result.runs):
        if run.steps and not run.batch_size:
            yield f"runs.{i}.batch_size: It should be at least 1"
        for name, histogram in run.distributions.items():
            counts = histogram.buckets
            in_range = all(0 <= key <= LAST_BUCKET and n > 0 for key, n in counts.items())
            if not (in_range and sum(counts.values()) == histogram.n < 2**63):
                yield f"runs.{i}.distributions.{name}: Its buckets do not hold its n durations"
