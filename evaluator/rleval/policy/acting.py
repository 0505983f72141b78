"""Play a whole policy that is one graph, on any lean backend. This needs only numpy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rleval.backends.backend import Model
from rleval.backends.engine import NEXT, NOISE, PREVIOUS_ACTION, REWARD, Engine
from rleval.inputs.array_names import KeyPath, filled, paths_in
from rleval.measure.agent import Agent, Step
from rleval.measure.ledger import Ledger
from rleval.policy import feeders

#: The input that holds the last few frames, where the agent stacks them outside the graph.
PLANES = "planes"


@dataclass(frozen=True)
class ActingGraph:
    """A graph from observation to action, and how an env's values map to its inputs and outputs."""

    model: Model
    #: The inputs that take the observation, each with the keys that lead to its array.
    observed: Mapping[str, KeyPath]
    #: The action, with an output's name in place of each array. None stands for all the outputs.
    action: Any = None
    #: By the name of each array of the action, the range of its numbers.
    spans: Mapping[str, Any] = field(default_factory=dict)
    #: The inputs that get the output NEXT + their name at the next step.
    states: Sequence[str] = ()
    takes_reward: bool = False
    stacks_frames: bool = False
    #: The phases beside `forward` that have work inside the graph.
    fused: Sequence[str] = ()
    #: For an exploring policy: draws what the input NOISE gets.
    noise: Callable[[np.random.Generator], np.ndarray] | None = None
    #: For a custom connector: makes what runs it for so many envs.
    custom_preprocessor: Callable[[int], feeders.CustomPreprocessor] | None = None
    #: Turns the state PREVIOUS_ACTION into the action that such a connector is told of.
    as_action: Callable[[np.ndarray], Any] = np.array


class WholePolicy(ABC):
    """A policy from the env's observation to the env's action."""

    #: The connectors that have no lean equivalent, by name.
    custom_connectors: Sequence[str] = ()
    #: Whether those run only inside RLlib's pipelines. There is then no graph of the whole policy.
    needs_rllib_pipelines = False
    can_explore = False

    @abstractmethod
    def graph(self, explore: bool) -> ActingGraph: ...


class ExportedPolicy(WholePolicy):
    """One that was saved as a graph."""

    def __init__(self, graph: ActingGraph) -> None:
        self._graph = graph

    def graph(self, explore: bool) -> ActingGraph:
        return self._graph


class GraphAgent(Agent):
    """Acts for a batch of envs through one engine, and keeps each env's state in its inputs.

    The three stages are put together once, from only the steps that this graph needs.
    """

    def __init__(self, graph: ActingGraph, engine: Engine) -> None:
        self.graph = graph
        self.engine = engine
        self._ports = {port.name: port for port in graph.model.ports}
        #: What each env remembers between steps, a row for each.
        self.state = {name: engine.inputs[name] for name in graph.states}
        self.generators = [np.random.default_rng(row) for row in range(engine.batch)]
        self._custom = graph.custom_preprocessor and graph.custom_preprocessor(engine.batch)
        if self._custom:
            self.observe = self._tell_custom_preprocessor
            self.sees_last_observation = self._custom.keeps_state
        self.preprocess = self._preprocessing()
        self.forward = engine.compute
        self.postprocess = self._postprocessing()

    def begin(self, ledger: Ledger) -> None:
        super().begin(ledger)
        if self._custom:
            self._custom.begin(ledger.work.resumes)

    def reset(self, slot: int, first: Step, seed: int) -> None:
        if self._custom:
            self._custom.reset(slot, first, self._last_action(slot))
        self.restore(slot, None)
        if self.graph.noise:
            self.generators[slot] = noise_generator(seed)

    def snapshot(self, row: int) -> dict[str, np.ndarray]:
        return {name: buffer[row].copy() for name, buffer in self.state.items()}

    def restore(self, row: int, snapshot: dict[str, np.ndarray] | None) -> None:
        """Without a snapshot, the row gets the state at the start of an episode."""
        for name, buffer in self.state.items():
            buffer[row] = snapshot[name] if snapshot else self._ports[name].initial

    def plain_input(self) -> np.ndarray | None:
        """The observations' buffer, if each is one array and nothing else has to be fed."""
        graph = self.graph
        if self._custom or graph.stacks_frames or graph.takes_reward or graph.noise:
            return None
        return self._observation_buffers()[0] if list(graph.observed.values()) == [()] else None

    def _observation_buffers(self) -> list[np.ndarray]:
        return [self._ports[name].by_row(self.engine.inputs[name]) for name in self.graph.observed]

    def _tell_custom_preprocessor(self, slot: int, step: Step) -> None:
        assert self._custom
        self._custom.observe(slot, step, self._last_action(slot))

    def _last_action(self, slot: int) -> Any:
        return self.graph.as_action(self.state[PREVIOUS_ACTION][slot])

    def _preprocessing(self) -> feeders.Feed:
        inputs = self.engine.inputs
        noise = self.graph.noise
        upload = self.engine.upload
        steps = [self._feeding_observations()]

        def feed_rewards(latest: Sequence[Step]) -> None:
            inputs[REWARD][:] = [step[1] for step in latest]

        def feed_noise(latest: Sequence[Step]) -> None:
            assert noise
            inputs[NOISE][:] = [noise(generator) for generator in self.generators]

        if self.graph.takes_reward:
            steps.append(feed_rewards)
        if noise:
            steps.append(feed_noise)
        if upload:
            steps.append(lambda latest: upload())
        return feeders.in_turn(steps)

    def _feeding_observations(self) -> feeders.Feed:
        inputs = self.engine.inputs
        buffers = self._observation_buffers()
        if self._custom:
            return feeders.through_custom(buffers, self._custom)
        if self.graph.stacks_frames:
            self.state[PLANES] = inputs[PLANES]
            return feeders.stacking(inputs[PLANES])
        return feeders.copying(buffers, list(self.graph.observed.values()))

    def _postprocessing(self) -> Callable[[], Sequence[Any]]:
        engine = self.engine
        download = self.engine.download
        read = self._reading_actions()
        carries = [(engine.inputs[name], engine.outputs[NEXT + name]) for name in self.graph.states]

        def finish() -> Sequence[Any]:
            if download:
                download()
            for state, following in carries:
                state[...] = following
            return read()

        return finish if download or carries else read

    def _reading_actions(self) -> Callable[[], Sequence[Any]]:
        """An env may keep an action, so it must not be a view of a buffer that is used again."""
        names = self.graph.action
        outputs = self.engine.outputs
        rows = range(self.engine.batch)
        if names is None:
            return lambda: [[output.copy() for output in outputs.values()]] * len(rows)
        readers = {name: _reader(outputs[name]) for name, _ in paths_in(names)}

        def read_nested() -> list[Any]:
            arrays = {name: read() for name, read in readers.items()}
            return [filled(names, arrays, row) for row in rows]

        return readers[names] if isinstance(names, str) else read_nested


def _reader(output: np.ndarray) -> Callable[[], Any]:
    is_choice = output.ndim == 1 and output.dtype.kind == "i"
    return output.tolist if is_choice else output.copy


def noise_generator(seed: int) -> np.random.Generator:
    """A stream apart from the env's, which Gymnasium derives from the bare seed."""
    return np.random.default_rng([seed, 1])
