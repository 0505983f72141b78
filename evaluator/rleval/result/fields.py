"""The types of a result's fields that are plain dicts, in Python as in JSON."""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

Amount = Annotated[float, Field(ge=0, le=1e18)]
#: Small enough that sums and axes made from it do not overflow.
Signed = Annotated[float, Field(ge=-1e100, le=1e100)]
Count = Annotated[int, Field(ge=0, le=10**18)]
Outcome = Literal["passed", "failed", "cannot judge"]
#: Each but the first is a finding's code.
Standing = Literal["passed", "other-actions", "other-checkpoint", "not-checked"]


class MachineFacts(TypedDict, total=False):
    cpu: str | None
    cores: int
    memory_gb: float
    os: str
    gpu: str | None
    #: None on Windows, which has no load average.
    load: float | None
    #: How busy the CPUs were just before the command started.
    busy_percent: Amount
    on_battery: bool
    #: Whether the system lets a process choose its core.
    can_pin: bool
    versions: dict[str, str]


class NetworkFacts(TypedDict):
    """One policy inside a checkpoint."""

    model: Any
    observation_space: Any
    action_space: Any
    parameters: int
    acting_parameters: int
    layers: dict[str, list[int]]


class NeededFlag(TypedDict):
    flag: str
    reason: str


class Verified(TypedDict):
    """What became of a file or a bundle that was named beside a checkpoint."""

    outcome: Standing
    #: A clause that names the file, without a full stop.
    reason: str


class PolicyFacts(TypedDict, total=False):
    """A checkpoint, a bundle or an ONNX file."""

    name: str
    label: str
    #: Where a checkpoint's policies are timed one by one: which it is, and the checkpoint's label.
    policy_id: str
    part_of: str
    #: The training settings in which the command's policies differ.
    settings: dict[str, Any]
    #: The name that it shares with its replicates. Only where some policies have any.
    group: str
    sha256: str | None
    algorithm: str | None
    api_stack: str | None
    layout: str | None
    ray_version: str | None
    framework: str | None
    training_iteration: int | None
    #: Only for what is no checkpoint.
    saved_as: str
    precision: str
    #: Of a bundle whose agreement is too low: that `export` showed its return to hold.
    return_holds: bool
    #: Of a bundle: the codes of the doubts that were vouched for at export.
    accepted: list[str]
    verified: Verified
    #: Only from `inspect`.
    env: str | None
    env_config: dict[str, Any]
    connectors: list[str]
    policies: dict[str, NetworkFacts]
    needs: list[NeededFlag]
    refused: str | None


class PortSpec(TypedDict):
    name: str
    dtype: str | None
    shape: list[int | str] | None


class GraphSpec(TypedDict):
    inputs: list[PortSpec]
    outputs: list[str]
    output_specs: NotRequired[list[PortSpec]]


class NetworkSpec(GraphSpec):
    #: For each segment of its outputs: the width and the action numbers in it, and their range.
    layout: list[Any]
    spans: NotRequired[list[float | None]]


class FileCheck(TypedDict):
    actions: Amount
    max_abs_error: Amount
    inputs: str
    commonest_action: NotRequired[Amount | None]


class WrapperSpec(TypedDict):
    name: str
    state: str | None


class Manifest(TypedDict):
    """A bundle's manifest.json, which docs/bundles.md explains.

    The first release wrote only the required fields.
    """

    bundle_format: int
    checkpoint: dict[str, Any]
    env: str | None
    env_settings: dict[str, Any]
    inexact_settings: NotRequired[list[str]]
    env_wrappers: NotRequired[list[WrapperSpec] | None]
    horizon: NotRequired[int | None]
    env_step_us: float | None
    observation_space: NotRequired[dict[str, Any] | None]
    warnings: NotRequired[list[str]]
    precision: NotRequired[str]
    #: Where the samples come from: env, observations or synthetic.
    samples: str
    versions: NotRequired[dict[str, str]]
    action_space: NotRequired[dict[str, Any] | None]
    policy: GraphSpec
    network: NetworkSpec
    agreement: dict[str, FileCheck]
    left_out: NotRequired[dict[str, str]]
    #: By code: the doubts that the user vouched for.
    accepted: NotRequired[dict[str, str]]
    #: Where the agreement is too low: how its return was shown to hold.
    return_holds: NotRequired[str]
    sha256: dict[str, str]
    checksum: NotRequired[str]


class OnnxNetwork(TypedDict):
    inputs: list[PortSpec]
    outputs: list[PortSpec]
    batch_size: int | None
    parameters: int
    layers: dict[str, list[int]]


class CellRow(TypedDict):
    checkpoint: str
    command: str
    status: str
    error: str | None
    file: str
    label: NotRequired[str]


class Difference(TypedDict):
    what: str
    base: Any
    new: Any


class GateRecord(TypedDict):
    outcome: Outcome
    reasons: list[str]
    slower: NotRequired[list[str]]
    highest_ratio: NotRequired[Amount | None]


class ReturnGateRecord(TypedDict):
    outcome: Outcome
    reasons: list[str]
    #: A sentence for each return that is shown to fall beyond the limit.
    falls: list[str]
    #: After a pass: the largest fall that the intervals leave open, as a share of the base.
    largest_fall: Amount | None


class Verification(TypedDict):
    file: str
    #: The fields of an `Agreement`.
    agreement: dict[str, Any]
    #: The role of each port, as --port takes it, and the same in words.
    ports: dict[str, str]
    assumed: list[str]
    #: Of the same episodes. Both are empty where none was played.
    rllib_returns: list[Signed]
    file_returns: list[Signed]
    #: Why none was played.
    no_returns: str


class Details(TypedDict, total=False):
    """What only some commands have. Those of `profile` are a `Profile`."""

    gate: GateRecord
    return_gate: ReturnGateRecord
    #: From compare and study: the command whose runs they are about.
    measured: str
    # From compare.
    base: str | None
    new: str | None
    files: dict[str, str]
    partial: list[str]
    unmatched: int
    differences: list[Difference]
    # From study. `folder` is also export's, and `baseline` is in the result of a cell.
    folder: str
    cells: list[CellRow]
    has_report: bool
    #: Only where it is not report.html.
    report: str
    first_env_config: str
    #: By checkpoint: the digest of the files that its env config named, in a study from before
    #: those were part of the fingerprints.
    first_env_files: dict[str, str]
    baseline: str
    #: What the commands add to a study's conclusion, beyond its own runs.
    conclusion: list[str]
    #: The groups or policies that no other is shown to beat on both time and return, and the rest.
    unbeaten: list[str]
    beaten: list[str]
    #: Whether the highest mean return is shown to be above the lowest.
    returns_differ: bool
    #: The commands that did not belong to a study when this one began.
    left_out: list[str]
    # From export and inspect.
    manifest: Manifest
    bytes: dict[str, int]
    faults: dict[str, str]
    network: OnnxNetwork
    # From verify.
    verification: Verification
    # From doctor.
    log: str
    iterations: int
