"""A bundle's recorded steps, in the forms that checking, calibrating and replaying take."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rleval.backends.engine import MEMORY, NEXT, OUTPUTS, REWARD, Port
from rleval.inputs.array_names import filled
from rleval.inputs.logged import Logged
from rleval.messages.errors import BadInput
from rleval.policy.agreement import OUTPUT_TOLERANCE
from rleval.policy.recording import Decision, Rollout
from rleval.policy.segments import Segment, decide
from rleval.sources.bundle import format as bundle
from rleval.sources.bundle.format import NETWORK


class BundleSamples:
    """What the whole policy saw and did, from samples.npz."""

    def __init__(self, saved: bundle.Bundle) -> None:
        self._saved = saved
        self.arrays = saved.arrays(bundle.SAMPLES)
        outputs = saved.manifest["policy"]["outputs"]
        self.actions = [name for name in outputs if name.startswith("action")]
        with saved.named_errors(bundle.SAMPLES):
            self._check()
            observed = {k: v for k, v in self.arrays.items() if k.partition(".")[0] == "obs"}
            first = self.arrays["first"].astype(bool)
            rewards = self.arrays[REWARD].astype(float)
            self.steps = Logged(bundle.SAMPLES, observed, first, rewards)
            self.observed = [Port(k, v.shape[1:], v.dtype.name) for k, v in observed.items()]
            if not (self.observed and self.actions):
                raise ValueError("it has no observations or no actions")

    def _check(self) -> None:
        for name in ("first", REWARD, *self.actions):
            if name not in self.arrays:
                raise ValueError(f"it lacks {name}")
        steps = len(self.arrays["first"])
        for name, array in self.arrays.items():
            fits = steps and len(array) == steps and array.dtype.kind in "biuf"
            if not (fits or name.startswith(NETWORK)):
                raise ValueError(f"{name} is not one row of numbers for each step")

    def of_network(self, rows: slice = slice(None)) -> Rollout:
        """What the network got and gave."""
        saved = self._saved
        with saved.named_errors(bundle.SAMPLES):
            inputs = [self.arrays[NETWORK + port.name][rows] for port in saved.ports]
            names = saved.manifest["network"]["outputs"]
            outputs = [self.arrays[NETWORK + name][rows] for name in names]
            for port, array in zip(saved.ports, inputs, strict=True):
                if (array.shape[1:], array.dtype.name) != (port.shape, port.dtype):
                    raise ValueError(f"{port.name} is {array.dtype} {array.shape[1:]}")
            if outputs[0].shape[1:] != (sum(segment.width for segment in saved.segments),):
                raise ValueError("the network's outputs have another layout")
            if not (len(inputs[0]) and all(len(a) == len(inputs[0]) for a in inputs + outputs)):
                raise ValueError("its arrays are empty, or differ in length")
        source = saved.manifest["samples"]
        return Rollout(inputs, outputs, "bundle" if source == "env" else source)

    def of_policy(self, observation: Any, checked_from: int) -> Rollout:
        """`observation` has each array's name in its place."""
        network = self.of_network()
        # Where several agents played, the network's rows are in another order than the steps. The
        # outputs are then saved a second time, in the steps' order.
        names = [OUTPUTS, *(f"{NEXT}{MEMORY}{i}" for i in range(len(network.outputs) - 1))]
        by_name = zip(names, network.outputs, strict=True)
        outputs = [self.arrays.get(name, networks_own) for name, networks_own in by_name]
        decisions = as_decisions(self.steps, self.observed, observation)
        with self._saved.named_errors(bundle.SAMPLES):
            for row, decision in enumerate(decisions):
                decision.outputs = [output[row] for output in outputs]
                decision.chosen = chosen_from(self._saved.segments, decision.outputs[0])
                decision.action = [self.arrays[name][row] for name in self.actions]
        parts = network.inputs, network.outputs, network.source, decisions, checked_from
        if self._saved.action_space is None:  # only the first release saved none
            return _UnorderedRollout(*parts, segments=self._saved.segments)
        return Rollout(*parts)

    def network_inputs(self, logged: Logged) -> Rollout:
        """Logged observations for the network alone, if it takes them as they are."""
        inputs = []
        for port, recorded in zip(self._saved.ports, self.of_network().inputs, strict=True):
            same = [
                each
                for each in self.observed
                if np.array_equal(self.arrays[each.name].ravel(), recorded.ravel())
            ]
            if not same:
                raise BadInput(
                    "This bundle's network takes preprocessed observations or state, so logged "
                    "ones cannot be given to it alone.",
                    "`rleval latency --observations` times the whole policy on them.",
                )
            inputs.append(
                logged.column(same[0]).astype(port.dtype, copy=False).reshape(-1, *port.shape)
            )
        return Rollout(inputs, [], "observations")


@dataclass
class _UnorderedRollout(Rollout):
    """Where several agents played, the first release saved the outputs in another order."""

    segments: list[Segment] = field(default_factory=list)

    def line_up(self, decision: Decision, outputs: np.ndarray) -> None:
        """Give the step the nearest recorded outputs if its own are off. Its action stays."""
        tolerance = OUTPUT_TOLERANCE
        if np.allclose(outputs, decision.outputs[0], rtol=tolerance, atol=tolerance):
            return
        nearest = np.abs(np.nan_to_num(self.outputs[0]) - np.nan_to_num(outputs)).max(1).argmin()
        decision.outputs = [recorded[nearest] for recorded in self.outputs]
        decision.chosen = chosen_from(self.segments, decision.outputs[0])


def chosen_from(segments: list[Segment], outputs: np.ndarray) -> np.ndarray:
    """The action's numbers before unsquashing, which a policy takes as its previous action."""
    return np.concatenate([np.ravel(choice) for choice in decide(segments, outputs)[0]])


def as_decisions(logged: Logged, ports: list[Port], observation: Any) -> list[Decision]:
    """The steps alone, without what the policy made of them."""
    columns = {port.name: logged.column(port) for port in ports}
    decisions = []
    for row, reward in enumerate(map(float, logged.reward)):
        first = bool(logged.first[row]) or row == 0
        step: Any = (filled(observation, columns, row), 0.0 if first else reward, False, False, {})
        decisions.append(Decision(step, first))
    return decisions
