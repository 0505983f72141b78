"""Envs for the failing cases. Each gives random observations for 30 steps."""

import copy

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Noise(gym.Env):
    seen = spaces.Box(-1, 1, (4,), np.float32)

    def __init__(self, config=None):
        self.observation_space, self.action_space = copy.deepcopy(self.seen), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.t = 0
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        self.t += 1
        return self.observation_space.sample(), 1.0, self.t >= 30, False, {}


class EmptyPart(Noise):
    seen = spaces.Dict({"extra": spaces.Box(0, 1, (0,), np.float32), "state": Noise.seen})


class CameraAndGauges(Noise):
    seen = spaces.Dict({"camera": spaces.Box(0, 1, (8, 8, 1), np.float32), "gauges": Noise.seen})


class UnitBox(spaces.Box):
    """A space of the user's own that is a Box in every respect."""


class OwnSpace(Noise):
    seen = UnitBox(-1, 1, (4,), np.float32)
