"""What a source hands to the pipeline: a policy, with what it saw and did in RLlib."""

import math
from dataclasses import dataclass, field

import numpy as np

from rleval.backends.backend import Model
from rleval.measure.agent import Step
from rleval.policy.acting import WholePolicy
from rleval.policy.segments import Segment


@dataclass
class Decision:
    """One action of one agent, as RLlib chose it."""

    step: Step
    #: Whether an episode starts with this step.
    first: bool
    #: The network's outputs, then its next memory. Empty for a step that was only logged.
    outputs: list[np.ndarray] = field(default_factory=list)
    #: The action's numbers side by side, before unsquashing.
    chosen: np.ndarray = field(default_factory=lambda: np.empty(0))
    #: The action's arrays, as the env got them.
    action: list[np.ndarray] = field(default_factory=list)
    #: What the new API stack's observation connectors made of the step, array by array.
    connected: list[np.ndarray] = field(default_factory=list)


@dataclass
class Rollout:
    """What RLlib did with one policy. `inputs` and `outputs` are the network's, row by row."""

    inputs: list[np.ndarray]
    outputs: list[np.ndarray]
    #: Where the observations came from, as `Inputs.kind` names it.
    source: str
    decisions: list[Decision] = field(default_factory=list)
    #: The decisions before this one went into a calibration, so agreeing on them proves nothing.
    checked_from: int = 0
    #: Whether RLlib's own network was seen to answer the same inputs in two ways.
    is_random: bool = False

    def batches(self, size: int, limit: int | None = None) -> list[list[np.ndarray]]:
        """The rows as batches, wrapping round. With `limit`, at most so many, evenly spread.

        They are views, so that large batches stay affordable.
        """
        rows = len(self.inputs[0])
        starts = range(0, rows, size if limit is None else math.ceil(rows / limit))
        first_to_wrap = next((start for start in starts if start + size > rows), rows)
        wrapped = [array[np.arange(first_to_wrap, rows + size) % rows] for array in self.inputs]
        batches = []
        for start in starts:
            if start < first_to_wrap:
                batches.append([array[start : start + size] for array in self.inputs])
            else:
                batches.append([array[start - first_to_wrap :][:size] for array in wrapped])
        return batches

    def line_up(self, decision: Decision, outputs: np.ndarray) -> None:
        """Called with an fp32 backend's outputs for a decision, before the two are compared."""


@dataclass(frozen=True)
class Recording:
    """One policy with what it saw and did. Compiling, checking and export need nothing else."""

    #: It has no outputs where nothing says what they should be, as for an ONNX file.
    rollout: Rollout
    network: Model
    policy: WholePolicy
    segments: list[Segment] = field(default_factory=list)
    #: The mean time of an env step while this was recorded.
    env_step_us: float | None = None
    #: Inputs to time the network on, if they are others than it is checked on.
    timed_on: Rollout | None = None
