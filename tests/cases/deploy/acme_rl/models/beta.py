import torch
from ray.rllib.core import Columns
from ray.rllib.core.distribution.torch.torch_distribution import (
    TorchDeterministic,
    TorchDistribution,
)
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn


class Beta(TorchDistribution):
    """A Beta on [-1, 1]."""

    def __init__(self, a, b):
        self.a, self.b = a, b
        super().__init__(a, b)

    def _get_torch_distribution(self, a, b):
        return torch.distributions.Beta(a, b)

    def sample(self, **kw):
        return self._dist.sample() * 2 - 1

    def logp(self, v, **kw):
        return self._dist.log_prob(((v + 1) / 2).clamp(1e-5, 1 - 1e-5)).sum(-1)

    def entropy(self):
        return self._dist.entropy().sum(-1)

    def kl(self, other):
        return torch.distributions.kl_divergence(self._dist, other._dist).sum(-1)

    @staticmethod
    def required_input_dim(space, **kw):
        return 2 * space.shape[0]

    @classmethod
    def from_logits(cls, logits, **kw):
        return cls(*(nn.functional.softplus(logits) + 1).chunk(2, -1))

    def to_deterministic(self):
        return TorchDeterministic(loc=self.a / (self.a + self.b) * 2 - 1)


class BetaModule(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        self.body = nn.Sequential(nn.Linear(self.observation_space.shape[0], 32), nn.Tanh())
        self.pi, self.vf = nn.Linear(32, 2 * self.action_space.shape[0]), nn.Linear(32, 1)
        self.action_dist_cls = Beta

    def _forward(self, batch, **kw):
        return {Columns.ACTION_DIST_INPUTS: self.pi(self.body(batch[Columns.OBS]))}

    def compute_values(self, batch, embeddings=None):
        return self.vf(self.body(batch[Columns.OBS])).squeeze(-1)
