"""Wrap an Atari game as the policy saw it in training, but make an episode a whole game."""

import math
from typing import Any

import gymnasium as gym

from rleval.checkpoint.spaces import Space
from rleval.envs.wrappers import layers_of, wrappers_of
from rleval.system import ray_internals
from rleval.system.private_names import ALE

NOOP = 0
FIRE = 1
MOVE = 2
FRAMES_PER_STEP = 4


class WholeGame(gym.Wrapper[Any, Any, Any, Any]):
    """Stands in for EpisodicLifeEnv: after a lost life, press what its reset would, and play on."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._ale = env.unwrapped.ale
        fires = "FIRE" in env.unwrapped.get_action_meanings()
        self._presses = (NOOP, FIRE, MOVE) if fires else (NOOP,)
        self._lives = 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        result = self.env.reset(**kwargs)
        self._lives = self._ale.lives()
        return result

    def step(self, action: Any) -> Any:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if 0 < self._ale.lives() < self._lives:
            for press in self._presses:
                if not (terminated or truncated):
                    observation, extra, terminated, truncated, info = self.env.step(press)
                    reward = float(reward) + float(extra)
        self._lives = self._ale.lives()
        return observation, reward, terminated, truncated, info


def is_game(env: Any) -> bool:
    return hasattr(getattr(env, "unwrapped", None), "ale")


def wrap(env: Any, seen: Space, may_skip: bool) -> Any:
    """Add the RLlib wrappers that produce the observations `seen`, if any do."""
    from ray.rllib.env.wrappers import atari_wrappers

    if len(seen.shape) != 3 or seen.shape[0] != seen.shape[1]:
        return env
    size, _, channels = seen.shape
    skip = may_skip and ALE.get(env.unwrapped, "_frameskip") == 1
    if seen.dtype == "uint8":
        return atari_wrappers.wrap_deepmind(env, size, framestack=channels > 1, noframeskip=skip)
    if seen.low.min() >= 0:
        return env
    colour = channels % 3 == 0
    frames = channels // 3 if colour else channels
    return atari_wrappers.wrap_atari_for_new_api_stack(
        env, size, FRAMES_PER_STEP if skip else 1, frames if frames > 1 else None, not colour
    )


def play_whole_games(env: Any) -> Any:
    if type(env).__name__ == "EpisodicLifeEnv":
        return WholeGame(env.env)
    if isinstance(env, gym.Wrapper):
        env.env = play_whole_games(env.env)
    return env


def settings(env: Any) -> dict[str, Any]:
    game = env.unwrapped
    return {
        "frameskip": ALE.get(game, "_frameskip"),
        "wrapper_frameskip": math.prod(map(ray_internals.frames_skipped, layers_of(env))),
        "repeat_action_probability": round(game.ale.getFloat("repeat_action_probability"), 6),
        "wrappers": [wrapper.name for wrapper in wrappers_of(env)],
    }
