"""The two things that an engine runs: the network alone, and the policy around it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evaluator.backends.engine import NEXT, OUTPUTS, STATE, Port
from evaluator.backends.head import Exploration, Head, side_by_side
from evaluator.backends.stages import PREVIOUS_ACTION, REWARD, Named, Stage

NOISE, MEMORY = "noise", "state.memory."


@dataclass
class Recipe:
    """One policy as `rllib/` hands it down.

    The network takes the observation's arrays, then its memory, then the previous action and
    reward if it wants them. It returns its outputs, then its next memory.
    """

    network: Callable[..., Sequence[Tensor]]
    network_ports: list[Port]
    head: Head
    memory: list[np.ndarray] = field(default_factory=list)
    #: The env's observation, array by array, and the keys that lead to each.
    observation: list[Port] = field(default_factory=list)
    paths: list[tuple[Any, ...]] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)
    wants_action: bool = False
    wants_reward: bool = False
    #: True for the reward's sign, or a limit.
    reward_clip: bool | float = False
    #: None if the policy explores in a way that has no lean equivalent.
    exploration: Exploration | None = None
    #: Connectors without a lean equivalent, by name.
    custom: list[str] = field(default_factory=list)
    #: Makes an `ObservationSource` that runs them, for a batch size. None if they need all of
    #: RLlib's pipeline.
    custom_source: Callable[[int], Any] | None = None
    #: Whether the code is all RLlib's, so that the checkpoint's hash determines the graph.
    standard: bool = True


class Graph(nn.Module):
    ports: list[Port]
    output_names: list[str]
    #: The outputs that must reach the host at every step.
    wanted: list[str]
    #: The action phases besides `forward` that have work in this graph.
    covers: Sequence[str] = ()

    def __init__(self, network: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.network = network

    def before(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Any]:
        return inputs, None

    def after(self, outputs: Sequence[Tensor], context: Any) -> Sequence[Tensor]:
        return outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        network_inputs, context = self.before(inputs)
        return tuple(self.after(self.network(*network_inputs), context))


class NetworkGraph(Graph):
    def __init__(
        self, network: Callable[..., Sequence[Tensor]], ports: list[Port], memories: int
    ) -> None:
        super().__init__(network)
        self.ports = ports
        self.output_names = [OUTPUTS, *(f"{NEXT}{MEMORY}{i}" for i in range(memories))]
        self.wanted = self.output_names


class PolicyGraph(Graph):
    """From raw observation and state to env action and next state."""

    def __init__(
        self, recipe: Recipe, observation: list[Port], stages: list[Stage], explore: bool
    ) -> None:
        super().__init__(recipe.network)
        self.head, self.stages, self.registered = recipe.head, stages, nn.ModuleList(stages)
        self.wants_action, self.wants_reward = recipe.wants_action, recipe.wants_reward
        self.reward_clip = recipe.reward_clip
        self.observed = [port.name for port in observation]
        self.dtypes = [getattr(torch, port.dtype) for port in recipe.network_ports]
        self.memory = [f"{MEMORY}{i}" for i in range(len(recipe.memory))]
        if recipe.wants_action:
            self.action_shape = recipe.network_ports[-1 - recipe.wants_reward].shape

        ports = [*observation, *(port for stage in stages for port in stage.ports)]
        for name, initial in zip(self.memory, recipe.memory, strict=True):
            ports.append(Port(name, initial.shape, initial=initial))
        if recipe.wants_action or recipe.custom:
            ports.append(Port(PREVIOUS_ACTION, (recipe.head.action_size,)))
        if recipe.wants_reward:
            ports.append(Port(REWARD, ()))
        if explore:
            ports.append(Port(NOISE, (sum(recipe.head.widths),)))
        self.ports, self.names = ports, [port.name for port in ports]
        self.states = [name for name in self.names if name.startswith(STATE)]
        self.wanted = [*recipe.head.names, *(NEXT + name for name in self.states)]
        self.output_names = [*self.wanted, OUTPUTS]
        self.covers = ("preprocess", "postprocess") if stages else ("postprocess",)

    def before(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Any]:
        given = dict(zip(self.names, inputs, strict=True))
        carried: Named = {}
        leaves = [given[name] for name in self.observed]
        for stage in self.stages:
            leaves = stage.forward(leaves, given, carried)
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
        chosen, actions = self.head.forward(outputs[0], noise)
        if self.states:
            carried.update(zip(self.memory, outputs[1:], strict=True))
            if PREVIOUS_ACTION in self.states:
                carried[PREVIOUS_ACTION] = side_by_side(chosen)
            actions += [carried[name] for name in self.states]
        return [*actions, outputs[0]]
