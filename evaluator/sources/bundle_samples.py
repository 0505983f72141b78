"""A bundle's recorded steps, in the forms that checking, calibrating and replaying take."""

from dataclasses import replace
from typing import Any

import numpy as np

from evaluator.backends.engine import MEMORY, NEXT, OUTPUTS, REWARD, Port
from evaluator.errors import BadInput
from evaluator.policy.agreement import Decision, Rollout
from evaluator.policy.bundle_agent import filled
from evaluator.policy.segments import Segment, decide
from evaluator.sources import bundle
from evaluator.sources.bundle import NETWORK
from evaluator.sources.logged import Logged


class Samples:
    """What the whole policy saw and did, from samples.npz."""

    def __init__(self, saved: bundle.Bundle) -> None:
        self._saved, self.arrays = saved, saved.samples
        self.actions = [name for name in saved.policy_outputs if name.startswith("action")]
        with saved.named_errors(bundle.SAMPLES):
            self._check()
            observed = {k: v for k, v in self.arrays.items() if k.partition(".")[0] == "obs"}
            first, rewards = self.arrays["first"].astype(bool), self.arrays[REWARD].astype(float)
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

    def of_policy(self, observation: Any) -> Rollout:
        """`observation` has each array's name in its place."""
        network = self._saved.rollout()
        # Where several agents played, the network's rows are in another order than the steps.
        names = [OUTPUTS, *(f"{NEXT}{MEMORY}{i}" for i in range(len(network.outputs) - 1))]
        outputs = list(map(self.arrays.get, names, network.outputs))
        decisions = as_decisions(self.steps, self.observed, observation)
        with self._saved.named_errors(bundle.SAMPLES):
            for row, decision in enumerate(decisions):
                decision.outputs = [output[row] for output in outputs]
                decision.chosen = chosen_from(self._saved.segments, decision.outputs[0])
                decision.action = [self.arrays[name][row] for name in self.actions]
        return replace(network, decisions=decisions)

    def network_inputs(self, logged: Logged) -> Rollout:
        """Logged observations for the network alone, if it takes them as they are."""
        inputs = []
        for port, recorded in zip(self._saved.ports, self._saved.rollout().inputs, strict=True):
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


def chosen_from(segments: list[Segment], outputs: np.ndarray) -> np.ndarray:
    """The action's numbers before unsquashing, which a policy takes as its previous action."""
    return np.concatenate([np.ravel(choice) for choice in decide(segments, outputs)[0]])


def as_decisions(logged: Logged, ports: list[Port], observation: Any) -> list[Decision]:
    """The steps alone, without what the policy made of them."""
    columns, decisions = {port.name: logged.column(port) for port in ports}, []
    for row, reward in enumerate(map(float, logged.reward)):
        first = bool(logged.first[row]) or row == 0
        step: Any = (filled(observation, columns, row), 0.0 if first else reward, False, False, {})
        decisions.append(Decision(step, first, [], np.empty(0), []))
    return decisions
