"""Imported in a worker, it makes RLlib's own PPO network take 50 ms longer."""

import time
from typing import Any

from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule

SECONDS = 0.05
_forward = DefaultPPOTorchRLModule._forward


def _late_forward(self: Any, batch: dict[str, Any], **kwargs: Any) -> Any:
    time.sleep(SECONDS)
    return _forward(self, batch, **kwargs)


setattr(DefaultPPOTorchRLModule, "_forward", _late_forward)  # noqa: B010  (mypy refuses the other)
