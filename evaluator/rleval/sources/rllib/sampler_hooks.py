"""Make one of RLlib's samplers play a ledger's envs, and book its batches there."""

import contextlib
import contextvars
import itertools
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import tree
from greenlet import getcurrent, greenlet
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rleval.measure.heartbeat import OTHER, PHASE, POSTPROCESS, PREPROCESS
from rleval.measure.ledger import Ledger
from rleval.measure.loops import Play
from rleval.policy.finite import check_rllib_outputs
from rleval.sources.rllib.agent_mapping import AgentMapping
from rleval.sources.rllib.new_stack.episodes import env_spaces
from rleval.sources.rllib.phase_timer import PhaseTimer, Stage

#: Batches between two looks at the network's outputs. Every batch would slow the sampler down.
CHECK_EVERY = 16


class WorkDone(BaseException):
    """Stops a sampler at the exact step. Not an Exception, which RLlib would catch."""


def intercept(instance: Any, wrap: Callable[[Stage], Stage]) -> None:
    """Wrap the calls to one callable object, which stays an instance of its class."""
    cls = type(instance)
    instance.__class__ = type(cls.__name__, (cls,), {"__call__": wrap(cls.__call__)})


class SamplerHooks:
    """Ties one sampler to the ledger of its current repeat, since a sampler can outlive one."""

    ledger: Ledger

    def __init__(self, timer: PhaseTimer) -> None:
        self.timer = timer
        self._in_batch = False
        self._batches = itertools.count()

    def begin_repeat(self, ledger: Ledger, sample: Callable[[], None]) -> Play:
        """`sample` has the sampler play one fragment.

        A fragment can outlast many turns, and shorter ones would slow RLlib down. So the sampler
        runs in a greenlet, which waits in mid-fragment. A thread would change how it allocates.
        """
        self.ledger = ledger
        self._in_batch = False

        def sample_all(start_at: int | None) -> None:
            self.timer.begin(ledger)
            ledger.start(start_at)
            with contextlib.suppress(WorkDone):
                while True:
                    sample()

        sampling = greenlet(sample_all)
        sampling.gr_context = contextvars.copy_context()  # numpy keeps its settings there
        return lambda start_at: sampling.switch(start_at)

    def opening(self, call: Stage) -> Stage:
        """For the preprocessing that a batch starts with: the place to flush, wait and stop."""
        timed = self.timer.timed(call, PREPROCESS)

        def check_then_call(*args: Any, **kwargs: Any) -> Any:
            ledger = self.ledger
            if not self._in_batch:
                if ledger.clock() >= ledger.next_flush:
                    ledger.flush()
                if ledger.turn_is_over and ledger.open_slots > 0:
                    ledger.start(_wait_for_next_turn())
                # Only now, since others may have used the timer meanwhile.
                self.timer.begin(ledger)
                self._in_batch = True
            if ledger.open_slots <= 0:
                raise WorkDone
            return timed(*args, **kwargs)

        return check_then_call

    def closing(
        self,
        call: Stage,
        outputs_of: Callable[[Any, Any], Any],
        actions_of: Callable[[Any], list[Any]] = list,
    ) -> Stage:
        """For the postprocessing that a batch ends with.

        `outputs_of` finds the network's outputs in the call's keyword arguments or its result.
        `actions_of` finds each env's action in the result.
        """
        timed = self.timer.timed(call, POSTPROCESS)

        def call_then_book(*args: Any, **kwargs: Any) -> Any:
            result = timed(*args, **kwargs)
            self.ledger.book(*self.timer.spent)
            self.timer.begin(self.ledger)  # the next batch has no opening if no agent has to act
            self._in_batch = False
            if next(self._batches) % CHECK_EVERY == 0:
                check_rllib_outputs(tree.flatten(outputs_of(kwargs, result)))
            if self.ledger.step_together:
                self.ledger.step_together(actions_of(result))
            return result

        return call_then_book


def _wait_for_next_turn() -> Any:
    worker = getcurrent().parent
    assert worker, "a sampler plays only in the greenlet of `begin_repeat`"
    return worker.switch()


class _Slot:
    """Shows RLlib one of the ledger's timed envs. RLlib's own seeds are ignored."""

    def __init__(self, hooks: SamplerHooks, slot: int) -> None:
        super().__init__()
        self._hooks = hooks
        self._slot = slot

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        ledger = self._hooks.ledger
        result = ledger.envs[self._slot].reset()
        ledger.cells[PHASE] = OTHER
        return result

    def step(self, action: Any) -> Any:
        ledger = self._hooks.ledger
        result = ledger.envs[self._slot].step(action)
        ledger.cells[PHASE] = OTHER
        return result

    def __getattr__(self, name: str) -> Any:
        """Callbacks reach into the env for their metrics."""
        if name.startswith("_"):
            raise AttributeError(name)
        env = self._hooks.ledger.envs[self._slot].env
        return getattr(getattr(env, "unwrapped", env), name)


class _SingleAgentSlot(_Slot, gym.Env[Any, Any]):
    pass


class _MultiAgentSlot(_Slot, MultiAgentEnv):
    pass


def env_creator(hooks: SamplerHooks, mapping: AgentMapping) -> Callable[[Any], Any]:
    """Hands out the slots in order, as a sampler creates its envs."""
    made: list[Any] = []

    def create(context: Any) -> Any:
        slot_class = _MultiAgentSlot if mapping.multi_agent else _SingleAgentSlot
        env = slot_class(hooks, len(made))
        env.observation_space, env.action_space = env_spaces(mapping)
        if isinstance(env, _MultiAgentSlot):
            env.possible_agents = env.agents = list(mapping.spaces)
            env.observation_spaces = dict(env.observation_space)
            env.action_spaces = dict(env.action_space)
        made.append(env)
        return env

    return create
