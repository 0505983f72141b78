"""The env that is played is the one that RLlib would play, or a finding says how it differs."""

import functools
import importlib.util
import json
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from helpers import CORPUS, EXAMPLES
from opening_helpers import CASES, OPENING, act, in_env, with_config
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rleval import BadInput
from rleval.envs import names
from rleval.envs.factory import EnvFactory
from rleval.envs.fast_atari import is_sped_up

ACTING, OLD_API = CASES / "acting", OPENING / "old-gym-api"
LAB, CARTPOLE = [ACTING / "lab_envs.py"], CORPUS / "old_ppo_cartpole"


@pytest.fixture(autouse=True)
def envs_register_anew(monkeypatch):
    for module in ("lab_envs", "acme_rl.register"):
        monkeypatch.delitem(sys.modules, module, raising=False)


def recorded(case):
    return json.loads((ACTING / case / "actions.json").read_text())


def test_the_evaluation_config_applies_and_the_flag_still_wins():
    rebuilt, notes = in_env(ACTING / "new_eval_config", imports=LAB)
    assert act(rebuilt) == recorded("new_eval_config")
    assert "'level': 7" in notes["evaluation-config"]
    rebuilt, _ = in_env(ACTING / "new_eval_config", imports=LAB, env_config={"length": 5})
    assert rebuilt.inputs.env.settings == {"level": 7, "length": 5}


def test_an_evaluation_config_can_name_another_env_and_exploration_stays_trainings(tmp_path):
    overrides = {"env": "CartPole-v0", "exploration_config": {"type": "Random"}, "lr": 1}
    rebuilt, notes = in_env(with_config(tmp_path, evaluation_config=overrides))
    assert rebuilt.inputs.env.name == "CartPole-v0"
    assert "--explore uses training's" in notes["evaluation-config"]


def test_an_evaluation_config_that_copies_the_config_is_no_finding():
    assert "evaluation-config" not in in_env(CORPUS / "ray113_ppo_filter")[1]


def test_the_users_class_gets_the_checkpoints_env_config():
    rebuilt, notes = in_env(ACTING / "new_level", "lab_envs:Lab", LAB)
    assert act(rebuilt) == recorded("new_level")
    assert "'level': 7" in notes["env-config"]


def test_an_env_config_that_is_not_passed_on_is_named(tmp_path):
    folder = with_config(tmp_path, env_config={"sutton_barto_reward": True})
    rebuilt, notes = in_env(folder, "CartPole-v0")
    assert rebuilt.inputs.env.settings == {} and "sutton_barto_reward" in notes["env-config"]


def test_a_checkpoint_opens_no_window(tmp_path):
    rebuilt, notes = in_env(with_config(tmp_path, env_config={"render_mode": "human"}))
    assert rebuilt.inputs.one().render_mode is None and "render_mode" in notes["env-config"]


def test_the_horizon_ends_episodes(tmp_path):
    rebuilt, notes = in_env(with_config(tmp_path, horizon=7))
    assert len(act(rebuilt)) == len(act(rebuilt)) == 7 and "7 steps" in notes["horizon"]


def test_the_horizon_also_lifts_the_envs_own_limit():
    env = EnvFactory("Pendulum-v1", {}, horizon=230).make(0)
    env.reset(seed=0)
    assert [env.step(np.zeros(1))[3] for _ in range(230)].index(True) == 229


def test_settings_that_are_not_played_are_named(tmp_path):
    folder = with_config(tmp_path, horizon=7, soft_horizon=True, env_task_fn=len)
    rebuilt, notes = in_env(folder)
    assert len(act(rebuilt)) > 7
    assert all(word in notes["env-setting-ignored"] for word in ("soft_horizon", "env_task_fn"))


class Pole(gym.Wrapper):
    def __init__(self, config):
        super().__init__(gym.make("CartPole-v1", max_episode_steps=config["steps"]))


@pytest.mark.parametrize(
    ("env", "config"),
    [
        (Pole, {"steps": 6}),
        (lambda config: Pole({"steps": config.worker_index + 6}), {}),
        (lambda: Pole({"steps": 6}), {}),
        (functools.partial(gym.make, "CartPole-v1"), {"max_episode_steps": 6}),
    ],
)
def test_the_callers_own_class_or_factory_needs_no_trust(env, config):
    assert len(act(in_env(CARTPOLE, env, env_config=config)[0])) == 6


def test_an_env_config_for_a_factory_that_takes_none_is_an_error():
    with pytest.raises(BadInput, match="takes no env config"):
        in_env(CARTPOLE, lambda: None, env_config={"steps": 6})


@pytest.mark.parametrize("name", ["OldPole", "NoSeed", "FourValues"])
def test_the_old_gym_api_is_adapted(name):
    rebuilt, notes = in_env(OLD_API, f"old_api_env:{name}", [OLD_API / "old_api_env.py"])
    assert len(act(rebuilt)) == 20 and "old-gym-api" in notes


class OldPair(MultiAgentEnv):
    def __init__(self, config):
        super().__init__()
        self.observation_space = gym.spaces.Box(-9, 9, (4,))
        self.action_space = gym.spaces.Discrete(2)

    def reset(self):
        return {agent: np.random.normal(size=4).astype("f4") for agent in "ab"}

    def step(self, actions):
        return self.reset(), dict.fromkeys("ab", 1.0), {"__all__": False}, {}


def test_an_old_multi_agent_env_is_seeded_and_meets_the_horizon(tmp_path):
    rebuilt, _ = in_env(with_config(tmp_path, horizon=30), OldPair)
    first = act(rebuilt, seed=1)
    assert len(first) == 30 and first == act(rebuilt, seed=1) != act(rebuilt, seed=2)


def test_an_env_that_cannot_be_had_offers_to_do_without(tmp_path):
    for settings in ({"env": "Plant-v0"}, {"env": "Hopper-v4"}, {"env_config": {"colour": 1}}):
        with pytest.raises(BadInput, match="--no-env"):
            in_env(with_config(tmp_path / str(len(str(settings))), **settings))


def test_a_gymnasium_env_gets_no_adapter():
    rebuilt, notes = in_env(CARTPOLE)
    assert not notes and [wrapper.name for wrapper in rebuilt.inputs.env.wrappers] == ["TimeLimit"]


def test_wrappers_are_listed_with_their_state():
    deploy = CASES / "deploy"
    rebuilt, _ = in_env(deploy / "wrappers-missing", imports=[deploy / "acme_rl/register.py"])
    assert {wrapper.name: wrapper.state for wrapper in rebuilt.inputs.env.wrappers} == {
        "TimeLimit": None,
        "RescaleAction": None,
        "NormalizeObservation": "running statistics of the observations",
        "FrameStackObservation": "the last frames",
        "FlattenObservation": None,
    }
    assert "wrappers" not in rebuilt.inputs.env.settings


def test_fast_env_is_recorded_or_said_to_change_nothing():
    rebuilt, notes = in_env(EXAMPLES / "pong", fast_env=True)
    assert rebuilt.inputs.env.settings["fast_env"] is True and "fast-env-unused" not in notes
    assert is_sped_up(rebuilt.inputs.several(2)()[1])
    rebuilt, notes = in_env(CARTPOLE, fast_env=True)
    assert rebuilt.inputs.env.settings == {} and "fast-env-unused" in notes


@pytest.mark.parametrize(("library", "package"), [("ale_py", "ale-py"), ("cv2", "opencv-python")])
def test_a_missing_atari_library_is_named_with_its_install_command(library, package, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda n: None if n == library else find(n))
    with pytest.raises(BadInput, match=f"needs {library}.*\n.*pip install {package}"):
        EnvFactory(names.resolve("ALE/Pong-v5").id, {}).make(0)


@pytest.mark.slow
def test_other_envs_load_no_atari_library():
    script = (
        "import sys; from rleval.envs import factory, names;"
        "factory.EnvFactory(names.resolve('cartpole').id, {}).make(0);"
        "assert names.env_need('my_plant'); print(sorted({'ale_py', 'cv2'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
