"""How an ONNX file that was made elsewhere is connected to an env: a role for each of its ports."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rleval.backends.engine import Port
from rleval.checkpoint.spaces import Space
from rleval.inputs.array_names import sorted_leaves
from rleval.messages.text import listed

#: The roles of an input, beside arrays of the observation and the name of an output to feed back.
REWARD, LAST_ACTION, ZEROS, ONES = "reward", "previous-action", "zeros", "ones"
#: RLlib's old API stack starts a one-hot action as that of the first choice, and the new as zeros.
LAST_ACTION_OR_ZEROS = "previous-action-or-zeros"
INPUTS_IN_WORDS = {
    REWARD: "the last reward, and 0 when an episode starts",
    LAST_ACTION: "the last action, and the action 0 when an episode starts",
    LAST_ACTION_OR_ZEROS: "the last action one-hot, and only zeros when an episode starts",
}
#: The roles of an output that holds the whole action's distribution. One that holds an array of the
#: action itself has that array's name as its role: "action" or "action.KEY".
LOGITS, MEAN, CLIPPED, RESCALED, TANH = (
    "logits",
    "mean",
    "clipped-mean",
    "rescaled-mean",
    "tanh-mean",
)
#: What a program does to a mean, in words that follow "your program".
WORK_ON_MEAN = {
    RESCALED: "rescales the mean from -1..1 to the action's bounds, and clips it to them",
    TANH: "rescales the tanh of the mean to the action's bounds",
    CLIPPED: "clips the mean to the action's bounds",
    MEAN: "gives the mean to the env as it is",
}
DISTRIBUTIONS = (LOGITS, *WORK_ON_MEAN)
#: The ways in which arrays can lie in an input.
AS_GIVEN, CHANNELS_FIRST, FLAT = "as given", "channels first", "flat"
Leaves = Sequence[tuple[str, Space]]


class Spaces(NamedTuple):
    observation: Space
    action: Space

    @property
    def actions(self) -> Leaves:
        return sorted_leaves(self.action, "action")

    def observed(self, role: str) -> Leaves:
        """The arrays that a role such as "obs" or "obs.b+obs.a" names. Empty for any other role."""
        every = sorted_leaves(self.observation, "obs")
        if exact := [leaf for leaf in every if leaf[0] == role]:
            return exact
        parts = [
            [leaf for leaf in every if f"{leaf[0]}.".startswith(f"{part}.")]
            for part in role.split("+")
        ]
        return [leaf for part in parts for leaf in part] if all(parts) else []


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def is_float(array: Port | Space) -> bool:
    return np.dtype(array.dtype).kind == "f"


def layout_in(port: Port, leaves: Leaves) -> str | None:
    """How these arrays lie in the input. None if they do not fit it."""
    spaces = [space for _, space in leaves]
    if not spaces or (any(map(is_float, spaces)) and not is_float(port)):
        return None
    shape, first = squeezed(port.shape), spaces[0].shape
    if len(spaces) == 1 and shape == squeezed(first):
        return AS_GIVEN
    if len(spaces) == 1 and len(first) == 3 and shape == squeezed((first[2], *first[:2])):
        return CHANNELS_FIRST
    return FLAT if shape == squeezed([sum(space.flat_size for space in spaces)]) else None


def widths_of(actions: Leaves, with_spread: bool) -> list[int]:
    """Of each array's part in a distribution. Empty if one of them has none that is known."""
    if not all(space.choices is not None or is_float(space) for _, space in actions):
        return []
    return [space.flat_size * (2 if with_spread and is_float(space) else 1) for _, space in actions]


@dataclass(frozen=True)
class Wiring:
    spaces: Spaces
    #: The file's inputs, each with its value at the start of an episode.
    ports: Sequence[Port]
    #: Its outputs, as one step gives them.
    results: Mapping[str, Port]
    #: The role of every input, and of the outputs that give the action.
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    #: The inputs that the action depends on, and that get zeros for want of anything that fits.
    unfed: Sequence[str] = ()

    @property
    def states(self) -> dict[str, str]:
        """For each input that is fed back: its output."""
        return {name: role for name, role in self.inputs.items() if role in self.results}

    @property
    def distribution(self) -> tuple[str, str] | None:
        """The output that holds it, and its role. None if the file gives the action itself."""
        return next((pair for pair in self.outputs.items() if pair[1] in DISTRIBUTIONS), None)

    @property
    def has_spread(self) -> bool:
        if not self.distribution:
            return False
        size = math.prod(self.results[self.distribution[0]].shape)
        return size != sum(widths_of(self.spaces.actions, with_spread=False))

    def in_words(self) -> list[str]:
        """A clause for each port that matters, the outputs first."""
        clauses = [
            f"the output {self._about_output(name, role)}" for name, role in self.outputs.items()
        ]
        clauses += [f"the input {port.name} gets {self._about_input(port)}" for port in self.ports]
        return clauses

    def _about_output(self, name: str, role: str) -> str:
        if role == LOGITS:
            return f"{name} holds logits or Q-values, and your program takes the highest"
        if role in WORK_ON_MEAN:
            holds = "a mean and a spread" if self.has_spread else "a mean"
            return f"{name} holds {holds}, and your program {WORK_ON_MEAN[role]}"
        return f"{name} is the {role}, as the env takes it"

    def _about_input(self, port: Port) -> str:
        role = self.inputs[port.name]
        if role in self.results:
            start = "the checkpoint's first state" if np.any(port.initial) else "zeros"
            return f"the last step's {role}, and {start} when an episode starts"
        if not (leaves := self.spaces.observed(role)):
            return INPUTS_IN_WORDS.get(role, role)
        names = [name for name, _ in leaves]
        what = "the observation" if names == ["obs"] else listed(names)
        layout = layout_in(port, leaves)
        if layout == FLAT:
            has_choices = any(space.choices is not None for _, space in leaves)
            how = "flat" if len(leaves) == 1 else "side by side"
            return f"{what}, {how}" + (" with each choice one-hot" if has_choices else "")
        return f"{what}, " + ("as the env gives it" if layout == AS_GIVEN else "channels first")
