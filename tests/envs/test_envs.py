import numpy as np
import pytest
from helpers import CORPUS, EXAMPLES, assert_same_actions, expected, open_worker, play

from rleval.checkpoint.spaces import Space
from rleval.envs import names
from rleval.envs.factory import EnvFactory


@pytest.mark.parametrize(
    ("typed", "trained_on", "meant"),
    [
        ("Pong", None, "ALE/Pong-v5"),
        ("pong", "env", "ALE/Pong-v5"),
        ("pong", "PongNoFrameskip-v4", "PongNoFrameskip-v4"),
        ("Pong-v0", "ALE/Pong-v5", "Pong-v0"),
        ("PongNoFrameskip-v4", None, "PongNoFrameskip-v4"),
        ("ale_py:ALE/Pong-v5", None, "ALE/Pong-v5"),
        ("Pong-v5", None, "ALE/Pong-v5"),
        ("cartpole", None, "CartPole-v1"),
        ("cartpole", "CartPole-v0", "CartPole-v0"),
        ("space_invaders", None, "ALE/SpaceInvaders-v5"),
        ("LunarLander-v2", None, "LunarLander-v3"),
    ],
)
def test_names_as_people_type_them(typed, trained_on, meant):
    found = names.resolve(typed, trained_on)
    assert found.id == meant
    assert bool(found.replaces) == (typed == "LunarLander-v2")


@pytest.mark.slow
@pytest.mark.parametrize("case", ["new_ppo_pong", "old_ppo_pong", "ray1_tf_ppo_pong"])
def test_the_short_name_alone_reproduces_pong(case):
    worker = open_worker(CORPUS / case, env="Pong", seed=123)
    assert_same_actions(
        play(worker, steps=200).episodes[0].actions, expected(case)["rollout"]["actions"]
    )


@pytest.mark.parametrize(
    ("options", "frameskip", "wrapper", "sticky"),
    [
        ({}, 1, 4, 0.0),
        ({"env": "Pong", "env_config": '{"repeat_action_probability": 0.1}'}, 1, 4, 0.1),
        ({"env": "Pong-v4"}, [2, 5], 1, 0.0),
        ({"env": "PongNoFrameskip-v0"}, 1, 4, 0.25),
    ],
)
def test_an_exact_id_keeps_its_own_settings(options, frameskip, wrapper, sticky):
    settings = open_worker(EXAMPLES / "pong", backend="rllib", **options).run.env_settings
    found = [
        settings[key] for key in ("frameskip", "wrapper_frameskip", "repeat_action_probability")
    ]
    assert found == [frameskip, wrapper, sticky]


@pytest.mark.parametrize(("size", "dtype", "low"), [(84, "uint8", 0), (64, "float32", -1)])
def test_a_breakout_episode_is_a_whole_game_with_fire_after_each_life(size, dtype, low):
    seen = Space("box", (size, size, 4), dtype, np.array(low), np.array(255))
    env = EnvFactory(names.resolve("Breakout").id, {"frameskip": 1}, seen=seen).make(0)
    env.reset(seed=0)
    lives = []
    for _ in range(1500):  # without FIRE, a player who never presses it waits for ever
        *_, terminated, _, info = env.step(0)
        lives.append(info["lives"])
        if terminated:
            break
    assert terminated and sorted(set(lives)) == [0, 1, 2, 3, 4, 5]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("cartpole", 475), ("pong", 1)])
def test_the_example_checkpoints_play_well(name, least):
    assert play(open_worker(EXAMPLES / name), episodes=1).episodes[0].total_reward >= least


def test_the_old_stack_example_varies_its_actions():
    assert (
        len(set(play(open_worker(EXAMPLES / "pong-old-stack"), steps=200).episodes[0].actions)) > 2
    )
