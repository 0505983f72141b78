"""A Dict-observation, Tuple-action env and a hand-written RLModule for it."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.torch.torch_distribution import (
    TorchCategorical,
    TorchDiagGaussian,
    TorchMultiDistribution,
)
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule


class ChaseEnv(gym.Env):
    """Follow a moving target: pick an axis (or rest) and a thrust."""

    def __init__(self, config: Any = None) -> None:
        box = spaces.Box(-5.0, 5.0, (2,), np.float32)
        self.observation_space = spaces.Dict(
            {"phase": spaces.Discrete(3), "pos": box, "target": box}
        )
        self.action_space = spaces.Tuple(
            (spaces.Discrete(3), spaces.Box(-2.0, 2.0, (1,), np.float32))
        )

    def _obs(self) -> dict[str, Any]:
        angle = self.angle + 0.2 * self.t
        target = 2 * np.array([np.cos(angle), np.sin(angle)], np.float32)
        return {"phase": self.t % 3, "pos": self.pos.copy(), "target": target}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.t, self.angle = 0, self.np_random.uniform(0, 6.28)
        self.pos = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self._obs(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        axis, thrust = action
        if axis < 2:
            self.pos[axis] = np.clip(self.pos[axis] + 0.3 * thrust[0], -5, 5)
        self.t += 1
        obs = self._obs()
        return obs, -float(np.linalg.norm(obs["pos"] - obs["target"])), False, self.t >= 50, {}


class ChaseModule(TorchRLModule, ValueFunctionAPI):
    def setup(self) -> None:
        width = self.model_config["width"]
        self.body = torch.nn.Sequential(torch.nn.Linear(7, width), torch.nn.Tanh())
        self.pi, self.vf = torch.nn.Linear(width, 5), torch.nn.Linear(width, 1)
        self.action_dist_cls = TorchMultiDistribution.get_partial_dist_cls(
            space=self.action_space,
            child_distribution_cls_struct=(TorchCategorical, TorchDiagGaussian),
            input_lens=[3, 2],
        )

    def _embed(self, batch: dict[str, Any]) -> torch.Tensor:
        obs = batch[Columns.OBS]
        phase = torch.nn.functional.one_hot(obs["phase"].long(), 3).float()
        return self.body(torch.cat([phase, obs["pos"], obs["target"]], -1))

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        return {Columns.ACTION_DIST_INPUTS: self.pi(self._embed(batch))}

    def compute_values(self, batch: dict[str, Any], embeddings: Any = None) -> torch.Tensor:
        return self.vf(self._embed(batch)).squeeze(-1)
