"""Write the example checkpoints with RLlib itself.

Usage: .venv/bin/python scripts/make_checkpoints.py NAME [--minutes M]
"""

import argparse
import shutil
import tempfile
import types
from functools import partial
from pathlib import Path

from rleval.system.offline import stay_offline

stay_offline()

import ale_py
import gymnasium as gym
import numpy as np
import ray
import torch
from pong_teacher import imitate
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module.frame_stacking import FrameStackingEnvToModule
from ray.rllib.connectors.learner.frame_stacking import FrameStackingLearner
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack, wrap_deepmind
from scrub import scrub

from rleval.runner.cluster import start_local_ray

ROOT = Path(__file__).resolve().parent.parent
PONG = "ALE/Pong-v5"
PONG_SETTINGS = {"frameskip": 1, "full_action_space": False, "repeat_action_probability": 0.0}


def without_paths(function):
    """A pickled function carries its file's path, so give it a neutral one."""
    code = function.__code__.replace(co_filename="make_checkpoints.py")
    used = {name: globals()[name] for name in code.co_names if name in globals()}
    return types.FunctionType(code, {"__name__": "__main__", **used})


def save(algorithm, name):
    folder = ROOT / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    algorithm.save_checkpoint(str(folder))
    scrub(folder, Path(ray.__file__).parent.parent)


def save_weights(config, weights, name):
    """Save through an algorithm that has never trained, so there is no optimizer state."""
    algorithm = config.build_algo()
    algorithm.learner_group.set_weights({"default_policy": weights})
    algorithm.env_runner.module.set_state(weights)
    save(algorithm, name)


def cartpole(minutes, name="checkpoints/cartpole", width=256, goal=495):
    config = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
        .training(lr=3e-4, num_epochs=6, vf_loss_coeff=0.01)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[width, width]))
        .debugging(seed=0)
    )
    algorithm = config.build_algo()
    score = 0.0
    while score < goal:
        algorithm.train()
        episodes = algorithm.env_runner.sample(num_episodes=24, explore=False)
        score = np.mean([episode.get_return() for episode in episodes])
        print(f"iteration {algorithm.iteration}: greedy return {score:.0f}")
    save_weights(config, algorithm.learner_group.get_weights()["default_policy"], name)


def pong(minutes):
    def make_env(settings=PONG_SETTINGS):
        return wrap_atari_for_new_api_stack(gym.make(PONG, **settings), framestack=None)

    tune.register_env(PONG, make_env)
    config = (
        PPOConfig()
        .environment(PONG, env_config=PONG_SETTINGS)
        .env_runners(
            num_env_runners=0,
            env_to_module_connector=without_paths(
                lambda env, spaces, device: FrameStackingEnvToModule(num_frames=4)
            ),
        )
        .training(learner_connector=without_paths(lambda *_: FrameStackingLearner(num_frames=4)))
        .rl_module(
            model_config=DefaultModelConfig(
                conv_filters=[[16, 4, 2], [32, 4, 2], [64, 4, 2], [128, 4, 2]],
                conv_activation="relu",
                head_fcnet_hiddens=[256],
                vf_share_layers=True,
            )
        )
    )
    module = config.build_algo().learner_group._learner.module["default_policy"]
    first = next(layer for layer in module.modules() if isinstance(layer, torch.nn.Conv2d))
    background = float(np.median(make_env().reset(seed=0)[0]))
    with torch.no_grad():
        # The ball is a faint speck on a flat field: start with filters that ignore the field.
        first.weight.sub_(first.weight.mean((1, 2, 3), keepdim=True)).mul_(12)
        first.bias.copy_(-background * first.weight.sum((1, 2, 3)))

    def logits(views):
        return module.pi(module.encoder({"obs": views})["encoder_out"]["actor"])

    imitate(make_env, module, logits, minutes)
    save_weights(config, module.get_state(), "checkpoints/pong")


def pong_old_stack(minutes):
    config = (
        PPOConfig()
        .api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
        .environment(PONG)
        .env_runners(num_env_runners=0)
        .debugging(seed=0)
    )
    algorithm = config.build_algo()
    model = algorithm.get_policy().model
    env = wrap_deepmind(gym.make(PONG))
    env.action_space.seed(0)
    views = [env.reset(seed=0)[0], *(env.step(env.action_space.sample())[0] for _ in range(500))]
    head = model._logits._model[-1]
    with torch.no_grad():
        # Untrained logits barely move: centre and scale them, so that greedy actions vary.
        logits, _ = model({"obs": torch.from_numpy(np.array(views))})
        head.bias.sub_(logits.mean(0)).div_(logits.std())
        head.weight.div_(logits.std())
    save(algorithm, "checkpoints/pong-old-stack")


if __name__ == "__main__":
    makers = {"cartpole": cartpole, "pong": pong, "pong-old-stack": pong_old_stack}
    makers["smaller"] = partial(cartpole, name="examples/ci/smaller", width=64, goal=500)
    makers["undertrained"] = partial(cartpole, name="examples/ci/undertrained", width=64, goal=50)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=makers)
    parser.add_argument("--minutes", type=float, default=30, help="time spent teaching Pong")
    arguments = parser.parse_args()
    gym.register_envs(ale_py)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch:
        start_local_ray(Path(scratch), cores=1)
        makers[arguments.name](arguments.minutes)
        ray.shutdown()
