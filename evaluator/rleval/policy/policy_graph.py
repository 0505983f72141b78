"""The whole lean policy as one graph."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import tree
from torch import Tensor, nn

from rleval.backends.engine import (
    MEMORY,
    NEXT,
    NOISE,
    OUTPUTS,
    PREVIOUS_ACTION,
    REWARD,
    STATE,
    Port,
)
from rleval.backends.torch.graph import Graph, NetworkGraph
from rleval.backends.torch.model import TorchModel
from rleval.policy.acting import PLANES, ActingGraph, WholePolicy
from rleval.policy.decoder import side_by_side
from rleval.policy.lean_policy import LeanPolicy
from rleval.policy.transforms import (
    ChannelsLast,
    NamedTensors,
    ObservationTransform,
    StackFrames,
)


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
        self.decoder = lean.decoder
        self.transforms = transforms
        self.registered = nn.ModuleList(transforms)
        self.wants_action = lean.wants_action
        self.wants_reward = lean.wants_reward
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
        self.ports = ports
        self.names = [port.name for port in ports]
        self.states = [name for name in self.names if name.startswith(STATE)]
        self.wanted = [*lean.decoder.names, *(NEXT + name for name in self.states)]
        self.output_names = [*self.wanted, OUTPUTS]
        self.covers = ("preprocess", "postprocess") if transforms else ("postprocess",)

    def before(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Any]:
        given = dict(zip(self.names, inputs, strict=True))
        carried: NamedTensors = {}
        leaves = [given[name] for name in self.observed]
        for transform in self.transforms:
            leaves = transform.forward(leaves, given, carried)
        leaves += [given[name] for name in self.memory]
        if self.wants_action:
            leaves.append(given[PREVIOUS_ACTION].reshape(-1, *self.action_shape))
        if self.wants_reward:
            reward = given[REWARD]
            limit = self.reward_clip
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


class RebuiltPolicy(WholePolicy):
    """A checkpoint's lean policy, in the forms that the backends take."""

    def __init__(self, lean: LeanPolicy, cache_key: str | None) -> None:
        """`cache_key` names all that shapes the policy's exports. None if that is not known."""
        self.lean = lean
        self._cache_key = cache_key
        self.custom_connectors = lean.custom
        self.needs_rllib_pipelines = bool(lean.custom) and not lean.custom_preprocessor
        self.can_explore = lean.exploration is not None

    def network(self) -> TorchModel:
        lean = self.lean
        graph = NetworkGraph(lean.network, lean.network_ports, len(lean.memory))
        return TorchModel(graph, self._cache_key)

    def graph(self, explore: bool) -> ActingGraph:
        lean = self.lean
        if lean.custom:  # the connectors themselves prepare the network's inputs
            others = len(lean.memory) + lean.wants_action + lean.wants_reward
            inputs = lean.network_ports[: len(lean.network_ports) - others]
            return self._acting(PolicyGraph(lean, inputs, [], explore), [()] * len(inputs))
        if len(lean.transforms) == 1 and isinstance(stack := lean.transforms[0], StackFrames):
            # Shifting whole frames in place is quicker than carrying the stack through the graph.
            frame = lean.observation[0]
            planes = Port(PLANES, (stack.frames, *frame.shape[:-1]), frame.dtype)
            return self._acting(PolicyGraph(lean, [planes], [ChannelsLast()], explore), [()])
        return self._acting(
            PolicyGraph(lean, lean.observation, lean.transforms, explore), lean.paths
        )

    def exported_graph(self) -> ActingGraph:
        """The greedy policy with all of its work inside the graph, as a bundle holds it."""
        lean = self.lean
        return self._acting(PolicyGraph(lean, lean.observation, lean.transforms, False), lean.paths)

    def _acting(self, graph: PolicyGraph, paths: Sequence[tuple[Any, ...]]) -> ActingGraph:
        lean = self.lean
        decoder = self.lean.decoder
        noise = None
        if NOISE in graph.names and lean.exploration:
            noise = partial(decoder.noise, exploration=lean.exploration)
        custom = lean.custom_preprocessor
        return ActingGraph(
            TorchModel(graph, self._cache_key),
            observed=dict(zip(graph.observed, paths, strict=True)),
            action=tree.unflatten_as(decoder.structure, decoder.names),
            spans={
                name: part.spans for name, part in zip(decoder.names, decoder.parts, strict=True)
            },
            states=graph.states,
            takes_reward=REWARD in graph.names,
            stacks_frames=PLANES in graph.names,
            fused=graph.covers,
            noise=noise,
            custom_preprocessor=partial(custom, explore=NOISE in graph.names) if custom else None,
            as_action=self._as_action,
        )

    def _as_action(self, side_by_side_numbers: np.ndarray) -> Any:
        decoder = self.lean.decoder
        arrays = decoder.unflatten(side_by_side_numbers)
        return tree.unflatten_as(decoder.structure, [array[()] for array in arrays])
