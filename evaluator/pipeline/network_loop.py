"""Build the loop of the network alone."""

from collections.abc import Iterator

import numpy as np

from evaluator.backends.backend import ANY_BATCH, Engines
from evaluator.measure.loops import forward_loop
from evaluator.pipeline.steps import Built, Pipeline
from evaluator.policy.agreement import Tally, check_network

#: How many different batches the loop cycles through.
VARIED_BATCHES = 64


def checked_network(pipeline: Pipeline, policy: str, size: int, tally: Tally) -> Engines:
    """One policy's network, compiled, with its agreement at this batch size added to `tally`."""
    recording, calibration = pipeline.recordings[policy], pipeline.calibration.get(policy)
    batch = pipeline.source.fixed_batch(size) if pipeline.setup.scenario.closed_loop else size

    def feeds(_: Engines) -> Iterator[dict[str, np.ndarray]]:
        names = [port.name for port in recording.network.ports]
        for arrays in calibration.batches(ANY_BATCH) if calibration else ():
            yield dict(zip(names, arrays, strict=True))

    engines = pipeline.compile(recording.network, batch, feeds if calibration else None)
    engine = engines(size)
    with pipeline.timing("agreement_s"):
        check_network(engine, recording.rollout, recording.segments, pipeline.target, tally)
    return engines


def build_network_loop(pipeline: Pipeline, size: int) -> Built:
    recording, tally = pipeline.chosen(pipeline.recordings), Tally()
    engine = checked_network(pipeline, pipeline.source.chosen, size, tally)(size)
    batches = recording.rollout.batches(size, VARIED_BATCHES)
    return Built(
        lambda ledger: lambda _: forward_loop(engine, batches, ledger),
        tally.report(pipeline.target, recording.rollout.source),
        engine.first_call_ns,
        env_step_us=recording.env_step_us,
    )
