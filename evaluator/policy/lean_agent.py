"""The agent of the torch and ONNX backends: only the work that this policy needs."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tree

from evaluator.backends.engine import NEXT, NOISE, PREVIOUS_ACTION, REWARD, Engine, Port
from evaluator.measure.agent import Agent, Step
from evaluator.policy import feeders
from evaluator.policy.lean_policy import LeanPolicy
from evaluator.policy.policy_graph import PolicyGraph
from evaluator.policy.transforms import ChannelsLast, StackFrames


def policy_graph(lean: LeanPolicy, explore: bool, stack_on_host: bool = True) -> PolicyGraph:
    observation, transforms = lean.observation, lean.transforms
    if lean.custom:
        others = len(lean.memory) + lean.wants_action + lean.wants_reward
        observation, transforms = lean.network_ports[: len(lean.network_ports) - others], []
    elif stack_on_host and len(transforms) == 1 and isinstance(transforms[0], StackFrames):
        frame = observation[0]
        observation = [Port("planes", (transforms[0].frames, *frame.shape[:-1]), frame.dtype)]
        transforms = [ChannelsLast()]
    return PolicyGraph(lean, observation, transforms, explore)


def _in_turn(steps: Sequence[feeders.Feed]) -> feeders.Feed:
    def run_all(latest: Sequence[Step]) -> None:
        for step in steps:
            step(latest)

    return steps[0] if len(steps) == 1 else run_all


class LeanAgent(Agent):
    """Acts for a batch of envs through one engine, and keeps each env's state in its inputs."""

    def __init__(self, lean: LeanPolicy, graph: PolicyGraph, engine: Engine) -> None:
        self.lean, self.engine, self.covers = lean, engine, graph.covers
        #: What each row remembers between steps, and its value at the start of an episode.
        self.state = {name: engine.inputs[name] for name in graph.states}
        self._initial = {port.name: port.initial for port in graph.ports}
        self.rngs = [np.random.default_rng(row) for row in range(engine.batch)]
        self._source: feeders.CustomPreprocessor | None = None
        self.preprocess = self._preprocessing([engine.inputs[name] for name in graph.observed])
        self.forward = engine.compute
        self.postprocess = self._postprocessing(graph.states)

    def reset(self, slot: int, first: Step, seed: int) -> None:
        self.restore(slot, None)
        if NOISE in self.engine.inputs:
            self.rngs[slot] = noise_generator(seed)
        if self._source:
            self._source.reset(slot, first)

    def restore(self, row: int, saved: dict[str, np.ndarray] | None) -> None:
        for name, buffer in self.state.items():
            buffer[row] = (saved or self._initial)[name]

    def snapshot(self, row: int) -> dict[str, np.ndarray]:
        return {name: buffer[row].copy() for name, buffer in self.state.items()}

    def _preprocessing(self, buffers: list[np.ndarray]) -> feeders.Feed:
        lean, inputs, upload = self.lean, self.engine.inputs, self.engine.upload
        if lean.custom_preprocessor:
            self._source = source = lean.custom_preprocessor(self.engine.batch)
            self.observe = lambda slot, step: source.observe(slot, step, self._last_action(slot))
            steps = [feeders.through_custom(buffers, source)]
        elif "planes" in inputs:
            self.state["planes"] = inputs["planes"]
            steps = [feeders.stacking(inputs["planes"])]
        else:
            steps = [feeders.copying(buffers, lean.paths)]

        def feed_rewards(latest: Sequence[Step]) -> None:
            inputs[REWARD][:] = [step[1] for step in latest]

        def feed_noise(latest: Sequence[Step]) -> None:
            assert lean.exploration
            inputs[NOISE][:] = [lean.decoder.noise(rng, lean.exploration) for rng in self.rngs]

        if REWARD in inputs:
            steps.append(feed_rewards)
        if NOISE in inputs:
            steps.append(feed_noise)
        return _in_turn([*steps, lambda latest: upload()] if upload else steps)

    def _last_action(self, row: int) -> Any:
        decoder = self.lean.decoder
        arrays = decoder.unflatten(self.state[PREVIOUS_ACTION][row])
        return tree.unflatten_as(decoder.structure, [array[()] for array in arrays])

    def _postprocessing(self, states: list[str]) -> Callable[[], Sequence[Any]]:
        engine, decoder = self.engine, self.lean.decoder
        outputs = [engine.outputs[name] for name in decoder.names]
        # The env may keep an action, so it must not be a view of a buffer that is reused.
        readers: list[Callable[[], Any]] = [
            output.tolist if part.space.kind == "discrete" else output.copy
            for part, output in zip(decoder.parts, outputs, strict=True)
        ]

        def nested() -> list[Any]:
            columns = [read() for read in readers]
            return [tree.unflatten_as(decoder.structure, row) for row in zip(*columns, strict=True)]

        read = nested if tree.is_nested(decoder.structure) else readers[0]
        carries = [(engine.inputs[name], engine.outputs[NEXT + name]) for name in states]
        download = engine.download

        def finish() -> Sequence[Any]:
            if download:
                download()
            for state, following in carries:
                state[...] = following
            return read()

        return finish if download or carries else read


def noise_generator(seed: int) -> np.random.Generator:
    """A stream apart from the env's, which Gymnasium derives from the bare seed."""
    return np.random.default_rng([seed, 1])
