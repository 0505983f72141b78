"""Atari steps without the work whose results RLlib's wrappers throw away.

RLlib's `MaxAndSkipEnv` plays four frames per step and keeps the maximum of the last two. All four
are fetched from the emulator in colour, and on the new API stack also turned gray, resized and
normalised. Here the first two are only played, and `gray_screen` converts the others. Observations,
rewards and episode ends stay the same, bit for bit.
"""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from rleval.envs.gray_screen import GrayScreen
from rleval.envs.wrappers import layers_of
from rleval.system import ray_internals
from rleval.system.private_names import ALE

RLLIB = "ray.rllib.env.wrappers.atari_wrappers"
SKIP = f"{RLLIB}.MaxAndSkipEnv"
RESIZE = f"{RLLIB}.GrayScaleAndResize"
NORMALIZE = f"{RLLIB}.NormalizedImageEnv"
CHECKER = "gymnasium.wrappers.common.PassiveEnvChecker"
#: The wrappers whose `step` hands an observation on without depending on it. Any other wrapper
#: below the frame skip might need every frame, so its env is left alone.
PASS_FRAMES_ON = {
    CHECKER,
    "gymnasium.wrappers.common.OrderEnforcing",
    "gymnasium.wrappers.common.TimeLimit",
    f"{RLLIB}.MonitorEnv",
    f"{RLLIB}.NoopResetEnv",
}
#: The pixel value that NormalizedImageEnv turns into 0.0.
NORMALIZED_ZERO = 128


def speed_up(env: Any) -> Any:
    """An env equivalent to the newly made `env`, or `env` unchanged if not `can_speed_up(env)`."""
    if not isinstance(env, gym.Wrapper):
        return env
    if _is_replaceable(env):
        return MaxAndSkipEnv(env)
    env.env = speed_up(env.env)
    return env


def can_speed_up(env: Any) -> bool:
    return any(_is_replaceable(layer) for layer in layers_of(env))


def is_sped_up(env: Any) -> bool:
    return any(isinstance(layer, MaxAndSkipEnv) for layer in layers_of(env))


class MaxAndSkipEnv(gym.Wrapper[Any, Any, Any, Any]):
    """Stands in for RLlib's wrapper, and looks only at the two frames that it keeps.

    It has that wrapper's name and `_skip`, so that the env's recorded settings stay the same.
    """

    def __init__(self, stock: Any) -> None:
        super().__init__(stock.env)
        self._skip = ray_internals.frames_skipped(stock)
        self._game = stock.unwrapped
        ALE.get(self._game, "_obs_type")  # `step` sets it, and has no time for this check
        self._normalize, resize, self._unconverted = _split_conversions(stock.env)
        self._read_frame = _frame_reader(self._game.ale, resize)
        # An episode that ends in mid-step shows older frames, which at first are the stock zeros.
        blank = NORMALIZED_ZERO if self._normalize else 0
        self._kept = [np.full(stock.observation_space.shape, blank, np.uint8)] * 2
        for layer in layers_of(self._unconverted):
            if _class_path(layer) == CHECKER:
                layer.checked_step = True  # it would complain of the RAM that `step` asks for

    def step(self, action: Any) -> Any:
        total_reward = 0.0
        first_kept = self._skip - 2
        # The game must return some observation, and its 128 bytes of RAM are the cheapest.
        self._game._obs_type = "ram"
        try:
            for frame in range(self._skip):
                _, reward, terminated, truncated, info = self._unconverted.step(action)
                if frame >= first_kept:
                    self._kept[frame - first_kept] = self._read_frame()
                total_reward += reward
                if terminated or truncated:
                    break
        finally:
            self._game._obs_type = "rgb"
        observation = np.maximum(*self._kept)
        if self._normalize:  # it keeps the order of values, so it may come after the maximum
            observation = self._normalize.observation(observation)
        return observation, total_reward, terminated, truncated, info


def _frame_reader(ale: Any, resize: Any) -> Callable[[], np.ndarray]:
    """Gives the screen as it would come out of the wrapper `resize`, which may be None."""
    if resize is None:
        return ale.getScreenRGB
    if not resize.grayscale:
        return lambda: resize.observation(ale.getScreenRGB())
    return GrayScreen(ale, resize.height, resize.width).read


def _is_replaceable(layer: Any) -> bool:
    if _class_path(layer) != SKIP:
        return False
    unconverted = _split_conversions(layer.env)[-1]
    game = unconverted.unwrapped
    return (
        all(_class_path(wrapper) in PASS_FRAMES_ON for wrapper in layers_of(unconverted))
        and _class_path(game) == "ale_py.env.AtariEnv"
        and len(game.observation_space.shape or ()) == 3  # the colour screen, without sound
    )


def _split_conversions(env: Any) -> tuple[Any, Any, Any]:
    """The outermost wrappers that normalise and resize, each or None, and the env below them."""
    normalize = resize = None
    if _class_path(env) == NORMALIZE:
        normalize = env
        env = env.env
    if _class_path(env) == RESIZE:
        resize = env
        env = env.env
    return normalize, resize, env


def _class_path(layer: Any) -> str:
    return f"{type(layer).__module__}.{type(layer).__name__}"
