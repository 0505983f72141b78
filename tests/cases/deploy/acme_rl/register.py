import gymnasium as gym
import numpy as np
from ray.tune.registry import register_env


def wrapped(cfg):
    env = gym.make("Pendulum-v1", g=cfg.get("g", 10.0))
    env = gym.wrappers.RescaleAction(env, np.float32(0), np.float32(1))
    env = gym.wrappers.NormalizeObservation(env)
    env = gym.wrappers.FrameStackObservation(env, 4)
    return gym.wrappers.FlattenObservation(env)


register_env("wrapped_pendulum", wrapped)
