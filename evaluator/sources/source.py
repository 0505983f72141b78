"""What the pipeline needs of anything that can be timed."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from evaluator.backends.backend import Engines, Model
from evaluator.backends.engine import Target
from evaluator.errors import Unsupported
from evaluator.measure.agent import Agent
from evaluator.measure.loops import Loop, closed_loop, in_envs
from evaluator.notes import Note
from evaluator.policy.agreement import Rollout
from evaluator.policy.recording import Recording

if TYPE_CHECKING:  # it imports Gymnasium, which a bundle can do without
    from evaluator.envs.factory import EnvDescription


class Source(ABC):
    """A saved policy, loaded in a worker. It owns the envs, if there are any."""

    def __init__(self) -> None:
        self.env_name: str | None = None
        self.env_settings: dict[str, Any] = {}
        #: All that is known of the env that was made.
        self.env_description: EnvDescription | None = None
        #: Whether the spaces are a guess from the weights: good for timing, but not for deploying.
        self.assumed_spaces = False
        self.multi_agent = False
        self.notes: list[Note] = []
        #: The names of the callbacks that `sampler` runs.
        self.callbacks: list[str] = []
        #: The policy that a scenario without a closed loop takes.
        self.chosen = ""
        #: That of the model as saved. Only an fp32 one is converted to a run's precision.
        self.precision = "fp32"

    def _play_in(self, env: "EnvDescription") -> None:
        self.env_description, self.env_name, self.env_settings = env, env.name, env.settings

    @abstractmethod
    def record(self, steps: int) -> dict[str, Recording]:
        """Each policy that acted in about this many greedy steps, by its id."""

    @abstractmethod
    def calibration(self) -> dict[str, Rollout]:
        """Real steps for int8, other than those that `record` gives."""

    def must_calibrate(self, target: Target) -> bool:
        return target.precision == "int8" and self.precision != "int8"

    def baseline(self) -> Agent:
        """RLlib's own serial action path, with a state of its own at each call."""
        raise _no_rllib()

    def sampler(self, size: int) -> Loop:
        """RLlib's own sampler, over the `size` envs that its ledger has."""
        raise _no_rllib()

    def spare_networks(self) -> list[Model]:
        """Copies of the networks that `baseline` and `sampler` run, to count beside them."""
        raise _no_rllib()

    @property
    def can_play(self) -> bool:
        """Whether `envs` gives real ones, whose returns mean something."""
        return False

    def envs(self, size: int) -> list[Any]:
        """The same ones for the same size. Runs take turns in mid-episode, so sizes share none."""
        raise NotImplementedError

    def loop(self, agent: Agent, envs: Sequence[Any]) -> Loop:
        return in_envs(partial(closed_loop, agent), envs, self.multi_agent)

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


def _no_rllib() -> Unsupported:
    return Unsupported("Only a checkpoint can run in RLlib.", "Use --backend onnx.")


def needs_real_inputs(has_env: bool = True) -> Unsupported:
    sources = "the env with --env, or logged ones" if has_env else "logged ones"
    return Unsupported(
        "int8 must be calibrated on real observations, and there are none.",
        f"Give {sources} with --observations.",
    )
