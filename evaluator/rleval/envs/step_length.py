"""How long a step lasts in the world that an env simulates."""

from numbers import Real
from typing import Any

from rleval.envs import atari
from rleval.envs.wrappers import STOCK_PACKAGES, layers_of

ATARI_FRAMES_PER_S = 60


def stated_rate_hz(env: Any) -> float | None:
    """Gymnasium has no rule for it. MuJoCo and most classic envs have `dt`, and CartPole `tau`."""
    if atari.is_game(env):
        settings = atari.settings(env)
        if not isinstance(settings["frameskip"], int):  # it is drawn anew for each step
            return None
        return float(ATARI_FRAMES_PER_S / settings["frameskip"] / settings["wrapper_frameskip"])
    simulator = getattr(env, "unwrapped", env)
    for layer in [*reversed(layers_of(env)), simulator]:
        if "dt" in dir(layer):  # an older Gymnasium's wrappers would pass getattr on
            return _per_second(getattr(layer, "dt", None))
        if layer is not simulator and _may_skip_steps(type(layer)):
            return None
    is_cartpole = any(cls.__name__ == "CartPoleEnv" for cls in type(simulator).__mro__)
    return _per_second(simulator.tau) if is_cartpole else None


def _may_skip_steps(wrapper: type) -> bool:
    return "Skip" in wrapper.__name__ or not wrapper.__module__.startswith(STOCK_PACKAGES)


def _per_second(seconds: Any) -> float | None:
    return 1 / float(seconds) if isinstance(seconds, Real) and 1e-6 < float(seconds) < 1e3 else None
