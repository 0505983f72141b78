"""Three agents sharing a LayerNorm MLP; env and model are registered by name."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from ray import tune
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

OBS = spaces.Box(-np.inf, np.inf, (15,), np.float32)
ACT = spaces.Tuple((spaces.Discrete(3), spaces.Box(0.0, 1.0, (1,), np.float32)))


class SignalEnv(MultiAgentEnv):
    """Each agent picks a direction and a size from a noisy signal."""

    def __init__(self, config: Any = None) -> None:
        super().__init__()
        self.agents = self.possible_agents = [f"agent_{i}" for i in range(3)]
        self.observation_spaces = dict.fromkeys(self.agents, OBS)
        self.action_spaces = dict.fromkeys(self.agents, ACT)
        self.rng = np.random.default_rng(0)

    def _deal(self) -> dict[str, np.ndarray]:
        self.obs = {a: self.rng.normal(size=15).astype(np.float32) for a in self.agents}
        return dict(self.obs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        if seed is not None:
            self.rng = np.random.default_rng(seed)
        self.t = 0
        return self._deal(), {}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        rewards = {a: float((d - 1) * size[0] * self.obs[a][0]) for a, (d, size) in actions.items()}
        self.t += 1
        return self._deal(), rewards, {"__all__": self.t >= 30}, {"__all__": False}, {}


class LayerNormMLP(TorchModelV2, torch.nn.Module):
    def __init__(
        self, obs_space: Any, action_space: Any, num_outputs: int, model_config: dict, name: str
    ) -> None:
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn = torch.nn
        nn.Module.__init__(self)
        self.body = nn.Sequential(
            nn.Linear(15, 32),
            nn.LayerNorm(32),
            nn.ReLU(),
            nn.Linear(32, 32),
            nn.LayerNorm(32),
            nn.ReLU(),
        )
        self.pi, self.vf = nn.Linear(32, num_outputs), nn.Linear(32, 1)

    def forward(self, input_dict: Any, state: list, seq_lens: Any) -> tuple[torch.Tensor, list]:
        self.features = self.body(input_dict["obs"].float())
        return self.pi(self.features), state

    def value_function(self) -> torch.Tensor:
        return self.vf(self.features).squeeze(-1)


tune.register_env("signal_env", SignalEnv)
ModelCatalog.register_custom_model("layernorm_mlp", LayerNormMLP)
