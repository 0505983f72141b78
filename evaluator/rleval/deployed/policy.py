"""The object that `load_policy` returns."""

from collections.abc import Callable, Sequence
from functools import partial
from math import isfinite
from typing import Any, NoReturn

import numpy as np

from rleval.backends.engine import OUTPUTS, REWARD
from rleval.deployed.observations import ObservationReader
from rleval.messages.errors import BadInput, RunFailed
from rleval.policy.acting import GraphAgent
from rleval.policy.finite import all_finite
from rleval.policy.segments import Segment

#: Up to so many numbers, Python adds them up sooner than a call of numpy returns.
FEW_NUMBERS = 24


class LoadedPolicy:
    """A greedy policy and the state of one agent. Use it from one thread at a time."""

    def __init__(
        self,
        new_agent: Callable[[], GraphAgent],
        reader: ObservationReader,
        segments: Sequence[Segment],
    ) -> None:
        self._new_agent, self._reader, self._segments = new_agent, reader, segments
        self._agent = agent = new_agent()
        #: Whether the actions depend on the last reward. If so, `act` must be given it.
        self.takes_reward = agent.graph.takes_reward
        names = [*agent.graph.observed, *([REWARD] if self.takes_reward else [])]
        inputs = agent.engine.inputs
        self._floats = {name: inputs[name] for name in names if inputs[name].dtype.kind == "f"}
        self._input_totals = list(map(_totalling, self._floats.values()))
        self._output_total = _totalling(agent.engine.outputs[OUTPUTS])
        self._shape: object = reader.plain and reader.plain[0]
        self._dtype: object = reader.plain and reader.plain[1]
        self._preprocess: Callable[[Any], None] = agent.preprocess
        self._forward, self._postprocess = agent.forward, agent.postprocess
        self.reset()

    def reset(self) -> None:
        """Start an episode. Call it after each reset of the env."""
        self._agent.restore(0, None)
        self._has_acted = False

    def act(self, observation: Any, reward: float = 0.0) -> Any:
        """The action for the env's `step`. `reward` is that of the last step.

        Raises BadInput for NaN or a wrong shape, and the state then stays as it was.
        """
        if not (
            type(observation) is np.ndarray
            and observation.shape == self._shape
            and observation.dtype is self._dtype
        ):
            observation = self._reader.read(observation)
        if self.takes_reward and type(reward) is not float:
            reward = _as_number(reward)
        # A loop's variable may still hold the reward that ended the episode before.
        self._preprocess(((observation, reward if self._has_acted else 0.0),))
        for total in self._input_totals:
            if not isfinite(total()):
                self._check_inputs()
        self._forward()
        action = self._postprocess()[0]
        self._has_acted = True
        if not isfinite(self._output_total()):
            self._check_outputs()
        return action

    def copy(self) -> "LoadedPolicy":
        """One for another agent. It shares the weights, and goes on from this state by itself."""
        other = LoadedPolicy(self._new_agent, self._reader, self._segments)
        other._agent.restore(0, self._agent.snapshot(0))
        other._has_acted = self._has_acted
        return other

    __copy__ = copy

    def __deepcopy__(self, memo: Any) -> "LoadedPolicy":
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A loaded policy cannot be pickled. Call load_policy in each process.")

    def _check_inputs(self) -> None:
        """A clip or a tanh would turn an infinite reading into an action that looks sound."""
        for name, values in self._floats.items():
            has_nan = np.isnan(values).any()
            if has_nan or (name not in self._reader.masks and np.isinf(values).any()):
                what = {"obs": "The observation", REWARD: "The reward"}.get(name, name)
                raise BadInput(
                    f"{what} holds {'NaN' if has_nan else 'infinity'}, so there is no action.",
                    "Find what gave that value. The policy's state is as it was before this call.",
                )

    def _check_outputs(self) -> None:
        if not all_finite(self._segments, [self._agent.engine.outputs[OUTPUTS][0]]):
            raise RunFailed(
                "The network's output is NaN or infinite, or masks every action, so there is none.",
                "Check that the observation is within its range, and call reset() to go on.",
            )


def _as_number(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise BadInput(
            f"The reward is {reward!r:.40}, and no single number.", "Give the last step's reward."
        ) from None


def _totalling(buffer: np.ndarray) -> Callable[[], Any]:
    """A quick first look at a buffer: if its total is finite, so are all of its numbers."""
    flat = buffer.reshape(-1)
    if flat.size <= FEW_NUMBERS and flat.itemsize >= 4:
        return partial(sum, flat.data)
    return partial(np.vdot, flat, flat)
