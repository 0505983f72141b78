"""Lean equivalents of RLlib's connectors, in torch so that they also fold into an ONNX graph.

A transform maps the observation's arrays, in sorted-key order, to new ones. What it remembers
between steps comes in through `given` and goes out through `carried`.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from rleval.backends.engine import PREVIOUS_ACTION, REWARD, Port

NamedTensors = dict[str, Tensor]


class ObservationTransform(nn.Module):
    ports: Sequence[Port] = ()


def one_hot(values: Tensor, choices: int) -> Tensor:
    """Takes a column. A value outside the range gives all zeros."""
    return (values == torch.arange(choices, device=values.device, dtype=values.dtype)).float()


class Flatten(ObservationTransform):
    """All arrays side by side, with each discrete number one-hot."""

    def __init__(
        self,
        choices: Sequence[tuple[int, ...] | None],
        starts: Sequence[tuple[int, ...]],
        order: Sequence[int],
    ) -> None:
        """For each number of each discrete array: how many values it has, and the lowest.

        `order` lists the arrays' places, as they are to stand side by side.
        """
        super().__init__()
        self.order = order
        self.choices = choices
        self.starts = starts

    def forward(
        self, leaves: list[Tensor], given: NamedTensors, carried: NamedTensors
    ) -> list[Tensor]:
        columns = []
        for place in self.order:
            leaf, choices, starts = leaves[place], self.choices[place], self.starts[place]
            flat = leaf.unsqueeze(1) if leaf.dim() == 1 else leaf.flatten(1)
            if choices is None:
                columns.append(flat.float())
            else:
                for i, (count, start) in enumerate(zip(choices, starts, strict=True)):
                    column = flat[:, i : i + 1]
                    columns.append(one_hot(column - start if start else column, count))
        return [torch.cat(columns, 1) if len(columns) > 1 else columns[0]]


class Normalize(ObservationTransform):
    """In float64 like RLlib's filter: a near-constant feature magnifies any rounding."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: np.ndarray, scale: np.ndarray, clip: float | None) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float64))
        self.register_buffer("scale", torch.tensor(scale, dtype=torch.float64))
        self.clip = clip

    def forward(
        self, leaves: list[Tensor], given: NamedTensors, carried: NamedTensors
    ) -> list[Tensor]:
        (leaf,) = leaves
        scaled = ((leaf.double() - self.mean) / self.scale).float()
        return [scaled.clamp(-self.clip, self.clip) if self.clip else scaled]


class StackFrames(ObservationTransform):
    """The last frames along the channel axis, oldest first, with zeros before the first."""

    def __init__(self, frame: Port, frames: int) -> None:
        super().__init__()
        self.frames = frames
        self.ports = [Port("state.frames", (*frame.shape[:-1], frames - 1), frame.dtype)]

    def forward(
        self, leaves: list[Tensor], given: NamedTensors, carried: NamedTensors
    ) -> list[Tensor]:
        stacked = torch.cat([given["state.frames"], leaves[0]], -1)
        carried["state.frames"] = stacked[..., 1:]
        return [stacked]


class ChannelsLast(ObservationTransform):
    """For frames that the host stacks in planes. It cancels out with a network's own transpose."""

    def forward(
        self, leaves: list[Tensor], given: NamedTensors, carried: NamedTensors
    ) -> list[Tensor]:
        return [leaves[0].permute(0, 2, 3, 1)]


class History(ObservationTransform):
    """Appends the last one-hot actions and the last rewards."""

    def __init__(self, choices: int, actions: int, rewards: int) -> None:
        super().__init__()
        self.choices = choices
        self.actions = actions
        self.rewards = rewards
        ports = [
            (actions > 0, Port(PREVIOUS_ACTION, (1,), initial=-1)),
            (actions > 1, Port("state.actions", (choices * (actions - 1),))),
            (rewards > 0, Port(REWARD, ())),
            (rewards > 1, Port("state.rewards", (rewards - 1,))),
        ]
        self.ports = [port for needed, port in ports if needed]

    def forward(
        self, leaves: list[Tensor], given: NamedTensors, carried: NamedTensors
    ) -> list[Tensor]:
        newest = {}
        if self.actions:
            newest["state.actions"] = one_hot(given[PREVIOUS_ACTION], self.choices)
        if self.rewards:
            newest["state.rewards"] = given[REWARD].unsqueeze(1)
        for name, latest in newest.items():
            if name in given:
                newest[name] = torch.cat([given[name], latest], 1)
                carried[name] = newest[name][:, latest.shape[1] :]
        return [*leaves, *newest.values()]
