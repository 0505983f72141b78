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
    """Some simulators take long to start, so each env is made once and kept."""

    is_real_env = True

    def __init__(
        self, make: Callable[[int], Any], first: Any, env: EnvDescription, multi_agent: bool = False
    ) -> None:
        """`make` takes the env's place in its batch. `first` was made for place 0."""
        super().__init__("env", lambda: first, env)
        self.multi_agent = multi_agent
        self._make_at = make
        self._by_count: dict[int, list[Any]] = {}

    def several(self, count: int) -> list[Any]:
        """Runs take turns in the middle of episodes, so runs of other counts get other envs."""
        if count not in self._by_count:
            envs = [] if self._by_count else [self.one()]
            self._by_count[count] = envs
            while len(envs) < count:
                envs.append(self._make_at(len(envs)))
        return self._by_count[count]

    def close(self) -> None:
        made = [env for envs in self._by_count.values() for env in envs] or [self.one()]
        for env in made:
            if hasattr(env, "close"):
                env.close()
