import torch
from ray.rllib.core import Columns
from ray.rllib.core.rl_module.apis import ValueFunctionAPI
from ray.rllib.core.rl_module.torch import TorchRLModule
from torch import nn


class EntityTransformer(TorchRLModule, ValueFunctionAPI):
    def setup(self):
        d = self.model_config.get("d", 32)
        self.branch = self.model_config.get("branch", True)
        self.embed = nn.Linear(4, d)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(d, 4, 2 * d, dropout=0.0, batch_first=True),
            2,
            enable_nested_tensor=False,
        )
        self.crowd = nn.Sequential(nn.Linear(d, d), nn.ReLU(), nn.Linear(d, d))
        self.pi, self.vf = nn.Linear(d, int(self.action_space.n)), nn.Linear(d, 1)

    def _features(self, obs):
        present = obs[..., 0] > 0.5
        pad = ~present
        pad = torch.cat([torch.zeros_like(pad[:, :1]), pad[:, 1:]], 1)
        h = self.encoder(self.embed(obs), src_key_padding_mask=pad)
        h = (h * present[..., None]).sum(1) / present.sum(1, keepdim=True).clamp(min=1)
        if self.branch:
            crowded = present.sum(1) > 5
            if (
                crowded.any()
            ):  # data-dependent Python control flow: the second expert runs only when needed
                h = h + crowded[:, None] * 3 * self.crowd(h)
        return h

    def _forward(self, batch, **kw):
        return {Columns.ACTION_DIST_INPUTS: self.pi(self._features(batch[Columns.OBS]))}

    def compute_values(self, batch, embeddings=None):
        return self.vf(self._features(batch[Columns.OBS])).squeeze(-1)
