"""Two policies behind one shared encoder, held by a custom MultiRLModule."""

import torch
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.torch import TorchRLModule


class Encoder(TorchRLModule):
    def setup(self):
        self.net = torch.nn.Sequential(
            torch.nn.Linear(6, 256), torch.nn.Tanh(), torch.nn.Linear(256, 6)
        )

    def _forward(self, batch, **kwargs):
        return {"obs": self.net(batch["obs"])}


class Head(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        self.pi, self.vf = torch.nn.Linear(6, 4), torch.nn.Linear(6, 1)

    def _forward(self, batch, **kwargs):
        return {"action_dist_inputs": self.pi(batch["obs"])}

    def compute_values(self, batch, embeddings=None):
        return self.vf(batch["obs"]).squeeze(-1)


class Team(MultiRLModule):
    def _forward(self, batch, **kwargs):
        return {k: self[k]._forward({**b, **self["encoder"]._forward(b)}) for k, b in batch.items()}

    _forward_inference = _forward_exploration = _forward_train = _forward
