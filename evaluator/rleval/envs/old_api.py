"""Play an env that was written for gym before 0.26, as RLlib did up to Ray 2.2.

There, `reset()` takes no seed and returns the observation alone, and `step()` returns one `done`
in place of `terminated` and `truncated`. Half-ported envs have only some of these traits.
"""

import dis
import inspect
import random
from itertools import pairwise
from typing import Any

import gymnasium as gym
import numpy as np

from rleval.envs.wrappers import AnyEnvWrapper


def is_old(env: Any) -> bool:
    """Told from its code: a trial step would change the env, and wrapping all envs costs time."""
    parameters = _reset_parameters(env)
    return not _takes_seed(env) or "return_info" in parameters or _returns_four_values(env.step)


def _reset_parameters(env: Any) -> dict[str, inspect.Parameter]:
    try:
        return dict(inspect.signature(env.reset).parameters)
    except ValueError:  # a compiled env has no signature
        return {"seed": inspect.Parameter("seed", inspect.Parameter.KEYWORD_ONLY)}


def _takes_seed(env: Any) -> bool:
    return any(p.name == "seed" or p.kind is p.VAR_KEYWORD for p in _reset_parameters(env).values())


def _returns_four_values(step: Any) -> bool:
    code = getattr(inspect.unwrap(step), "__code__", None)
    return any(
        (built.opname, built.arg, then.opname) == ("BUILD_TUPLE", 4, "RETURN_VALUE")
        for built, then in pairwise(dis.get_instructions(code) if code else ())
    )


class OldGymApi(AnyEnvWrapper):
    """Gives such an env Gymnasium's API, for one agent or several."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._takes_seed = _takes_seed(env)
        self._gives_info = "return_info" not in _reset_parameters(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None and not self._takes_seed:
            self._seed(seed)
        result = self.env.reset(seed=seed) if self._takes_seed else self.env.reset()
        return result if self._gives_info and self._has_info(result) else (result, {})

    def _seed(self, seed: int) -> None:
        """Such envs draw from their own `seed()`, or from a global generator."""
        random.seed(seed)
        np.random.seed(seed % 2**32)
        if callable(own_seed := getattr(self.env, "seed", None)):
            own_seed(seed)
        elif isinstance(self.env, gym.Env):
            gym.Env.reset(self.env, seed=seed)

    def _has_info(self, result: Any) -> bool:
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        space: Any = getattr(self.env, "observation_space", None)
        if is_pair and type(space).__name__ == "Tuple":  # the observation can be such a pair
            return not space.contains(result)
        return is_pair

    def step(self, action: Any) -> Any:
        result: Any = self.env.step(action)
        if len(result) == 5:
            return result
        observation, reward, done, info = result
        if isinstance(done, dict):
            return observation, reward, done, dict.fromkeys(done, False), info or {}
        cut = bool(done and info and info.get("TimeLimit.truncated"))
        return observation, reward, bool(done) and not cut, cut, info or {}


def adapt(env: Any) -> Any:
    """Adapts each old layer, also under the wrappers that `gym.make` adds."""
    if isinstance(env, gym.Wrapper):
        env.env = adapt(env.env)
    return OldGymApi(env) if is_old(env) else env
