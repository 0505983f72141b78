"""What the runner needs from a rebuilt checkpoint, whichever API stack it is on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rleval.backends.engine import Engine, Target
from rleval.checkpoint.spec import Checkpoint
from rleval.measure.agent import Agent
from rleval.measure.loops import Loop
from rleval.messages.notes import Note
from rleval.policy.lean_policy import LeanPolicy
from rleval.policy.recording import Rollout
from rleval.sources.rllib.agent_mapping import AgentMapping
from rleval.sources.rllib.ignored_settings import ignored_settings
from rleval.user_code.lookup import UserCode


@dataclass
class StepLog:
    """What RLlib did inside one step, for a RecordingAgent."""

    #: (policy, the network's inputs, its outputs), for each network call.
    calls: list[tuple[str, list[np.ndarray], list[np.ndarray]]] = field(default_factory=list)
    #: By agent id: the network's outputs, the action as chosen, and as the env gets it.
    choices: dict[Any, tuple[list[np.ndarray], Any, Any]] = field(default_factory=dict)
    #: What the observation connectors made, if they make the same for a lean agent.
    connected: list[np.ndarray] = field(default_factory=list)


class RllibPolicies:
    """A checkpoint's policies in the installed RLlib's classes, and the ways to make them act.

    Its agents and samplers share the networks and nothing else, so they can take turns.
    """

    #: The policies in play that have no network.
    scripted: Sequence[str] = ()
    #: Whether something may carry state from one episode to the next, or from env to env.
    may_keep_state = False

    def __init__(
        self, checkpoint: Checkpoint, mapping: AgentMapping, code: UserCode, target: Target
    ) -> None:
        """`target` is where RLlib's own path runs; the lean backends place their graphs later."""
        self.checkpoint = checkpoint
        self.mapping = mapping
        self.code = code
        self.target = target
        #: What the user should know about how the policies were rebuilt.
        self.notes: list[Note] = [*mapping.notes, *ignored_settings(checkpoint, mapping.policies)]

    def networks(self) -> list[Any]:
        """RLlib's objects that hold the weights."""
        raise NotImplementedError

    def agent(self, size: int, explore: bool) -> Agent:
        """RLlib's serial action path."""
        raise NotImplementedError

    def logging_agent(self) -> Any:
        """RLlib's greedy agent for one env, which writes each step into its `log`, a StepLog."""
        raise NotImplementedError

    def lean_policy(self, policy: str, rollout: Rollout) -> LeanPolicy:
        """Call after this policy was recorded."""
        raise NotImplementedError

    def explores_as_it_infers(self, policy: str, rollout: Rollout) -> bool:
        """Whether the recorded network is also the one that explores."""
        return True

    def around(
        self, engines: dict[str, Callable[[int], Engine]], size: int, explore: bool
    ) -> Agent:
        """RLlib's connectors around lean engines, for policies that need its whole pipeline."""
        raise NotImplementedError

    def sampler(self, size: int, explore: bool, callbacks: dict[str, Any]) -> Loop:
        """RLlib's own sampler over `size` envs. `callbacks` are entries for its config."""
        raise NotImplementedError
