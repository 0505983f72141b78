"""What a source hands to the pipeline."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from evaluator.backends.backend import Model
from evaluator.policy.agreement import Rollout
from evaluator.policy.bundle_agent import ExportedPolicy
from evaluator.policy.segments import Segment

if TYPE_CHECKING:  # a bundle runs without torch
    from evaluator.policy.lean_policy import LeanPolicy


@dataclass(frozen=True)
class Recording:
    """One policy with what it saw and did. Compiling, checking and export need nothing else."""

    #: It has no outputs where nothing says what they should be, as for an ONNX file.
    rollout: Rollout
    network: Model
    segments: list[Segment]
    #: None where the source has only the network.
    lean: "LeanPolicy | None" = None
    #: Names all that shapes the policy's exports. None if that is not known.
    cache_key: str | None = None
    #: The mean time of an env step while this was recorded.
    env_step_us: float | None = None
    #: A bundle's whole policy, which takes the place of `lean`.
    exported: ExportedPolicy | None = None
    #: Inputs to time the network on, if they are others than it is checked on.
    timed_on: Rollout | None = None
