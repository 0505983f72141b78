"""What a policy acts on. The timing loops see an env either way, real or a stand-in."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from evaluator.backends.engine import Port
from evaluator.envs.description import EnvDescription
from evaluator.inputs.logged import Logged
from evaluator.inputs.logged_env import LoggedEnv
from evaluator.messages.notes import Note

RANDOM_INPUTS = Note(
    "synthetic-inputs", "The inputs are seeded random ones; --observations takes logged ones."
)


class Inputs:
    """Stand-ins for an env, which give recorded or random observations whatever the action."""

    #: Whether the actions steer the env, so that episodes and returns mean something.
    is_real_env = False
    multi_agent = False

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

    def several(self, count: int) -> list[Any]:
        """The envs of a run."""
        return [self._make() for _ in range(count)]

    def close(self) -> None:
        """Let the envs release their simulators."""


class RealEnvs(Inputs):
    """Some simulators take long to start, so the env that was recorded on plays too."""

    is_real_env = True

    def __init__(
        self, make: Callable[[int], Any], first: Any, env: EnvDescription, multi_agent: bool = False
    ) -> None:
        """`make` takes the env's place in its batch. `first` was made for place 0."""
        super().__init__("env", lambda: first, env)
        self.multi_agent = multi_agent
        self._make_at = make
        self._made: list[Any] = []

    def several(self, count: int) -> list[Any]:
        """Runs take turns in the middle of episodes, so each gets envs of its own."""
        start = len(self._made)
        for place in range(count):
            self._made.append(self._make_at(place) if self._made else self.one())
        return self._made[start:]

    def close(self) -> None:
        for env in self._made or [self.one()]:
            if hasattr(env, "close"):
                env.close()
