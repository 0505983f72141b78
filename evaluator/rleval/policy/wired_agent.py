"""Play an ONNX file that was made elsewhere, as a program around it would."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rleval.backends.engine import Engine, Port
from rleval.checkpoint.spaces import Space
from rleval.inputs.array_names import filled, nested_names, paths_in, value_at
from rleval.measure.agent import Agent, Step
from rleval.messages.errors import RunFailed
from rleval.policy import wiring as roles
from rleval.policy.wiring import Leaves, Wiring, is_float, layout_in, widths_of

#: Puts one array in its place in an input.
Put = Callable[[Any], None]


class WiredAgent(Agent):
    def __init__(self, wiring: Wiring, engine: Engine) -> None:
        self.wiring = wiring
        self.engine = engine
        self._rows = {port.name: port.by_row(engine.inputs[port.name]) for port in wiring.ports}
        paths = dict(paths_in(nested_names(wiring.spaces.observation, "obs")))
        #: Each of these lists has an entry for each row of the batch.
        self._observing: list[list[tuple[Put, Any]]] = [[] for _ in range(engine.batch)]
        self._remembering: list[list[Put]] = [[] for _ in range(engine.batch)]
        self._rewards = [self._rows[n] for n, role in wiring.inputs.items() if role == roles.REWARD]
        for port in wiring.ports:
            role = wiring.inputs[port.name]
            self._rows[port.name][...] = role == roles.ONES
            leaves = wiring.spaces.observed(role)
            for row in range(engine.batch):
                view = self._rows[port.name][row, ...]
                if leaves:
                    puts = _places(view, port, leaves)
                    self._observing[row] += zip(puts, (paths[n] for n, _ in leaves), strict=True)
                elif role in (roles.LAST_ACTION, roles.LAST_ACTION_OR_ZEROS):
                    self._remembering[row] = _places(view, port, wiring.spaces.actions)
        self._carries = [
            (engine.inputs[name], engine.outputs[output].reshape(engine.inputs[name].shape))
            for name, output in wiring.states.items()
        ]
        self._parts = _action_parts(wiring, engine)
        self._nesting = nested_names(wiring.spaces.action, "action")
        self.preprocess = self._preprocess
        self.forward = engine.compute
        self.postprocess = self._postprocess

    def reset(self, slot: int, first: Step, seed: int) -> None:
        for put, part in zip(self._remembering[slot], self._parts, strict=False):
            put(np.zeros(part.space.shape, part.space.dtype) + part.space.start)
        for port in self.wiring.ports:
            if port.name in self.wiring.states:
                self._rows[port.name][slot] = port.initial
            elif self.wiring.inputs[port.name] == roles.LAST_ACTION_OR_ZEROS:
                self._rows[port.name][slot] = 0

    def _preprocess(self, latest: Sequence[Step]) -> None:
        for row, step in enumerate(latest):
            for put, path in self._observing[row]:
                put(value_at(step[0], path) if path else step[0])
            for rewards in self._rewards:
                rewards[row] = step[1]
        if self.engine.upload:
            self.engine.upload()

    def _postprocess(self) -> Sequence[Any]:
        if self.engine.download:
            self.engine.download()
        for state, following in self._carries:
            state[...] = following
        arrays = {}
        for place, part in enumerate(self._parts):
            chosen = part.choose()
            arrays[part.name] = part.for_env(chosen)
            if self._remembering[0]:
                for puts, own in zip(self._remembering, chosen, strict=True):
                    puts[place](own)
        if self._nesting == "action":
            actions: Sequence[Any] = arrays["action"]
            return actions
        return [filled(self._nesting, arrays, row) for row in range(self.engine.batch)]

    def check_outputs(self, *_: Any) -> None:
        """An argmax, or a cast to whole numbers, would make an action of anything."""
        for part in self._parts:
            part.check()


def _places(row: np.ndarray, port: Port, leaves: Leaves) -> list[Put]:
    """For each array. The views differ from `row` only in axes of length 1, so none is a copy."""
    layout = layout_in(port, leaves)
    shape = leaves[0][1].shape
    if layout == roles.AS_GIVEN:
        return [partial(row.reshape(shape).__setitem__, ...)]
    if layout == roles.CHANNELS_FIRST:
        return [partial(row.reshape(shape[2], *shape[:2]).transpose(1, 2, 0).__setitem__, ...)]
    ends = np.cumsum([space.flat_size for _, space in leaves])
    pieces = np.split(row.reshape(-1), ends[:-1])
    return [_flat_place(piece, space) for piece, (_, space) in zip(pieces, leaves, strict=True)]


def _flat_place(piece: np.ndarray, space: Space) -> Put:
    if space.choices is None:
        return partial(piece.reshape(space.shape).__setitem__, ...)
    counts = np.ravel(space.choices)
    offsets = np.cumsum(counts) - counts - np.ravel(space.start)

    def one_hot(value: Any) -> None:
        piece[...] = 0
        piece[offsets + np.ravel(value)] = 1

    return one_hot


class _Part:
    """One array of the action, as it is read from a view of the file's output."""

    def __init__(self, name: str, space: Space, output: str, role: str, values: np.ndarray) -> None:
        self.name, self.space = name, space
        self._output, self._role, self._values = output, role, values
        self._shape = (len(values), *space.shape)
        self._has_scores = role in roles.DISTRIBUTIONS and space.choices is not None
        self._is_float = is_float(space)
        self._is_bounded = self._is_float and np.isfinite([space.low, space.high]).all()
        if self._is_bounded:
            self._half_width = space.high / 2 - space.low / 2
            self._middle = space.high / 2 + space.low / 2

    def choose(self) -> np.ndarray:
        """The policy's own choice, before any rescaling."""
        values = self._values
        if self._has_scores and self.space.kind == "discrete":
            return values.argmax(1)
        if self._has_scores:
            each = np.split(values, np.cumsum(self.space.choices)[:-1], axis=1)
            return np.stack([scores.argmax(1) for scores in each], 1).reshape(self._shape)
        chosen = values.reshape(self._shape).astype(self.space.dtype)
        return np.tanh(chosen) if self._role == roles.TANH and self._is_float else chosen

    def for_env(self, chosen: np.ndarray) -> Any:
        if not self._is_float:
            return chosen.tolist() if self.space.kind == "discrete" else chosen
        if self._role not in (roles.RESCALED, roles.TANH, roles.CLIPPED):
            return chosen
        if self._role != roles.CLIPPED and self._is_bounded:
            chosen = self._middle + chosen * self._half_width
        return np.minimum(np.maximum(chosen, self.space.low), self.space.high)

    def check(self) -> None:
        values = self._values
        # A score of minus infinity is a masked action's.
        if not np.isfinite(values.max(1) if self._has_scores else values).all():
            raise RunFailed(
                f"The output {self._output} holds NaN or infinity, so it gives no action.",
                "Check the file's weights, and that it takes the observation as the env gives it.",
            )
        if self._has_scores or self._is_float:
            return
        is_action = values % 1 == 0
        if self.space.choices is not None:
            counted = values - np.ravel(self.space.start)
            is_action &= (counted >= 0) & (counted < np.ravel(self.space.choices))
        if not is_action.all():
            raise RunFailed(
                f"The output {self._output} holds {values[~is_action][0]:g}, which is no action "
                f"of {self.space}.",
                "Name the output that gives the action with --port.",
            )


def _action_parts(wiring: Wiring, engine: Engine) -> list[_Part]:
    actions = wiring.spaces.actions
    rows = {name: engine.outputs[name].reshape(engine.batch, -1) for name in wiring.outputs}
    if not wiring.distribution:
        outputs = {role: name for name, role in wiring.outputs.items()}
        return [_Part(n, space, outputs[n], n, rows[outputs[n]]) for n, space in actions]
    output, role = wiring.distribution
    pieces = np.split(rows[output], np.cumsum(widths_of(actions, wiring.has_spread))[:-1], axis=1)
    return [
        _Part(name, space, output, role, piece[:, : space.flat_size])
        for (name, space), piece in zip(actions, pieces, strict=True)
    ]
