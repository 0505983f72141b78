"""The baselines: RLlib and ONNX Runtime as a user would call them, with none of rleval's loops."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
import onnxruntime as ort
import ray
import torch
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack, wrap_deepmind

from benchmarks.common import EXAMPLES
from rleval.runner.cluster import start_local_ray

PONG = "ALE/Pong-v5"
clock = time.perf_counter_ns


def make_env(name: str) -> Any:
    gym.register_envs(ale_py)
    if name == "cartpole":
        return gym.make("CartPole-v1")
    if name == "pong-old-stack":
        return wrap_deepmind(gym.make(PONG))
    game = gym.make(PONG, frameskip=1, repeat_action_probability=0.0)
    return wrap_atari_for_new_api_stack(game, framestack=None)


@contextmanager
def restored(name: str) -> Iterator[Any]:
    """An example checkpoint, opened by RLlib itself on a private cluster."""
    torch.set_num_threads(1)
    gym.register_envs(ale_py)
    with tempfile.TemporaryDirectory() as scratch:
        start_local_ray(Path(scratch), cores=2)
        try:
            if name == "pong":
                tune.register_env(PONG, _wrapped_pong())
            elif name == "pong-old-stack":
                tune.register_env(PONG, lambda config: gym.make(PONG))
            yield Algorithm.from_checkpoint(str(EXAMPLES / name))
        finally:
            ray.shutdown()


def _wrapped_pong() -> Callable[[Any], Any]:
    # A closure travels to Ray's workers by value; they cannot import this module.
    def create(config: Any) -> Any:
        gym.register_envs(ale_py)
        return wrap_atari_for_new_api_stack(gym.make(PONG, **config), framestack=None)

    return create


def single_action_us(algorithm: Any, env: Any, steps: int) -> float:
    observation, times = env.reset(seed=0)[0], []
    for _ in range(steps):
        start = clock()
        action = algorithm.compute_single_action(observation, explore=False)
        times.append(clock() - start)
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            break
    return median(times) / 1e3


def connector_action_us(algorithm: Any, env: Any, steps: int) -> float:
    runner, times = algorithm.env_runner, []
    episode = SingleAgentEpisode(
        observation_space=env.observation_space, action_space=env.action_space
    )
    episode.add_env_reset(*env.reset(seed=0))
    given = {"rl_module": runner.module, "episodes": [episode], "explore": False, "shared_data": {}}
    while len(times) < steps and not episode.is_done:
        start = clock()
        batch = runner._env_to_module(batch={}, **given)
        batch = runner._module_to_env(batch=runner.module.forward_inference(batch), **given)
        times.append(clock() - start)
        action = batch["actions"][0]
        observation, reward, terminated, truncated, info = env.step(action)
        episode.add_env_step(
            observation, action, reward, info, terminated=terminated, truncated=truncated
        )
    return median(times) / 1e3


def evaluation(algorithm: Any, workers: int, envs: int, steps: int) -> Callable[[], float]:
    """Returns what calls `Algorithm.evaluate()` once, and gives its microseconds per step."""
    config = algorithm.config.copy(copy_frozen=False).evaluation(
        evaluation_interval=1,
        evaluation_num_env_runners=workers,
        evaluation_duration=steps,
        evaluation_duration_unit="timesteps",
        evaluation_config={"explore": False, "num_envs_per_env_runner": envs},
    )
    evaluating = config.debugging(seed=None).build_algo()
    evaluating.learner_group.set_weights(algorithm.learner_group.get_weights())

    def evaluate() -> float:
        start = clock()
        played = evaluating.evaluate()["env_runners"]["num_env_steps_sampled"]
        return float((clock() - start) / 1e3 / played)

    evaluate()
    return evaluate


def onnx_session(model: Path) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def onnx_call_in_pong_us(session: Any, env: Any, steps: int) -> float:
    """Only `session.run` is timed; stacking the frames and the argmax are free."""
    name, times = session.get_inputs()[0].name, []
    frame = env.reset(seed=0)[0]
    frames = [np.zeros_like(frame)] * 4
    for _ in range(steps):
        frames = [*frames[1:], frame]
        feed = {name: np.concatenate(frames, -1)[None]}
        start = clock()
        logits = session.run(None, feed)[0]
        times.append(clock() - start)
        frame = env.step(int(logits.argmax()))[0]
    return median(times) / 1e3
