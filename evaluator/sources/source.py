"""What the pipeline needs of anything that can be timed."""

from abc import ABC, abstractmethod
from typing import Any

from evaluator.backends.backend import Engines
from evaluator.errors import Unsupported
from evaluator.measure.agent import Agent
from evaluator.measure.loops import Loop
from evaluator.notes import Note
from evaluator.policy.agreement import Rollout
from evaluator.policy.recording import Recording


class Source(ABC):
    """A saved policy, loaded in a worker. It owns the envs, if there are any."""

    def __init__(self) -> None:
        self.env_name: str | None = None
        self.env_settings: dict[str, Any] = {}
        self.notes: list[Note] = []
        #: The names of the callbacks that `baseline` runs.
        self.callbacks: list[str] = []
        #: The policy that a scenario without a closed loop takes.
        self.chosen = ""

    @abstractmethod
    def record(self, steps: int) -> dict[str, Recording]:
        """Each policy that acted in about this many greedy steps, by its id."""

    @abstractmethod
    def calibration(self) -> dict[str, Rollout]:
        """Real steps for int8, other than those that `record` gives."""

    def baseline(self, size: int) -> Loop:
        """RLlib's own loop over `size` envs."""
        raise Unsupported("Only a checkpoint can run in RLlib.\nUse --backend onnx.")

    @property
    def can_play(self) -> bool:
        """Whether there are real episodes for `loop` to play."""
        return False

    def loop(self, agent: Agent, size: int) -> Loop:
        """The closed loop of this agent in `size` envs."""
        raise NotImplementedError

    def combine(self, agents: dict[str, Any], size: int) -> Agent:
        """One agent for the envs, given each policy's maker of lean agents by batch size."""
        raise NotImplementedError

    def around(self, engines: dict[str, Engines], size: int) -> Agent:
        """For a policy that has no lean form: its own connectors around lean networks."""
        raise NotImplementedError

    def fixed_batch(self, size: int) -> int | None:
        """The batch size of a policy in `size` envs, or None if it varies from step to step."""
        return size

    def close(self) -> None:  # noqa: B027  (a source without envs has nothing to release)
        """Let the envs release their simulators."""


def needs_real_inputs() -> Unsupported:
    return Unsupported(
        "int8 must be calibrated on real observations, and there are none.\n"
        "Give the env with --env (when exporting, for a bundle)."
    )
