"""The whole lean policy as one graph."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from evaluator.backends.engine import (
    MEMORY,
    NEXT,
    NOISE,
    OUTPUTS,
    PREVIOUS_ACTION,
    REWARD,
    STATE,
    Port,
)
from evaluator.backends.graph import Graph
from evaluator.policy.decoder import side_by_side
from evaluator.policy.lean_policy import LeanPolicy
from evaluator.policy.transforms import Named, ObservationTransform


class PolicyGraph(Graph):
    """From raw observation and state to env action and next state."""

    def __init__(
        self,
        lean: LeanPolicy,
        observation: list[Port],
        transforms: list[ObservationTransform],
        explore: bool,
    ) -> None:
        super().__init__(lean.network)
        self.decoder, self.transforms, self.registered = (
            lean.decoder,
            transforms,
            nn.ModuleList(transforms),
        )
        self.wants_action, self.wants_reward = lean.wants_action, lean.wants_reward
        self.reward_clip = lean.reward_clip
        self.observed = [port.name for port in observation]
        self.dtypes = [getattr(torch, port.dtype) for port in lean.network_ports]
        self.memory = [f"{MEMORY}{i}" for i in range(len(lean.memory))]
        if lean.wants_action:
            self.action_shape = lean.network_ports[-1 - lean.wants_reward].shape

        ports = [*observation, *(port for transform in transforms for port in transform.ports)]
        for name, initial in zip(self.memory, lean.memory, strict=True):
            ports.append(Port(name, initial.shape, initial=initial))
        if lean.wants_action or lean.custom:
            ports.append(Port(PREVIOUS_ACTION, (lean.decoder.action_size,)))
        if lean.wants_reward:
            ports.append(Port(REWARD, ()))
        if explore:
            ports.append(Port(NOISE, (sum(lean.decoder.widths),)))
        self.ports, self.names = ports, [port.name for port in ports]
        self.states = [name for name in self.names if name.startswith(STATE)]
        self.wanted = [*lean.decoder.names, *(NEXT + name for name in self.states)]
        self.output_names = [*self.wanted, OUTPUTS]
        self.covers = ("preprocess", "postprocess") if transforms else ("postprocess",)

    def before(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Any]:
        given = dict(zip(self.names, inputs, strict=True))
        carried: Named = {}
        leaves = [given[name] for name in self.observed]
        for transform in self.transforms:
            leaves = transform.forward(leaves, given, carried)
        leaves += [given[name] for name in self.memory]
        if self.wants_action:
            leaves.append(given[PREVIOUS_ACTION].reshape(-1, *self.action_shape))
        if self.wants_reward:
            reward, limit = given[REWARD], self.reward_clip
            if limit:
                reward = reward.sign() if limit is True else reward.clamp(-limit, limit)
            leaves.append(reward)
        typed = [x if x.dtype == t else x.to(t) for x, t in zip(leaves, self.dtypes, strict=True)]
        return typed, (carried, given.get(NOISE))

    def after(self, outputs: Sequence[Tensor], context: Any) -> Sequence[Tensor]:
        carried, noise = context
        chosen, actions = self.decoder.forward(outputs[0], noise)
        if self.states:
            carried.update(zip(self.memory, outputs[1:], strict=True))
            if PREVIOUS_ACTION in self.states:
                carried[PREVIOUS_ACTION] = side_by_side(chosen)
            actions += [carried[name] for name in self.states]
        return [*actions, outputs[0]]
