"""The inputs that int8 is calibrated on: what a graph gets while it plays recorded steps."""

from collections.abc import Iterator

import numpy as np

from rleval.backends.backend import ANY_BATCH, Calibration, Engines, Model
from rleval.policy.acting import ActingGraph, GraphAgent
from rleval.policy.agreement import replay
from rleval.policy.recording import Rollout


def for_network(network: Model, rollout: Rollout | None) -> Calibration | None:
    if rollout is None:
        return None

    def feeds(exact: Engines) -> Iterator[dict[str, np.ndarray]]:
        names = [port.name for port in network.ports]
        for arrays in rollout.batches(ANY_BATCH):
            yield dict(zip(names, arrays, strict=True))

    return feeds


def for_policy(graph: ActingGraph, rollout: Rollout | None) -> Calibration | None:
    if rollout is None or not rollout.decisions:  # a bare network is its own whole policy
        return for_network(graph.model, rollout)

    def feeds(exact: Engines) -> Iterator[dict[str, np.ndarray]]:
        for moment in replay(GraphAgent(graph, exact(ANY_BATCH)), rollout.decisions):
            yield moment.inputs

    return feeds
