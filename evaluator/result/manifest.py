"""What a bundle's manifest must hold, in the bundle and in the results that quote it."""

from typing import Any, NotRequired

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from evaluator.result.model import Amount


class Port(TypedDict):
    name: str
    dtype: str | None
    shape: list[int | str] | None


class Interface(TypedDict):
    inputs: list[Port]
    outputs: list[str]
    output_specs: NotRequired[list[Port]]


class Check(TypedDict):
    actions: Amount
    max_abs_error: Amount
    inputs: str
    commonest_action: NotRequired[Amount | None]


class Wrapper(TypedDict):
    name: str
    state: str | None


class Manifest(TypedDict):
    """The first release wrote only the required fields."""

    checkpoint: dict[str, Any]
    env: str | None
    env_settings: dict[str, Any]
    inexact_settings: NotRequired[list[str]]
    env_wrappers: NotRequired[list[Wrapper] | None]
    precision: NotRequired[str]
    policy: Interface
    network: Interface
    agreement: dict[str, Check]
    warnings: NotRequired[list[str]]
    left_out: NotRequired[dict[str, str]]
    sha256: dict[str, str]


class OnnxNetwork(TypedDict):
    """What `inspect` says of an ONNX file."""

    inputs: list[Port]
    outputs: list[Port]
    batch_size: int | None
    parameters: int
    layers: dict[str, list[int]]


def check_manifest(manifest: Any) -> None:
    """Raises pydantic's ValidationError."""
    TypeAdapter(Manifest).validate_python(manifest, strict=True)
