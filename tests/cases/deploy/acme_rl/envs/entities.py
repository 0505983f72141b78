import gymnasium as gym
import numpy as np


class EntityEnv(gym.Env):
    """Up to 8 targets; column 0 says whether the row is present. More arrive as the episode goes on."""

    def __init__(self, config=None):
        config = config or {}
        self.horizon, self.rush = config.get("horizon", 60), config.get("rush", 20)
        self.observation_space = gym.spaces.Box(-5, 5, (8, 4), np.float32)
        self.action_space = gym.spaces.Discrete(4)

    def _obs(self):
        n = self.np_random.integers(1, 5) if self.t < self.rush else self.np_random.integers(3, 9)
        o = np.zeros((8, 4), np.float32)
        o[:n] = self.np_random.uniform(-1, 1, (n, 4))
        o[:n, 0] = 1
        self.best = int(o[:, 1].sum() > 0) + 2 * int(o[:, 2].sum() > 0)
        return o

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._obs(), {}

    def step(self, a):
        r = float(a == self.best)
        self.t += 1
        return self._obs(), r, False, self.t >= self.horizon, {}
