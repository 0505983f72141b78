import os

import torch


class Act(torch.nn.Module):
    def forward(self, x):
        return torch.tanh(x) if os.environ.get("ACT") != "v2" else torch.relu(x)
