"""Plays policy.onnx, whose graph does everything but carry the state. Needs only numpy."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from evaluator.backends.backend import Model
from evaluator.backends.engine import NEXT, REWARD, STATE, Engine
from evaluator.measure.agent import Agent, Step
from evaluator.policy import feeders

Path = tuple[Any, ...]


@dataclass(frozen=True)
class ExportedPolicy:
    """A bundle's policy.onnx, and how an env's values map to its inputs and outputs."""

    model: Model
    #: An observation and an action as the env has them, with each array's name in its place.
    observation: Any
    action: Any
    #: By the name of each array of the action, the range of its numbers.
    spans: Mapping[str, Any]
    #: The recorded steps before this one went into a calibration, so they prove nothing.
    checked_from: int = 0
    #: False if the recorded outputs may be in another order than the steps. The first release
    #: saved them so where several agents played.
    in_order: bool = True


def paths_in(names: Any, path: Path = ()) -> Iterator[tuple[str, Path]]:
    """Each name, with the keys that lead to it."""
    if isinstance(names, str):
        yield names, path
        return
    for key, child in names.items() if isinstance(names, dict) else enumerate(names):
        yield from paths_in(child, (*path, key))


def filled(names: Any, values: Mapping[str, Any], row: int) -> Any:
    """`names`, with one row of its value in place of each name."""
    if isinstance(names, str):
        return values[names][row]
    if isinstance(names, dict):
        return {key: filled(child, values, row) for key, child in names.items()}
    return tuple(filled(child, values, row) for child in names)


class BundleAgent(Agent):
    """Acts for a batch of envs as a deployment would: one call, then the state is fed back."""

    def __init__(self, policy: ExportedPolicy, engine: Engine) -> None:
        self.engine, self._policy = engine, policy
        self._initial = {p.name: p.initial for p in policy.model.ports if p.name.startswith(STATE)}
        self.state = {name: engine.inputs[name] for name in self._initial}
        self.preprocess, self.forward = self._preprocessing(), engine.compute
        self.postprocess = self._postprocessing()

    def reset(self, slot: int, first: Step, seed: int) -> None:
        for name, buffer in self.state.items():
            buffer[slot] = self._initial[name]

    def _preprocessing(self) -> feeders.Feed:
        paths, inputs = dict(paths_in(self._policy.observation)), self.engine.inputs
        copy = feeders.copying([inputs[name] for name in paths], list(paths.values()))
        rewards, upload = inputs.get(REWARD), self.engine.upload

        def feed(latest: Sequence[Step]) -> None:
            copy(latest)
            if rewards is not None:
                rewards[:] = [step[1] for step in latest]
            if upload:
                upload()

        return feed if upload or rewards is not None else copy

    def _postprocessing(self) -> Callable[[], Sequence[Any]]:
        engine, names = self.engine, self._policy.action
        readers = {name: _reader(engine.outputs[name]) for name, _ in paths_in(names)}
        carries = [(buffer, engine.outputs[NEXT + name]) for name, buffer in self.state.items()]

        def nested() -> list[Any]:
            columns = {name: read() for name, read in readers.items()}
            return [filled(names, columns, row) for row in range(engine.batch)]

        read, download = readers[names] if isinstance(names, str) else nested, engine.download

        def finish() -> Sequence[Any]:
            if download:
                download()
            for state, following in carries:
                state[...] = following
            return read()

        return finish if download or carries else read


def _reader(output: np.ndarray) -> Callable[[], Sequence[Any]]:
    """The env may keep an action, so it must not be a view of a buffer that is reused."""
    is_choice = output.ndim == 1 and output.dtype.kind == "i"
    read: Callable[[], Any] = output.tolist if is_choice else output.copy
    return read
