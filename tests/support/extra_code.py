"""User code for cases that the corpus lacks."""

import numpy as np
import torch
from gymnasium import spaces
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.env.multi_agent_env import MultiAgentEnv


class TakeTurns(MultiAgentEnv):
    """CartPole's spaces. One agent acts at a time, and the third leaves early."""

    def __init__(self, config=None):
        super().__init__()
        self.agents = self.possible_agents = ["a", "b", "c"]
        self.observation_spaces = dict.fromkeys(self.agents, spaces.Box(-9, 9, (4,), np.float32))
        self.action_spaces = dict.fromkeys(self.agents, spaces.Discrete(2))

    def _see(self, agents):
        return {agent: self.rng.normal(0, 0.3, 4).astype(np.float32) for agent in agents}

    def reset(self, *, seed=None, options=None):
        self.rng, self.t = np.random.default_rng(seed), 0
        return self._see("a"), {}

    def step(self, actions):
        self.t += 1
        turn = "abc"[self.t % 3] if self.t < 12 else "ab"[self.t % 2]
        leaving = "c" * (self.t == 12)
        ended = dict.fromkeys(leaving, True) | {"__all__": self.t >= 30}
        rewards = {agent: float(action) for agent, action in actions.items()}
        return self._see(turn + leaving), rewards, ended, {"__all__": False}, {}


class FlipActions(ConnectorV2):
    def __call__(self, *, batch, **kwargs):
        self.foreach_batch_item_change_in_place(batch, "actions", lambda action, *_: 1 - action)
        return batch


class Alternating(DefaultPPOTorchRLModule):
    """It counts its calls in Python, which an export can neither follow nor notice."""

    calls = 0

    def _forward(self, batch, **kwargs):
        self.calls += 1
        logits = super()._forward(batch)["action_dist_inputs"]
        return {"action_dist_inputs": -logits if self.calls % 2 else logits}


class Choosing(DefaultPPOTorchRLModule):
    def _forward(self, batch, **kwargs):
        return {"actions": torch.argmax(super()._forward(batch)["action_dist_inputs"], -1)}
