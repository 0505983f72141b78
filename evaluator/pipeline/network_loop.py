"""Build the loop of the network alone."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from evaluator.backends.backend import ANY_BATCH, Engines
from evaluator.backends.engine import Engine
from evaluator.measure.loops import forward_loop
from evaluator.pipeline.steps import Built, Pipeline, Replayer
from evaluator.policy.agreement import Tally, check_network

#: How many different batches the loop cycles through.
VARIED_BATCHES = 64


def checked_network(
    pipeline: Pipeline, policy: str, size: int, tally: Tally
) -> tuple[Engines, Engine]:
    """One policy's network, compiled, and the engine whose agreement was added to `tally`."""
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
    return engines, engine


def build_network_loop(pipeline: Pipeline, size: int) -> Built:
    recording, tally = pipeline.chosen(pipeline.recordings), Tally()
    _, engine = checked_network(pipeline, pipeline.source.chosen, size, tally)
    batches = recording.rollout.batches(size, VARIED_BATCHES)
    loop = partial(forward_loop, engine, batches)
    return Built(
        loop,
        Replayer(lambda _: loop, lambda _: loop),  # it has no state, so it can warm itself
        tally.report(pipeline.target, recording.rollout.source),
        engine.first_call_ns,
        env_step_us=recording.env_step_us,
    )
