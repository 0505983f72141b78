"""CartPole on a machine that breaks when the pole falls."""

import gymnasium as gym

REPAIR = 3000


class Fragile(gym.Wrapper):
    def __init__(self, config=None):
        super().__init__(gym.make("CartPole-v1"))

    def step(self, action):
        observation, reward, has_fallen, *rest = self.env.step(action)
        return observation, reward - REPAIR * has_fallen, has_fallen, *rest


class Unseeded(gym.Wrapper):
    """It ignores the seed, so that no two runs play the same episodes."""

    def __init__(self, config=None):
        super().__init__(gym.make("CartPole-v1"))

    def reset(self, *, seed=None, options=None):
        return self.env.reset()
