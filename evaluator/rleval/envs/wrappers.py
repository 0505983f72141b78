"""The wrappers around an env. They are part of what a policy sees, but not of its checkpoint."""

from collections import deque
from typing import Any

import gymnasium as gym

from rleval.envs.description import EnvWrapper

#: `gym.make` adds these, and they change nothing.
CHECKERS = ("OrderEnforcing", "PassiveEnvChecker")
STOCK_PACKAGES = (
    *("gymnasium.", "ale_py.", "ray.rllib.env.wrappers.atari_wrappers"),
    *("rleval.envs.atari", "rleval.envs.fast_atari", "rleval.envs.horizon"),
)
#: What Gymnasium's and RLlib's wrappers carry from one step to the next.
KNOWN_STATE = {
    "NormalizeObservation": "running statistics of the observations",
    "NormalizeReward": "running statistics of the returns",
    "FrameStack": "the last frames",
    "FrameStackObservation": "the last frames",
    "DelayObservation": "the last observations",
    "TimeAwareObservation": "the episode's step count",
    "StickyAction": "the last action",
}


class AnyEnvWrapper(gym.Wrapper[Any, Any, Any, Any]):
    """A wrapper that also takes an env of no Gymnasium class, as RLlib does."""

    def __init__(self, env: Any) -> None:
        super().__init__(gym.Env())  # it would refuse any other class
        self.env = env

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


def layers_of(env: Any) -> list[Any]:
    """The wrapper objects, from the simulator outward."""
    layers: list[Any] = []
    while isinstance(env, gym.Wrapper):
        layers.insert(0, env)
        env = env.env
    return layers


def is_all_stock(env: Any) -> bool:
    """Whether it is made only of classes whose envs are known to leave each other alone."""
    classes = map(type, [*layers_of(env), getattr(env, "unwrapped", env)])
    return all(cls.__module__.startswith(STOCK_PACKAGES) for cls in classes)


def wrappers_of(env: Any) -> list[EnvWrapper]:
    """From the simulator outward."""
    named = ((type(layer).__name__, layer) for layer in layers_of(env))
    return [EnvWrapper(name, _state(layer)) for name, layer in named if name not in CHECKERS]


def _state(layer: Any) -> str | None:
    for cls in type(layer).__mro__:
        if cls.__name__ in KNOWN_STATE:
            return KNOWN_STATE[cls.__name__]
    if type(layer).__module__.startswith(("gymnasium.", "ray.", "rleval.")):
        return None
    # A user's own wrapper shows its state by what it keeps it in.
    for value in vars(layer).values():
        if isinstance(value, deque):
            return "a history of steps"
        if type(value).__name__ in ("RunningMeanStd", "RunningStat", "MeanStdFilter"):
            return "running statistics"
    return None
