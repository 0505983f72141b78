"""Build the closed loop of a lean backend."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import TypeVar

import numpy as np

from evaluator.backends.backend import ANY_BATCH, Calibration, Engines
from evaluator.backends.torch_model import TorchModel
from evaluator.errors import Unsupported
from evaluator.notes import Note
from evaluator.pipeline.network_loop import checked_network
from evaluator.pipeline.steps import Built, Pipeline
from evaluator.policy.agreement import Rollout, Tally, check_agent, replay
from evaluator.policy.lean_agent import LeanAgent, policy_graph
from evaluator.policy.lean_policy import LeanPolicy
from evaluator.policy.policy_graph import PolicyGraph

Made = TypeVar("Made")


def build_lean_loop(pipeline: Pipeline, size: int) -> Built:
    source, recordings, tally = pipeline.source, pipeline.recordings, Tally()
    policies = [recording.lean for recording in recordings.values() if recording.lean]
    if pipeline.job.explore and not all(lean.exploration for lean in policies):
        raise Unsupported("This policy explores in a way that only rllib can.", "Drop --explore.")
    first, fused = next(iter(recordings)), []
    needs_connectors = any(lean.custom and not lean.custom_preprocessor for lean in policies)
    if needs_connectors:
        networks = {name: checked_network(pipeline, name, size, tally) for name in recordings}
        engine = networks[first][1]
        built = pipeline.closed_loop(lambda: source.around(_fresh(networks), size), size)
    else:
        agents = {name: _checked_agents(pipeline, name, size, tally) for name in recordings}
        engine, fused = agents[first][1].engine, list(agents[first][1].covers)
        built = pipeline.closed_loop(lambda: source.combine(_fresh(agents), size), size)
    built.agreement = tally.report(pipeline.target, recordings[first].rollout.source)
    built.first_call_ns = engine.first_call_ns
    built.fused = fused if pipeline.setup.backend.fuses else []
    if custom := dict.fromkeys(name for lean in policies for name in lean.custom):
        extent = "RLlib's connector pipelines" if needs_connectors else "the connector itself"
        note = f"{', '.join(custom)} has no lean equivalent, so the lean backends run {extent}."
        built.notes.append(Note("custom-connector", note))
    return built


def _fresh(
    checked: Mapping[str, tuple[Callable[[int], Made], Made]],
) -> dict[str, Callable[[int], Made]]:
    """For one agent: each policy's maker, which then gives the same thing for the same size."""
    return {name: cache(make) for name, (make, _) in checked.items()}


def _checked_agents(
    pipeline: Pipeline, policy: str, size: int, tally: Tally
) -> tuple[Callable[[int], LeanAgent], LeanAgent]:
    """Only greedy actions can be compared, so an exploring policy is compiled twice."""
    greedy = _agents(pipeline, policy, size, explore=False)
    checked = greedy(size)
    with pipeline.timing("agreement_s"):
        check_agent(checked, pipeline.recordings[policy].rollout, pipeline.target, tally)
    acting = _agents(pipeline, policy, size, explore=True) if pipeline.job.explore else greedy
    return acting, checked


def _agents(
    pipeline: Pipeline, policy: str, size: int, explore: bool
) -> Callable[[int], LeanAgent]:
    recording, calibration = pipeline.recordings[policy], pipeline.calibration.get(policy)
    lean, batch = recording.lean, pipeline.source.fixed_batch(size)
    assert lean
    graph = policy_graph(lean, explore)
    model = TorchModel(graph, recording.cache_key)
    engines = pipeline.compile(model, batch, policy_calibration(lean, graph, calibration))
    return lambda rows: LeanAgent(lean, graph, engines(rows))


def policy_calibration(
    lean: LeanPolicy, graph: PolicyGraph, rollout: Rollout | None
) -> Calibration | None:
    def feeds(exact: Engines) -> Iterator[dict[str, np.ndarray]]:
        agent = LeanAgent(lean, graph, exact(ANY_BATCH))
        for moment in replay(agent, rollout.decisions if rollout else ()):
            yield moment.inputs

    return feeds if rollout else None
