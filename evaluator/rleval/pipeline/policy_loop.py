"""Build the loops in which whole policies play episodes."""

from collections.abc import Callable
from functools import cache

from rleval.measure.agent import Agent
from rleval.messages.errors import Unsupported
from rleval.messages.notes import Note
from rleval.pipeline.network_loop import checked_network
from rleval.pipeline.steps import Built, Pipeline
from rleval.policy import calibration
from rleval.policy.acting import GraphAgent
from rleval.policy.agreement import Tally, check_agent
from rleval.policy.file_check import check_without_answers


def sampler_loop(pipeline: Pipeline, size: int) -> Built:
    """RLlib's own sampler over `size` envs."""
    inputs = pipeline.source.inputs
    envs = inputs.several(size)
    return Built(inputs.playing(pipeline.rllib.sampler(size), envs), envs=envs)


def policy_loop(pipeline: Pipeline, size: int) -> Built:
    """rleval's own loop over `size` envs, with the backend's agent in it."""
    if not pipeline.runtime.backend.lean:
        return pipeline.closed_loop(pipeline.rllib.serial_agent, size)
    policies = [recording.policy for recording in pipeline.recordings.values()]
    if pipeline.job.explore and not all(policy.can_explore for policy in policies):
        raise Unsupported("This policy explores in a way that only rllib can.", "Drop --explore.")
    tally = Tally()
    if pipeline.source.scripted or any(policy.needs_rllib_pipelines for policy in policies):
        built = _networks_in_rllib_pipelines(pipeline, size, tally)
        what_runs = "RLlib's connector pipelines"
    else:
        built = _whole_graphs(pipeline, size, tally)
        what_runs = "the connector itself"
    if tally.samples:
        first = next(iter(pipeline.recordings.values()))
        built.agreement = tally.report(pipeline.target, first.rollout.source)
    if custom := dict.fromkeys(name for policy in policies for name in policy.custom_connectors):
        note = (
            f"rleval has no faster form of {', '.join(custom)}, so every backend runs {what_runs}."
        )
        built.notes.append(Note("custom-connector", note))
    return built


def _networks_in_rllib_pipelines(pipeline: Pipeline, size: int, tally: Tally) -> Built:
    checked = {
        policy: checked_network(pipeline, policy, size, pipeline.batch_of(size), tally)
        for policy in pipeline.recordings
    }

    def new_agent() -> Agent:
        return pipeline.rllib.around({k: cache(each.engines) for k, each in checked.items()}, size)

    built = pipeline.closed_loop(new_agent, size)
    built.first_call_ns = next(iter(checked.values())).engine.first_call_ns
    return built


def _whole_graphs(pipeline: Pipeline, size: int, tally: Tally) -> Built:
    makers = {}
    checked = []
    batch = pipeline.batch_of(size)
    for policy in pipeline.recordings:
        makers[policy] = agent_maker(pipeline, policy, batch, explore=False)
        checked.append(checked_agent(makers[policy](size), pipeline, policy, tally))
        if pipeline.job.explore:  # only greedy actions can be checked, so it is compiled twice
            makers[policy] = agent_maker(pipeline, policy, batch, explore=True)

    def new_agent() -> Agent:
        # With the cache, the same batch size gets the same agent again.
        return pipeline.source.combine({k: cache(make) for k, make in makers.items()}, size)

    built = pipeline.closed_loop(new_agent, size)
    describe_graph(built, checked[0], pipeline)
    return built


def describe_graph(built: Built, agent: GraphAgent, pipeline: Pipeline) -> None:
    built.first_call_ns = agent.engine.first_call_ns
    if pipeline.runtime.backend.fuses:
        built.fused = list(agent.graph.fused)


def agent_maker(
    pipeline: Pipeline, policy: str, batch: int | None, explore: bool
) -> Callable[[int], GraphAgent]:
    """Compiles the policy for this batch size, or for any. The result makes an agent for a size."""
    graph = pipeline.recordings[policy].policy.graph(explore)
    feeds = calibration.for_policy(graph, pipeline.calibration.get(policy))
    engines = pipeline.compile(graph.model, batch, feeds)
    return lambda rows: GraphAgent(graph, engines(rows))


def checked_agent(agent: GraphAgent, pipeline: Pipeline, policy: str, tally: Tally) -> GraphAgent:
    recording = pipeline.recordings[policy]
    with pipeline.timing("agreement_s"):
        if recording.rollout.decisions:
            check_agent(agent, recording, pipeline.target, tally)
        else:
            check_without_answers(agent.engine, recording, pipeline.target)
    return agent
