"""Envs with seeded random observations, on which any wrong weight changes the actions."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LENGTH = 40
VECTOR = spaces.Box(-3.0, 3.0, (5,), np.float32)
THRUST = spaces.Box(-1.5, 2.0, (2,), np.float32)
NESTED = spaces.Dict(
    {
        "b": spaces.Tuple((spaces.Discrete(3), VECTOR)),
        "a": spaces.MultiDiscrete([2, 3]),
        "c": spaces.Box(0.0, 1.0, (2,), np.float64),
    }
)
CONTROLS = spaces.Dict({"move": spaces.MultiDiscrete([3, 2]), "aim": THRUST})


def draw(space, rng):
    if isinstance(space, spaces.Dict):
        return {key: draw(space[key], rng) for key in sorted(space.keys())}
    if isinstance(space, spaces.Tuple):
        return tuple(draw(child, rng) for child in space)
    if isinstance(space, spaces.Box):
        values = rng.uniform(space.low, space.high)
        if space.dtype == np.uint8:  # a few bright pixels, so that frames differ widely
            values = values * (rng.random(space.shape) < 0.03)
        return values.astype(space.dtype)
    return rng.integers(space.n if isinstance(space, spaces.Discrete) else space.nvec)


class ToyEnv(gym.Env):
    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.given = []
        return draw(self.observation_space, self.np_random), {}

    def step(self, action):
        self.given.append(action)
        observation = draw(self.observation_space, self.np_random)
        return observation, 1.0, False, len(self.given) >= LENGTH, {}


def register(name, observations, actions):
    gym.register(name, lambda: ToyEnv(observations, actions), disable_env_checker=True)


register("ToyVector-v0", VECTOR, spaces.Discrete(4))
register("ToyThrust-v0", VECTOR, THRUST)
register("ToyPixels-v0", spaces.Box(0, 255, (12, 12, 3), np.uint8), spaces.Discrete(4))
register("ToyNested-v0", NESTED, CONTROLS)
