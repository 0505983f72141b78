"""The `horizon` setting of Ray 2.2 and earlier, which took the place of an env's time limit."""

from typing import Any

import gymnasium as gym

from rleval.envs.wrappers import AnyEnvWrapper


class Horizon(AnyEnvWrapper):
    """Truncates each episode after a number of steps, for one agent or several."""

    def __init__(self, env: Any, steps: int) -> None:
        super().__init__(env)
        self._limit = steps
        self._steps = 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self._steps = 0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        self._steps += 1
        if self._steps < self._limit:
            return result
        observation, reward, terminated, truncated, info = result
        truncated = {**truncated, "__all__": True} if isinstance(truncated, dict) else True
        return observation, reward, terminated, truncated, info


def with_horizon(env: Any, steps: int) -> Any:
    """RLlib also raised a shorter limit of the env's own, if that was its outermost wrapper."""
    return Horizon(env.env if isinstance(env, gym.wrappers.TimeLimit) else env, steps)
