"""From the network's output to the env's action: argmax or sampling, then unsquashing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rleval.checkpoint.spaces import Space
from rleval.policy.segments import Segment

#: Larger than any Q-value and far smaller than a mask, so it picks among the allowed actions.
RANDOM_ACTION_NOISE = 1e12


@dataclass
class Exploration:
    #: The chance of a random action. None means sampling from the distribution.
    epsilon: float | None = None
    temperature: float = 1.0


class ActionPart(nn.Module):
    """One array of the action. "direct" means that the network gives the action itself."""

    low: Tensor
    high: Tensor

    def __init__(self, space: Space, kind: str, scaling: str | None, tanh: str = "never") -> None:
        super().__init__()
        self.space = space
        self.kind = kind
        self.tanh = tanh
        self.size = math.prod(space.shape)
        #: RLlib hands the env an array of one number where its Box has no dimensions.
        self.shape = (1,) if kind == "gaussian" and not space.shape else space.shape
        self.choices = np.ravel(space.choices).tolist() if kind == "categorical" else []
        self.width = sum(self.choices) or self.size * (2 if kind == "gaussian" else 1)
        self.in_integers = np.dtype(space.dtype).kind != "f"
        #: SAC draws floats even for a Box of integers, and RLlib hands them to the env as they are.
        self.is_float = kind == "gaussian" or not self.in_integers
        #: "unsquash", "clip" or None.
        self.scaling = scaling
        if scaling:
            # Rounded to float32, a float64 bound can lie outside the space.
            floats = torch.float64 if space.dtype == "float64" else torch.float32
            dtype = floats if self.is_float else torch.int64
            self.register_buffer("low", torch.tensor(space.low, dtype=dtype))
            self.register_buffer("high", torch.tensor(space.high, dtype=dtype))

    @property
    def spans(self) -> np.ndarray:
        """The range of each of the action's numbers in the env; infinite where it has none."""
        if self.space.kind != "box":
            return np.array(np.inf)
        return np.asarray(self.space.high, np.float64) - self.space.low

    @property
    def raw_span(self) -> float:
        """The narrowest such range, in the network's units. Unsquashing starts from -1 to 1."""
        return 2.0 if self.scaling == "unsquash" else float(self.spans.min())

    def choose(self, outputs: Tensor, noise: Tensor | None) -> Tensor:
        if self.kind == "categorical":
            scores = outputs if noise is None else outputs + noise
            if self.space.kind == "discrete":
                return scores.argmax(1)
            chosen = torch.stack([part.argmax(1) for part in scores.split(self.choices, 1)], 1)
        elif self.kind == "gaussian":
            chosen = outputs[:, : self.size]
            if noise is not None:
                log_std = outputs[:, self.size :]
                log_std = log_std if self.tanh == "never" else log_std.clamp(-20, 2)
                chosen = chosen + log_std.exp() * noise[:, : self.size]
            if self.tanh == "always" or (self.tanh == "exploring" and noise is not None):
                chosen = chosen.tanh()
        else:
            chosen = outputs if self.is_float else outputs.round().long()
        return chosen if len(self.shape) == 1 else chosen.reshape(-1, *self.shape)

    def for_env(self, action: Tensor) -> Tensor:
        if self.scaling and self.space.dtype == "float64":
            action = action.double()
        if self.scaling == "unsquash":
            if self.in_integers:
                return self.low + action
            action = self.low + (action + 1) * ((self.high - self.low) / 2)
        return torch.minimum(torch.maximum(action, self.low), self.high) if self.scaling else action


class ActionDecoder(nn.Module):
    def __init__(self, parts: Sequence[ActionPart], structure: Any, names: Sequence[str]) -> None:
        """`structure` is the action with anything in place of its arrays, for dm-tree."""
        super().__init__()
        self.parts = list(parts)
        self.structure = structure
        self.names = list(names)
        self.registered = nn.ModuleList(parts)
        self.widths = [part.width for part in parts]
        self.action_size = sum(part.size for part in parts)

    def forward(self, outputs: Tensor, noise: Tensor | None) -> tuple[list[Tensor], list[Tensor]]:
        """The action as the policy chose it, and as the env takes it."""
        if len(self.parts) == 1:
            chosen = [self.parts[0].choose(outputs, noise)]
        else:
            noises = [None] * len(self.parts) if noise is None else noise.split(self.widths, 1)
            pieces = zip(self.parts, outputs.split(self.widths, 1), noises, strict=True)
            chosen = [part.choose(piece, own_noise) for part, piece, own_noise in pieces]
        return chosen, [part.for_env(c) for part, c in zip(self.parts, chosen, strict=True)]

    def noise(self, rng: np.random.Generator, exploration: Exploration) -> np.ndarray:
        """Gumbel noise turns an argmax into a sample."""
        if exploration.epsilon is not None:
            scale = RANDOM_ACTION_NOISE if rng.random() < exploration.epsilon else 0
            return rng.random(sum(self.widths)) * scale
        return np.concatenate(
            [
                rng.gumbel(0, exploration.temperature, part.width)
                if part.kind == "categorical"
                else rng.standard_normal(part.width)
                for part in self.parts
            ]
        )

    def unflatten(self, flat: np.ndarray) -> list[np.ndarray]:
        """The arrays of actions whose numbers lie side by side along the last axis."""
        pieces = np.split(flat, np.cumsum([part.size for part in self.parts])[:-1], axis=-1)
        return [
            piece.reshape((*flat.shape[:-1], *part.shape)).astype(part.space.dtype)
            for piece, part in zip(pieces, self.parts, strict=True)
        ]

    @property
    def segments(self) -> list[Segment]:
        return [
            segment
            for part in self.parts
            for segment in [*map(Segment, part.choices)]
            or [Segment(part.width, part.size, part.raw_span)]
        ]


def side_by_side(actions: Sequence[Tensor]) -> Tensor:
    return torch.cat(
        [(a.unsqueeze(1) if a.dim() == 1 else a.flatten(1)).float() for a in actions], 1
    )
