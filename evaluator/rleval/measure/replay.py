"""Envs that keep what another env returned, and that give it again whatever the action."""

import copy
from typing import Any

import numpy as np

from rleval.measure.agent import Step
from rleval.measure.timed_env import cut_off, is_over

#: Episodes, each a list of steps from its reset on.
Tape = list[list[Step]]
TAPE_STEPS = 200


def _copied(value: Any) -> Any:
    """Envs reuse their arrays, and connectors rewrite them."""
    return value.copy() if isinstance(value, np.ndarray) else copy.deepcopy(value)


class TapingEnv:
    """Keeps the first steps of an env in `tape`."""

    def __init__(self, env: Any, tape: Tape) -> None:
        self._env = env
        self._tape = tape
        self._left = TAPE_STEPS

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env, name)

    def reset(self, seed: int) -> Any:
        result = self._env.reset(seed=seed)
        if self._left > 0:
            self._tape.append([(_copied(result[0]), 0.0, False, False, copy.copy(result[1]))])
        return result

    def step(self, action: Any) -> Any:
        result = self._env.step(action)
        if self._left > 0:
            self._left -= 1
            self._tape[-1].append((_copied(result[0]), *map(copy.copy, result[1:])))
        return result


class ReplayEnv:
    """Plays a tape. The seed picks the episode, and one that the tape cut short is truncated."""

    def __init__(self, tape: Tape) -> None:
        self._tape = [episode for episode in tape if len(episode) > 1]
        self.steps = sum(len(episode) - 1 for episode in self._tape)

    def reset(self, *, seed: int = 0, options: Any = None) -> tuple[Any, Any]:
        self._episode = self._tape[seed % len(self._tape)]
        self._at = 0
        return _copied(self._episode[0][0]), copy.copy(self._episode[0][4])

    def step(self, action: Any) -> Step:
        self._at += 1
        observation, reward, terminated, truncated, info = self._episode[self._at]
        step = _copied(observation), reward, terminated, truncated, copy.copy(info)
        if self._at < len(self._episode) - 1 or is_over(terminated, truncated):
            return step
        before = self._episode[self._at - 1][0]
        movers = action if isinstance(truncated, dict) else ()
        return cut_off(step, {agent: _copied(before[agent]) for agent in movers if agent in before})


def random_tape(synthetic_env: Any, seed: int) -> Tape:
    """Drawn beforehand, since drawing between the calls would cool the caches as an env does."""
    tape = Tape()
    taping = TapingEnv(synthetic_env, tape)
    has_ended = True
    for _ in range(TAPE_STEPS):
        if has_ended:
            taping.reset(seed + len(tape))
        _, _, terminated, truncated, _ = taping.step(None)
        has_ended = terminated or truncated
    return tape
