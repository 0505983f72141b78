"""What the plain-dict parts of a saved result must hold, so that damage shows when it is opened."""

from typing import Any, NotRequired

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from evaluator.result.model import Amount


class Machine(TypedDict, total=False):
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


class Details(TypedDict, total=False):
    differences: list[Difference]
    cells: list[Cell]


class Parts(TypedDict):
    machine: NotRequired[Machine]
    checkpoint: NotRequired[Checkpoint]
    details: NotRequired[Details]


def check_shapes(saved: dict[str, Any]) -> None:
    """Raises pydantic's ValidationError."""
    TypeAdapter(Parts).validate_python(saved, strict=True)
