"""A policy that answers batches of any size, and keeps a state for each of many agents."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rleval.measure.agent import Step
from rleval.measure.serving import Stages
from rleval.policy import feeders
from rleval.policy.acting import GraphAgent

#: Far beyond any cache, so that the state of still more agents would be no slower to reach.
MOST_STATE_BYTES = 128 * 2**20
#: From this size on, sizes double on a CPU too, which bounds the memory of their buffers.
DOUBLING_FROM = 256


def batch_sizes(largest: int, on_gpu: bool) -> list[int]:
    """Each size has buffers of its own, so a batch is filled up to the next of these.

    That costs a CPU under a quarter more rows. A GPU hardly notices, but records a graph for each.
    """
    sizes = [1]
    while (size := sizes[-1]) < largest:
        doubles = on_gpu or size >= DOUBLING_FROM
        step = size if doubles else 2 ** max(size.bit_length() - 3, 0)
        sizes.append(min(size + step, largest))
    return sizes


class PolicyServer:
    """See `measure.serving.Server`."""

    def __init__(self, by_size: Sequence[GraphAgent], steps: Sequence[Step]) -> None:
        """`by_size` is in rising order. The requests hold these steps, in turn."""
        largest = by_size[-1]
        wrapped = [steps[i % len(steps)] for i in range(len(steps) + largest.engine.batch)]
        self.requests: Sequence[Step] | np.ndarray = wrapped
        if largest.engine.batch > 1 and (buffer := largest.plain_input()) is not None:
            self.requests = np.empty((len(wrapped), *buffer.shape[1:]), buffer.dtype)
            feeders.copying([self.requests], [()])(wrapped)
        self.stages: list[Stages] = []
        #: For each array of the state: a row for each agent.
        self._tables: list[np.ndarray] = []
        for agent in by_size:
            rows = agent.engine.batch
            for row in range(rows):
                agent.reset(row, steps[0], 0)
            self.stages += [self._stages_of(agent)] * (rows - len(self.stages))
        self._initial = list(by_size[0].snapshot(0).values())

    def admit(self, agents: int) -> int:
        if not self._initial:
            return agents
        row_bytes = sum(state.nbytes for state in self._initial)
        kept = min(agents, max(MOST_STATE_BYTES // max(row_bytes, 1), len(self.stages)))
        self._tables.clear()
        self._tables += [np.repeat(state[None], kept, 0) for state in self._initial]
        return kept

    def _stages_of(self, agent: GraphAgent) -> Stages:
        tables = self._tables
        buffers = list(agent.state.values())

        def recall(agents: np.ndarray) -> None:
            for table, buffer in zip(tables, buffers, strict=True):
                table.take(agents, 0, buffer[: len(agents)], "clip")  # "raise" would copy twice

        def remember(agents: np.ndarray) -> None:
            for table, buffer in zip(tables, buffers, strict=True):
                table[agents] = buffer[: len(agents)]

        preprocess = self._preprocessing(agent)
        stages = Stages(agent.engine.batch, preprocess, agent.forward, agent.postprocess)
        return stages._replace(recall=recall, remember=remember) if buffers else stages

    def _preprocessing(self, agent: GraphAgent) -> Callable[[Any], None]:
        buffer: Any = agent.plain_input()
        upload = agent.engine.upload

        def in_one_copy(observations: np.ndarray) -> None:
            buffer[...] = observations
            if upload:
                upload()

        def through_custom_connector(latest: Sequence[Step]) -> None:
            assert agent.observe
            for row, step in enumerate(latest):
                agent.observe(row, copy.deepcopy(step))  # a connector may rewrite its input
            agent.preprocess(latest)

        if isinstance(self.requests, np.ndarray):
            return in_one_copy
        return through_custom_connector if agent.observe else agent.preprocess
