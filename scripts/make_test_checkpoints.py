"""Write small untrained checkpoints with reference rollouts, in the format of tests/corpus.

Usage: python scripts/make_test_checkpoints.py OUT_DIR [NAME...]

The cases named ray27_* need Ray 2.7 with TensorFlow 2.15; the others need Ray 2.61. Each rollout
comes from that Ray's own code. Run it where Ray cannot reach outside addresses.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

import gymnasium as gym
import numpy as np
import ray
import tree
from ray.tune.registry import get_trainable_cls
from scrub import scrub

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/support"))
import toy_envs

MLP = {"fcnet_hiddens": [16, 16]}
CNN = {"conv_filters": [[4, [4, 4], 2], [4, [3, 3], 2], [8, [3, 3], 1]]}
SAC = {"policy_model_config": MLP, "q_model_config": MLP}
VECTOR, THRUST, PIXELS = "ToyVector-v0", "ToyThrust-v0", "ToyPixels-v0"
SPACES = ("observation_space", "action_space")
# name: (algorithm, framework or API stack, env, config)
CASES = {
    "ray27_tf2_ppo": ("PPO", "tf2", VECTOR, {"model": MLP}),
    "ray27_tf2_free_std": ("PPO", "tf2", THRUST, {"model": {**MLP, "free_log_std": True}}),
    "ray27_tf_free_std": ("PPO", "tf", THRUST, {"model": {**MLP, "free_log_std": True}}),
    "ray27_tf2_a2c": ("A2C", "tf2", VECTOR, {"model": MLP}),
    "ray27_tf2_vision": ("PPO", "tf2", PIXELS, {"model": CNN}),
    "ray27_tf2_vision_shared": ("IMPALA", "tf2", PIXELS, {"model": CNN}),
    "ray27_tf_vision_head": ("PPO", "tf", PIXELS, {"model": {**CNN, "post_fcnet_hiddens": [8]}}),
    "ray27_tf_dqn": ("DQN", "tf", VECTOR, {"model": MLP, "hiddens": [16]}),
    "ray27_tf2_dqn": ("DQN", "tf2", VECTOR, {"model": MLP, "hiddens": [16]}),
    "ray27_tf_dqn_vision": ("DQN", "tf", PIXELS, {"model": {**CNN, **MLP}, "hiddens": [16]}),
    "ray27_tf_sac": ("SAC", "tf", THRUST, SAC),
    "ray27_tf2_sac": ("SAC", "tf2", THRUST, SAC),
    "ray27_pg": ("PG", "torch", VECTOR, {"model": MLP}),
    "ray27_ppo_rlmodule": ("PPO", "torch", VECTOR, {"model": MLP}),
    "old_appo_nested": ("APPO", "old", "ToyNested-v0", {"model": MLP}),
    "old_impala_clip": (
        "IMPALA",
        "old",
        THRUST,
        {"normalize_actions": False, "clip_actions": True},
    ),
    "old_bc": ("BC", "old", VECTOR, {}),
    "old_marwil": ("MARWIL", "old", THRUST, {}),
    "new_appo_nested": ("APPO", "new", "ToyNested-v0", {}),
    "new_impala": ("IMPALA", "new", THRUST, {}),
    "new_bc": ("BC", "new", VECTOR, {}),
    "new_marwil": ("MARWIL", "new", THRUST, {}),
}


def flatten(env=None, spaces=None, device=None):
    from ray.rllib.connectors.env_to_module import FlattenObservations

    return FlattenObservations()


def build(name, scratch):
    algorithm, flavour, env, settings = CASES[name]
    config = get_trainable_cls(algorithm).get_default_config().environment(env).debugging(seed=1)
    if name.startswith("ray27"):
        config.framework(flavour, eager_tracing=False).rollouts(num_rollout_workers=0)
        if "rlmodule" not in name:
            config.rl_module(_enable_rl_module_api=False).training(_enable_learner_api=False)
    else:
        new = flavour == "new"
        config.api_stack(enable_rl_module_and_learner=new, enable_env_runner_and_connector_v2=new)
        config.env_runners(num_env_runners=0).learners(num_learners=0)
        if new:
            config.rl_module(model_config=MLP)
        else:
            config.model.update(MLP)
        if new and "nested" in name:
            config.env_runners(env_to_module_connector=flatten)
        if algorithm in ("BC", "MARWIL"):
            config.environment(**{k: getattr(gym.make(env), k) for k in SPACES})
            config.offline_data(input_="sampler", dataset_num_iters_per_learner=1)
            config.evaluation(evaluation_interval=1 if new else None)
    return config.update_from_dict({"num_gpus": 0, **settings}).build()


def shaken(weights):
    """Fresh networks answer almost alike, which would hide a wrongly loaded layer."""
    rng = np.random.default_rng(0)
    return tree.map_structure(
        lambda w: rng.normal(0, 0.4, w.shape).astype(w.dtype) if w.size > 1 else w, weights
    )


def rollout(algorithm, name):
    env = gym.make(CASES[name][2])
    observation, _ = env.reset(seed=123)
    if CASES[name][1] == "new":
        runner = algorithm.env_runner or algorithm.eval_env_runner
        weights = shaken(runner.module.get_state())
        algorithm.learner_group.set_weights({"default_policy": weights})
        runner.module.set_state(weights)
        runner._seed, runner._needs_initial_reset = 123, True
        runner.sample(num_episodes=1, explore=False)
        return runner.env.unwrapped.envs[0].unwrapped.given
    policy = algorithm.get_policy()
    policy.set_weights(shaken(policy.get_weights()))
    clip = {"unsquash_action": False} if algorithm.config.clip_actions else {}
    for _ in range(toy_envs.LENGTH):
        action = algorithm.compute_single_action(observation, explore=False, **clip)
        observation = env.step(action)[0]
    return env.unwrapped.given


def write(name, out, scratch):
    algorithm = build(name, scratch)
    actions = tree.map_structure(lambda a: np.asarray(a).tolist(), rollout(algorithm, name))
    folder = out / name
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "checkpoint").mkdir(parents=True)
    algorithm.save_checkpoint(str(folder / "checkpoint"))
    scrub(folder, Path(ray.__file__).parent.parent)
    expected = {"env": CASES[name][2], "versions": {"ray": ray.__version__}}
    expected["rollout"] = {"reset_seed": 123, "actions": actions}
    (folder / "expected.json").write_text(json.dumps(expected))
    print(name, "has", len(set(map(str, actions))), "distinct actions")
    algorithm.stop()


if __name__ == "__main__":
    flatten.__code__ = flatten.__code__.replace(co_filename="make_test_checkpoints.py")
    __file__ = "make_test_checkpoints.py"
    with tempfile.TemporaryDirectory() as scratch:
        with mock.patch("ray._private.node.Node.start_api_server"):
            ray.init(address="local", num_cpus=2, _node_ip_address="127.0.0.1", _temp_dir=scratch)
        for name in sys.argv[2:]:
            write(name, Path(sys.argv[1]).resolve(), scratch)
        ray.shutdown()
