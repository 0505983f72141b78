"""Small envs whose start is fixed, so that a return identifies the actions taken."""

import time

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils.spaces.simplex import Simplex


def flat(a):
    return np.concatenate(
        [np.ravel(np.asarray(x, float)) for x in (a if isinstance(a, (tuple, list)) else [a])]
    )


class Walk(gym.Env):
    def __init__(self, config=None):
        c = self.c = dict(config or {})
        self.observation_space = (
            Box(0, 1, (42, 42, 3), np.float32) if c.get("image") else Box(-1, 1, (6,), np.float32)
        )
        self.action_space = {
            "d": Discrete(4),
            "box": Box(-2, 2, (3,), np.float32),
            "car": Box(np.float32([-1, 0, 0]), np.float32([1, 1, 1])),
            "simplex": Simplex((3,)),
            "auto": Tuple((Discrete(3), Box(-2, 2, (1,), np.float32))),
        }[c.get("act", "d")]

    def obs(self):
        if self.c.get("image"):
            return self.rng.random((42, 42, 3), np.float32)
        if self.c.get("global_rng"):
            return np.random.uniform(-1, 1, 6).astype(np.float32)
        return self.rng.uniform(-1, 1, 6).astype(np.float32)

    def reset(self, *, seed=None, options=None):
        self.t, self.rng = 0, np.random.default_rng(5)
        return self.obs(), {}

    def step(self, a):
        self.t += 1
        if self.c.get("sleep"):
            time.sleep(self.c["sleep"])
        f = flat(a)
        return (
            self.obs(),
            float(f @ np.arange(1, len(f) + 1)) * self.t / 10,
            self.t >= 30,
            False,
            {"success": self.t >= 30},
        )


class Duo(MultiAgentEnv):
    def __init__(self, config=None):
        super().__init__()
        self.agents = self.possible_agents = ["a", "b"]
        self._agent_ids = set(self.agents)
        self.e = {k: Walk() for k in self.agents}
        self.observation_spaces = {k: e.observation_space for k, e in self.e.items()}
        self.action_spaces = {k: e.action_space for k, e in self.e.items()}

    def reset(self, *, seed=None, options=None):
        return {k: e.reset()[0] for k, e in self.e.items()}, {}

    def step(self, acts):
        r = {k: self.e[k].step(a) for k, a in acts.items()}
        done = all(v[2] for v in r.values())
        return (
            {k: v[0] for k, v in r.items()},
            {k: v[1] for k, v in r.items()},
            {"__all__": done},
            {"__all__": False},
            {},
        )


def mapping(agent_id, *args, **kwargs):
    return "main" if agent_id == "a" else "rival"
