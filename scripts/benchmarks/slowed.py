"""Code for the benchmark's workers: a module that computes a little more, and envs that wait."""

import itertools
import os
import time
from typing import Any

from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.wrappers import TimeLimit
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule

EXTRA_WORK = int(os.environ.get("EXTRA_WORK", 0))
ENV_SECONDS = 0.005
_made = itertools.count()


class SlowedModule(DefaultPPOTorchRLModule):
    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        sum(number * number for number in range(EXTRA_WORK))
        return super()._forward(batch, **kwargs)


class WaitingCartPole(CartPoleEnv):
    def step(self, action: Any) -> Any:
        end = time.perf_counter() + ENV_SECONDS
        while time.perf_counter() < end:
            pass
        return super().step(action)


def free_then_waiting(config: Any) -> Any:
    """The first policy in a worker gets the plain env, and the second the one that waits."""
    return TimeLimit(WaitingCartPole() if next(_made) else CartPoleEnv(), 500)
