"""A small env of your own: steer a point to a target."""

import gymnasium as gym
import numpy as np
from ray import tune

MOVES = 0.1 * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)
CLOSE_ENOUGH, MOST_STEPS = 0.1, 50


class Reach(gym.Env):
    """The observation is the way to the target. Each step earns the distance that it gained."""

    def __init__(self, config=None):
        self.observation_space = gym.spaces.Box(-10, 10, (2,), np.float32)
        self.action_space = gym.spaces.Discrete(len(MOVES))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.way = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        self.steps = 0
        return self.way, {}

    def step(self, action):
        before = np.linalg.norm(self.way)
        self.way = self.way - MOVES[action]
        self.steps += 1
        after = np.linalg.norm(self.way)
        has_arrived = bool(after < CLOSE_ENOUGH)
        info = {"is_success": has_arrived}
        return self.way, float(before - after), has_arrived, self.steps >= MOST_STEPS, info


tune.register_env("Reach", Reach)
