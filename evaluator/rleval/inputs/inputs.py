"""What a policy acts on. The timing loops see an env either way, real or a stand-in."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rleval.backends.engine import Port
from rleval.envs.description import EnvDescription
from rleval.inputs.logged import Logged
from rleval.inputs.logged_env import LoggedEnv
from rleval.measure.loops import Loop, in_envs
from rleval.measure.timed_env import PolicyOf
from rleval.messages.notes import Note

#: Gives the envs of one run, and opens them if they are closed.
RunEnvs = Callable[[], Sequence[Any]]

RANDOM_INPUTS = Note(
    "synthetic-inputs", "The inputs are seeded random ones; --observations takes logged ones."
)


class Inputs:
    """Stand-ins for an env, which give recorded or random observations whatever the action."""

    #: Whether the actions steer the env, so that episodes and returns mean something.
    is_real_env = False
    #: For a multi-agent env: the policy that plays an agent.
    policy_of: PolicyOf | None = None
    #: Whether two of them might share a simulator.
    may_share = False
    #: Whether a batch is one vector env.
    is_vector = False
    #: Keep only the envs of one run open.
    one_run_at_a_time = False

    def __init__(
        self, kind: str, make: Callable[[], Any], env: EnvDescription | None = None
    ) -> None:
        #: As a result names it: env, observations, bundle or synthetic.
        self.kind = kind
        #: The env that a result names, if there is one.
        self.env = env
        self._make = make

    @classmethod
    def from_steps(
        cls, kind: str, steps: Logged, ports: Sequence[Port], observation: Any
    ) -> "Inputs":
        """`observation` is nested as the policy takes it, with each port's name in its place."""
        return cls(kind, partial(LoggedEnv, steps, ports, observation))

    def one(self) -> Any:
        """An env to record on."""
        return self._make()

    @property
    def multi_agent(self) -> bool:
        return self.policy_of is not None

    def several(self, count: int) -> RunEnvs:
        envs = [self._make() for _ in range(count)]
        return lambda: envs

    def playing(self, loop: Loop, envs: RunEnvs) -> Loop:
        return lambda ledger: in_envs(loop, envs(), self.policy_of)(ledger)

    def close(self) -> None:
        """Let the envs release their simulators."""
