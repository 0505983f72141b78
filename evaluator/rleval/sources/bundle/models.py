"""A bundle's two ONNX files, as the backends and the agents take them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rleval.backends.backend import Model
from rleval.backends.engine import OUTPUTS, REWARD, STATE, Port, Target
from rleval.inputs.array_names import leaves, paths_in
from rleval.messages.errors import Unsupported
from rleval.policy.acting import ActingGraph, WholePolicy
from rleval.sources.bundle import format as bundle
from rleval.sources.bundle.samples import BundleSamples

if TYPE_CHECKING:
    from rleval.backends.torch.graph import Graph


class BundleNetwork(Model):
    def __init__(self, saved: bundle.Bundle, trust: bool) -> None:
        self._saved = saved
        self._trust = trust
        self.ports = saved.ports
        self.output_names = self.wanted = saved.manifest["network"]["outputs"]

    def as_onnx(self, batch: int | None) -> bytes:
        return self._saved.model(bundle.NETWORK_ONNX)

    def as_torch(self, target: Target) -> "Graph":
        if not self._saved.lists(bundle.NETWORK_TORCH):
            raise Unsupported(f"This bundle has no {bundle.NETWORK_TORCH}.", "Use --backend onnx.")
        from rleval.backends.torch.graph import NetworkGraph
        from rleval.sources.bundle.torch_program import load_program

        program = load_program(self._saved.read(bundle.NETWORK_TORCH), target, self._trust)
        return NetworkGraph(program, self._saved.ports, len(self.output_names) - 1)


class _PolicyFile(Model):
    def __init__(self, saved: bundle.Bundle, observed: Sequence[Port]) -> None:
        initial = saved.arrays(bundle.INITIAL_STATE)
        with saved.named_errors(bundle.INITIAL_STATE):
            self.states = [Port(k, v.shape[1:], v.dtype.name, v[0]) for k, v in initial.items()]
            if not all(port.name.startswith(STATE) for port in self.states):
                raise ValueError("it holds more than state")
        described = saved.manifest["policy"]
        self._saved = saved
        self.takes_reward = any(port["name"] == REWARD for port in described["inputs"])
        reward = [Port(REWARD, ())] if self.takes_reward else []
        self.ports = [*observed, *self.states, *reward]
        self.output_names = described["outputs"]
        self.wanted = [name for name in self.output_names if name != OUTPUTS]

    def as_onnx(self, batch: int | None) -> bytes:
        return self._saved.model(bundle.POLICY)


class BundlePolicy(WholePolicy):
    """policy.onnx. It is read only when it is played, so `forward` can do without it."""

    def __init__(
        self, saved: bundle.Bundle, samples: BundleSamples, observation: Any, action: Any
    ) -> None:
        """The last two are nested as the env has them, with each array's name in its place."""
        self._saved = saved
        self._samples = samples
        self._observation = observation
        self._action = action

    def graph(self, explore: bool) -> ActingGraph:
        spans: dict[str, Any] = dict.fromkeys(self._samples.actions, np.inf)
        if self._saved.action_space:
            for name, leaf in leaves(self._saved.action_space, "action"):
                if leaf.kind == "box":
                    spans[name] = leaf.high - leaf.low
        model = _PolicyFile(self._saved, self._samples.observed)
        return ActingGraph(
            model,
            observed=dict(paths_in(self._observation)),
            action=self._action,
            spans=spans,
            states=[port.name for port in model.states],
            takes_reward=model.takes_reward,
            fused=("preprocess", "postprocess"),
        )
