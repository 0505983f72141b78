"""A saved policy once a worker has loaded it: what the pipeline needs of anything that it times."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rleval.backends.backend import Engines, Model
from rleval.checkpoint.spaces import Space
from rleval.envs.description import EnvDescription
from rleval.inputs.inputs import Inputs
from rleval.measure.agent import Agent
from rleval.measure.loops import Loop
from rleval.messages.errors import Unsupported
from rleval.messages.notes import Note
from rleval.policy.acting import GraphAgent
from rleval.policy.recording import Recording, Rollout
from rleval.result.model import Run

if TYPE_CHECKING:  # a bundle runs without torch
    from rleval.policy.policy_graph import RebuiltPolicy


@dataclass(frozen=True)
class Origin:
    """What a bundle is written from, beside a recording."""

    policy: "RebuiltPolicy"
    #: The env's own space, before any preprocessing.
    observation_space: Space
    action_space: Space
    env: EnvDescription | None
    horizon: int | None


class RllibCode(Protocol):
    """What a source can offer only if RLlib runs its policies."""

    #: The names of the callbacks that `sampler` runs.
    callbacks: list[str]

    def serial_agent(self) -> Agent:
        """RLlib's own action path for one env, with a state of its own at each call."""

    def sampler(self, size: int) -> Loop:
        """RLlib's own sampler, over the `size` envs that its ledger has."""

    def renewer(self) -> Callable[[], None]:
        """Makes a function that moves the weights of those two to fresh memory, on a CPU."""

    def spare_networks(self) -> list[Model]:
        """Copies of the networks that RLlib runs, so that counting them disturbs nothing."""

    def around(self, engines: dict[str, Engines], size: int) -> Agent:
        """For a policy that has no lean form: its own connectors around lean networks."""

    def origin(self) -> Origin:
        """Of the chosen policy, once it has been recorded."""


class Shipped(NamedTuple):
    """The ONNX model that a deployment would load."""

    model: bytes
    #: What it leaves out of the whole policy, if anything.
    remark: str | None = None


class Source(ABC):
    def __init__(self, inputs: Inputs) -> None:
        self.inputs = inputs
        self.notes: list[Note] = []
        #: The id of the policy that a command takes if it needs only one.
        self.chosen = ""
        self.rllib: RllibCode | None = None
        #: The policies in play that have no network, and so act only in RLlib's pipelines.
        self.scripted: Sequence[str] = ()
        #: Whether something may carry state from one episode to the next, or from env to env.
        self.may_keep_state = False

    def describe(self, run: Run) -> None:  # noqa: B027
        """Add to a run what only this kind of source knows of its work."""

    @abstractmethod
    def record(self, steps: int) -> dict[str, Recording]:
        """Each policy that acted in about this many greedy steps, by its id."""

    def calibration(self) -> dict[str, Rollout]:
        """Real steps for int8, other than those that `record` gives."""
        raise needs_real_inputs("logged ones with --observations")

    def combine(self, agents: dict[str, Callable[[int], GraphAgent]], size: int) -> Agent:
        """One agent for `size` envs, given each policy's maker of agents by batch size."""
        (make,) = agents.values()
        return make(size)

    def shipped(self, recording: Recording) -> Shipped:
        return Shipped(recording.network.as_onnx(1))


def needs_real_inputs(what_to_give: str) -> Unsupported:
    return Unsupported(
        "int8 must be calibrated on real observations, and there are none.", f"Give {what_to_give}."
    )
