"""Between plain spaces and Gymnasium's, and the check that an env fits a policy."""

from collections import OrderedDict
from typing import Any

import gymnasium as gym
import numpy as np

from rleval.checkpoint.spaces import Space
from rleval.messages.errors import BadInput

#: Synthetic integers stay this close to zero where the bounds allow, like the floats below.
WIDEST_INTEGER = 255


def to_gym(space: Space) -> Any:
    children = OrderedDict((key, to_gym(child)) for key, child in space.children.items())
    match space.kind:
        case "box":
            return gym.spaces.Box(space.low, space.high, space.shape, np.dtype(space.dtype).type)
        case "discrete":
            return gym.spaces.Discrete(space.choices, start=space.start)
        case "multidiscrete":
            return gym.spaces.MultiDiscrete(space.choices, start=space.start)
        case "multibinary":
            return gym.spaces.MultiBinary(space.shape[0] if len(space.shape) == 1 else space.shape)
        case "dict":
            return gym.spaces.Dict(children)
        case "tuple":
            return gym.spaces.Tuple(children.values())
    from ray.rllib.utils.spaces.repeated import Repeated

    return Repeated(children[0], space.choices)


def from_gym(space: Any) -> Space:
    """By the names of its classes, which are the same in Gymnasium and in the older gym."""
    kinds = {cls.__name__ for cls in type(space).__mro__ if cls.__module__.startswith("gym")}
    if "Box" in kinds:
        return Space("box", space.shape, np.dtype(space.dtype).name, space.low, space.high)
    if "Discrete" in kinds:
        return Space("discrete", choices=int(space.n), start=int(getattr(space, "start", 0)))
    if "MultiDiscrete" in kinds:
        starts = getattr(space, "start", 0)
        return Space("multidiscrete", space.shape, choices=space.nvec, start=starts)
    if "MultiBinary" in kinds:
        return Space("multibinary", space.shape, "int8")
    if "Dict" in kinds:
        return Space("dict", children={key: from_gym(c) for key, c in space.spaces.items()})
    if "Tuple" in kinds:
        return Space("tuple", children=dict(enumerate(map(from_gym, space.spaces))))
    if hasattr(space, "child_space"):
        return Space("repeated", choices=space.max_len, children={0: from_gym(space.child_space)})
    raise BadInput(
        f"The env's space {space!r} is not a supported Gymnasium space.",
        "Use gymnasium.spaces: Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple.",
    )


def check_fit(env_name: str, kind: str, trained: Space | None, offered: Space | None) -> None:
    # Observation bounds changed between Gymnasium versions; action bounds change the actions.
    if trained and offered and not trained.fits(offered, same_bounds=kind == "action"):
        raise misfit(env_name, kind, str(trained), offered)


def misfit(env_name: str, kind: str, trained: str, offered: Space) -> BadInput:
    return BadInput(
        f"The {kind} space of {env_name} does not fit the policy.",
        "Give the env that it was trained on with --env, with its wrappers (--import) and "
        "settings (--env-config).",
        [f"  policy: {trained}", f"  env:    {offered}"],
    )


class SyntheticEnv(gym.Env[Any, Any]):
    """Seeded random observations, for timing a network whose env is not at hand."""

    EPISODE_STEPS = 50

    def __init__(self, observations: Space, actions: Space) -> None:
        self.observation_space = to_gym(observations)
        self.action_space = to_gym(actions)
        self._steps = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.observation_space.seed(seed)
        self._steps = 0
        return self._draw(self.observation_space), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        return self._draw(self.observation_space), 0.0, False, self._steps >= self.EPISODE_STEPS, {}

    def _draw(self, space: Any) -> Any:
        if isinstance(space, gym.spaces.Dict):  # the old API stack would sort a plain dict
            return OrderedDict((key, self._draw(child)) for key, child in space.spaces.items())
        if isinstance(space, gym.spaces.Tuple):
            return tuple(map(self._draw, space.spaces))
        if isinstance(space, gym.spaces.Box) and np.dtype(space.dtype).kind == "f":
            # Bounds such as 3e38 stand for "unbounded"; sampling up to them overflows a network.
            low = np.maximum(space.low, np.minimum(space.high, 3) - 6)
            high = np.minimum(space.high, low + 6)
            return np.asarray(self.np_random.uniform(low, high), space.dtype)
        if isinstance(space, gym.spaces.Box) and np.dtype(space.dtype).itemsize > 2:
            low = np.maximum(
                space.low, np.minimum(space.high, WIDEST_INTEGER) - 2.0 * WIDEST_INTEGER
            )
            high = np.minimum(space.high, low + 2 * WIDEST_INTEGER)
            return np.asarray(np.round(self.np_random.uniform(low, high)), space.dtype)
        return space.sample()
