"""Build the loop in which one policy answers requests."""

from functools import partial

from rleval.measure.agent import Step
from rleval.measure.replay import random_tape
from rleval.measure.serving import serving_loop
from rleval.messages.errors import Unsupported
from rleval.messages.notes import Note
from rleval.pipeline.network_loop import check_batch_size
from rleval.pipeline.policy_loop import agent_maker, checked_agent, describe_graph
from rleval.pipeline.steps import Built, Pipeline
from rleval.policy.agreement import Tally
from rleval.policy.recording import Recording
from rleval.policy.serving import PolicyServer, batch_sizes


def server_loop(pipeline: Pipeline, largest: int) -> Built:
    policy = pipeline.source.chosen
    recording = pipeline.chosen(pipeline.recordings)
    custom = ", ".join(recording.policy.custom_connectors)
    if recording.policy.needs_rllib_pipelines:
        raise Unsupported(
            f"The connector {custom} runs only in RLlib's pipelines, whose batches are whole envs.",
            "Move its work into the env or the model. `rleval throughput` times it as it is.",
        )
    check_batch_size(recording.network, largest)
    is_fixed = pipeline.saved.batch or largest == 1
    sizes = [largest] if is_fixed else batch_sizes(largest, pipeline.target.on_gpu)
    make = agent_maker(pipeline, policy, largest if is_fixed else None, explore=False)
    by_size = [make(size) for size in sizes]
    tally = Tally()
    checked_agent(by_size[-1], pipeline, policy, tally)
    built = Built(partial(serving_loop, PolicyServer(by_size, _requests(pipeline, recording))))
    describe_graph(built, by_size[0], pipeline)
    if tally.samples:
        built.agreement = tally.report(pipeline.target, recording.rollout.source)
    if custom:
        note = f"rleval has no faster form of {custom}, so the server runs the connector itself."
        built.notes.append(Note("custom-connector", note))
        note = (
            f"Any history that {custom} reads is kept for each row of a batch, and not for each "
            "agent. If it reads one, the actions differ from those of a real server."
        )
        built.notes.append(Note("history-by-row", note))
    return built


def _requests(pipeline: Pipeline, recording: Recording) -> list[Step]:
    """What the agents send. Their episodes never end."""
    steps = [decision.step for decision in recording.rollout.decisions]
    if pipeline.job.logged or not steps:
        tape = random_tape(pipeline.source.inputs.one(), pipeline.job.work.seed)
        steps = [step for episode in tape for step in episode]
    return [(observation, reward, False, False, info) for observation, reward, _, _, info in steps]
