"""Time RLlib's samplers from the inside, into the same ledger as the lean loop."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from evaluator.measure.heartbeat import OTHER, PHASE
from evaluator.measure.ledger import Ledger
from evaluator.measure.samples import Work
from evaluator.sources.rllib.agent_mapping import AgentMapping
from evaluator.sources.rllib.episodes import env_spaces


class WorkDone(BaseException):
    """Stops a sampler at the exact step. Not an Exception, which RLlib would catch."""


def waiting(call: Callable[..., Any], wait: Callable[[], None] | None) -> Callable[..., Any]:
    """RLlib never waits for the GPU, so its work would be booked to whatever comes next."""
    if wait is None:
        return call

    def call_and_wait(*args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        wait()
        return result

    return call_and_wait


def intercept(instance: Any, wrap: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    """Wrap the calls to one callable object, which stays an instance of its class."""
    cls = type(instance)
    instance.__class__ = type(cls.__name__, (cls,), {"__call__": wrap(cls.__call__)})


class Stopwatch:
    """Collects the pieces of one batch's action time. RLlib's objects outlive any one ledger."""

    def __init__(self) -> None:
        self.follow(Ledger(Work()))

    def follow(self, ledger: Ledger) -> None:
        self.ledger = ledger
        #: Nanoseconds so far for preprocess, forward and postprocess.
        self.pending = [0, 0, 0]

    def timed(self, call: Callable[..., Any], phase: int) -> Callable[..., Any]:
        """Books the call to `phase`, less what hooks inside it have booked."""

        def timed_call(*args: Any, **kwargs: Any) -> Any:
            ledger, pending = self.ledger, self.pending
            outer, ledger.cells[PHASE] = ledger.cells[PHASE], phase
            booked, start = sum(pending), ledger.clock()
            result = call(*args, **kwargs)
            pending[phase] += ledger.clock() - start - (sum(pending) - booked)
            ledger.cells[PHASE] = outer
            return result

        return timed_call

    def opening(self, call: Callable[..., Any]) -> Callable[..., Any]:
        """For the first call of a batch: the place to flush, and to stop."""

        def check_then_call(*args: Any, **kwargs: Any) -> Any:
            ledger = self.ledger
            if not any(self.pending) and ledger.clock() >= ledger.next_flush:
                ledger.flush()
            if ledger.open_slots <= 0:
                raise WorkDone
            return call(*args, **kwargs)

        return check_then_call

    def closing(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def call_then_book(*args: Any, **kwargs: Any) -> Any:
            result = call(*args, **kwargs)
            self.ledger.book(*self.pending)
            self.pending[:] = 0, 0, 0
            return result

        return call_then_book


class _Slot:
    """Shows RLlib one of the ledger's timed envs. RLlib's own seeds are ignored."""

    def __init__(self, watch: Stopwatch, slot: int) -> None:
        super().__init__()
        self._watch, self._slot = watch, slot

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        ledger = self._watch.ledger
        result = ledger.envs[self._slot].reset()
        ledger.cells[PHASE] = OTHER
        return result

    def step(self, action: Any) -> Any:
        ledger = self._watch.ledger
        result = ledger.envs[self._slot].step(action)
        ledger.cells[PHASE] = OTHER
        return result

    def __getattr__(self, name: str) -> Any:
        """Callbacks reach into the env for their metrics."""
        if name.startswith("_"):
            raise AttributeError(name)
        env = self._watch.ledger.envs[self._slot].env
        return getattr(getattr(env, "unwrapped", env), name)


class _SingleAgentSlot(_Slot, gym.Env[Any, Any]):
    pass


class _MultiAgentSlot(_Slot, MultiAgentEnv):
    pass


def env_creator(watch: Stopwatch, mapping: AgentMapping) -> Callable[[Any], Any]:
    """Hands out the slots in order, as a sampler creates its envs."""
    made: list[Any] = []

    def create(context: Any) -> Any:
        env = (_MultiAgentSlot if mapping.multi_agent else _SingleAgentSlot)(watch, len(made))
        env.observation_space, env.action_space = env_spaces(mapping)
        if isinstance(env, _MultiAgentSlot):
            env.possible_agents = env.agents = list(mapping.spaces)
            env.observation_spaces = dict(env.observation_space)
            env.action_spaces = dict(env.action_space)
        made.append(env)
        return env

    return create
