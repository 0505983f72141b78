"""--fast-env changes how long an Atari step takes, and nothing else."""

import ale_py  # noqa: F401  (it registers the games)
import gymnasium as gym
import numpy as np
import pytest
from ray.rllib.env.wrappers.atari_wrappers import (
    GrayScaleAndResize,
    wrap_atari_for_new_api_stack,
    wrap_deepmind,
)

from rleval.envs import atari
from rleval.envs.fast_atari import can_speed_up, is_sped_up, speed_up
from rleval.envs.gray_screen import GrayScreen

WRAPPERS = {
    "new": lambda game: wrap_atari_for_new_api_stack(game, 64, 4, None),
    "old": lambda game: wrap_deepmind(game, 84, noframeskip=True),
    "colour": lambda game: wrap_atari_for_new_api_stack(game, 42, 3, 2, grayscale=False),
}


def make(name, wrappers, **config):
    game = gym.make(f"ALE/{name}-v5", **{"frameskip": 1, **config})
    return atari.play_whole_games(WRAPPERS[wrappers](game))


def replay_side_by_side(stock, fast, seeds):
    """Play one whole episode per seed in both. Returns each step's reward."""
    assert is_sped_up(fast) and not is_sped_up(stock)
    rng, rewards = np.random.default_rng(0), []
    for seed in seeds:
        theirs, mine = stock.reset(seed=seed), fast.reset(seed=seed)
        while True:
            assert mine[0].dtype == theirs[0].dtype and mine[0].shape == theirs[0].shape
            assert mine[0].tobytes() == theirs[0].tobytes(), f"step {len(rewards)}"
            assert mine[1:] == theirs[1:]
            if any(theirs[2:4]):
                break
            action = rng.integers(stock.action_space.n)
            theirs, mine = stock.step(action), fast.step(action)
            rewards.append(theirs[1])
    return rewards


@pytest.mark.slow
@pytest.mark.parametrize("wrappers", ["new", "old"])
@pytest.mark.parametrize(("name", "seeds"), [("Pong", [1]), ("Breakout", [4, None, None, None])])
def test_whole_games_are_identical(name, seeds, wrappers):
    rewards = replay_side_by_side(make(name, wrappers), speed_up(make(name, wrappers)), seeds)
    assert len(rewards) > 300 and any(rewards)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wrappers", "frames"), [("new", 161), ("new", 163), ("old", 162), ("colour", 161)]
)
def test_an_episode_cut_in_mid_step_is_identical(wrappers, frames):
    stock, fast = (make("Seaquest", wrappers, max_episode_steps=frames) for _ in range(2))
    assert 0 < len(replay_side_by_side(stock, speed_up(fast), [3, None, None])) < 180


def test_a_wrapper_that_may_need_every_frame_is_left_alone():
    game = gym.make("ALE/Pong-v5", frameskip=1)
    env = WRAPPERS["new"](gym.wrappers.TransformObservation(game, np.flipud, None))
    assert not can_speed_up(env)
    assert not is_sped_up(speed_up(env))


def test_other_envs_have_nothing_to_skip():
    skips_by_itself = wrap_deepmind(gym.make("ALE/Pong-v5"))
    for env in (skips_by_itself, gym.make("CartPole-v1"), object()):
        assert not can_speed_up(env)
        assert speed_up(env) is env


def test_the_recorded_settings_stay():
    env = make("Pong", "new")
    stock = atari.settings(env)
    assert can_speed_up(env) and stock["wrapper_frameskip"] == 4
    assert atari.settings(speed_up(env)) == stock


class RandomScreens:
    """An emulator whose screen changes in random rectangles, with a random palette."""

    def __init__(self, rng):
        self.rng, self.palette = rng, rng.integers(0, 256, (256, 3), np.uint8)
        self.palette[7] = 255
        self.screen = rng.integers(0, 256, (210, 160), np.uint8)

    def change(self):
        for _ in range(self.rng.integers(4)):
            (top, left), size = self.rng.integers((210, 160)), self.rng.choice([1, 6, 30, 160])
            area = self.screen[top : top + size, left : left + size]
            area[...] = self.rng.integers(0, 256, area.shape)

    def getScreenDims(self):
        return self.screen.shape

    def getScreen(self):
        return self.screen.copy()

    def getScreenRGB(self):
        return self.palette[self.screen]


@pytest.mark.parametrize("size", [16, 32, 42, 64, 80, 84, 96, 128, 160, 256])
def test_resizing_only_what_changed_equals_resizing_it_all(size):
    ale = RandomScreens(np.random.default_rng(size))
    screen = GrayScreen(ale, size, size)
    stock = GrayScaleAndResize(gym.make("CartPole-v1"), size)
    for _ in range(60):
        ale.change()
        np.testing.assert_array_equal(screen.read(), stock.observation(ale.getScreenRGB()))
