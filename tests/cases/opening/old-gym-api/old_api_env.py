"""Envs with the API of gym before 0.26: reset() takes no seed and returns the observation, step() returns four values."""

import gymnasium as gym
import numpy as np


class OldPole:
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def __init__(self, config=None):
        self.t = 0

    def reset(self):
        self.t = 0
        return np.zeros(4, np.float32)

    def step(self, action):
        self.t += 1
        return np.full(4, 0.01 * self.t, np.float32), 1.0, self.t >= 20, {}


class NoSeed(OldPole, gym.Env):
    def reset(self):
        return OldPole.reset(self), {}


class FourValues(OldPole, gym.Env):
    def reset(self, *, seed=None, options=None):
        return OldPole.reset(self), {}
