"""Writes a bundle of the classic Atari network with seeded weights, which is too large to commit.

Usage: python atari.py FOLDER
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from rleval.backends.engine import OUTPUTS, Port
from rleval.backends.torch.graph import NetworkGraph
from rleval.backends.torch.model import TorchModel
from rleval.sources.bundle import format as bundle

FRAMES = Port("input.0", (84, 84, 4), "uint8")
ACTIONS, SAMPLES = 6, 64


class Atari(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(
            *(nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Flatten()),
            *(nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, ACTIONS)),
        )

    def forward(self, frames: torch.Tensor) -> list[torch.Tensor]:
        return [self.layers(frames.permute(0, 3, 1, 2).float() / 255)]


def write_bundle(folder: Path) -> None:
    """In the first released format, with only the files that `rleval forward` reads."""
    graph = NetworkGraph(Atari(), [FRAMES], 0).requires_grad_(False).eval()
    frames = np.random.default_rng(0).integers(0, 256, (SAMPLES, *FRAMES.shape), np.uint8)
    example = torch.from_numpy(frames)
    folder.mkdir()
    samples = {f"network.{FRAMES.name}": frames, f"network.{OUTPUTS}": graph(example)[0].numpy()}
    actions = samples[f"network.{OUTPUTS}"].argmax(1)
    samples |= {
        "obs": frames,
        "action": actions,
        "first": np.ones(SAMPLES),
        "reward": np.zeros(SAMPLES),
    }
    np.savez(folder / bundle.SAMPLES, **samples)
    (folder / bundle.NETWORK_ONNX).write_bytes(TorchModel(graph, None).as_onnx(None))
    program = torch.export.export(
        graph, (example,), dynamic_shapes=(({0: torch.export.Dim.AUTO},),)
    )
    torch.export.save(program, folder / bundle.NETWORK_TORCH)
    manifest = {
        "bundle_format": 1,
        "checkpoint": {"name": "atari"},
        "env": None,
        "env_settings": {},
        "env_step_us": None,
        "samples": "synthetic",
        "policy": {"inputs": [], "outputs": ["action"]},
        "network": {
            "inputs": [{"name": FRAMES.name, "shape": FRAMES.shape, "dtype": FRAMES.dtype}],
            "outputs": [OUTPUTS],
            "layout": [[ACTIONS, 0]],
        },
        "agreement": {},
        "sha256": {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in folder.iterdir()},
    }
    (folder / bundle.MANIFEST).write_text(json.dumps(manifest))


if __name__ == "__main__":
    write_bundle(Path(sys.argv[1]))
