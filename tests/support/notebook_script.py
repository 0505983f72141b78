"""What someone would type in a notebook, beside a live Algorithm. It prints a line per check."""

import os
import sys
from pathlib import Path

from rleval.system.offline import stay_offline

stay_offline()

import gymnasium as gym
import numpy as np
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

import rleval
from rleval.runner.cluster import start_local_ray

LENGTH = 7


class Corridor(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 99, (1,)), gym.spaces.Discrete(2)

    def __init__(self, config=None):
        self.length = (config or {}).get("length", LENGTH)

    def reset(self, *, seed=None, options=None):
        self.at = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.at += 1
        return np.full(1, self.at, np.float32), 1.0, self.at == self.length, False, {}


def show(result):
    frame = result.to_dataframe()
    print("result", type(frame).__name__, *frame.label, *frame.mean_return, flush=True)


start_local_ray(Path(sys.argv[1]), cores=1)
algo = PPOConfig().environment(Corridor).env_runners(num_env_runners=0).build_algo()
quick = {"episodes": 2, "repeats": 1, "backend": "rllib"}
show(rleval.latency(algo, **quick))

saved = algo.save(os.path.join(sys.argv[1], "saved"))
tune.register_env("long", lambda config: Corridor({"length": 9}))
quick["accept"] = "module-only"
held = [algo.get_module(), saved, saved.checkpoint]
show(rleval.throughput(held, env="long", workers=1, envs_per_worker=1, label="a,b,c", **quick))
