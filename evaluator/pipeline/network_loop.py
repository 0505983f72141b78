"""Build the loop of the network alone."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from evaluator.backends.backend import ANY_BATCH, Calibration, Engines, Model
from evaluator.backends.engine import Engine
from evaluator.errors import BadInput
from evaluator.measure.loops import forward_loop
from evaluator.pipeline.file_check import check_without_answers
from evaluator.pipeline.steps import Built, Pipeline, Replayer
from evaluator.policy.agreement import Rollout, Tally, check_network

#: How many different batches the loop cycles through.
VARIED_BATCHES = 64
#: For the inputs of one batch. The layers take several times as much.
MAX_BATCH_BYTES = 256 * 2**20


def checked_network(
    pipeline: Pipeline, policy: str, size: int, tally: Tally
) -> tuple[Engines, Engine]:
    """One policy's network, compiled, and the engine whose agreement was added to `tally`."""
    recording, calibration = pipeline.recordings[policy], pipeline.calibration.get(policy)
    batch = pipeline.source.fixed_batch(size) if pipeline.setup.scenario.closed_loop else size
    network, rollout = recording.network, recording.rollout
    engines = pipeline.compile(network, batch, network_calibration(network, calibration))
    engine = engines(size)
    with pipeline.timing("agreement_s"):
        if rollout.outputs:
            check_network(engine, rollout, recording.segments, pipeline.target, tally)
        else:
            check_without_answers(engine, network, rollout, pipeline.target)
    return engines, engine


def network_calibration(network: Model, rollout: Rollout | None) -> Calibration | None:
    def feeds(_: Engines) -> Iterator[dict[str, np.ndarray]]:
        names = [port.name for port in network.ports]
        for arrays in rollout.batches(ANY_BATCH) if rollout else ():
            yield dict(zip(names, arrays, strict=True))

    return feeds if rollout else None


def _check_batch_size(network: Model, size: int) -> None:
    row_bytes = sum(port.buffer(1).nbytes for port in network.ports)
    if size > 1 and size * row_bytes > MAX_BATCH_BYTES:
        raise BadInput(
            f"--batch-size {size} takes {size * row_bytes / 2**20:,.0f} MiB for its inputs alone, "
            f"and the limit is {MAX_BATCH_BYTES // 2**20} MiB.",
            f"For this network, give {max(1, MAX_BATCH_BYTES // row_bytes)} or less.",
        )


def build_network_loop(pipeline: Pipeline, size: int) -> Built:
    recording, tally = pipeline.chosen(pipeline.recordings), Tally()
    _check_batch_size(recording.network, size)
    _, engine = checked_network(pipeline, pipeline.source.chosen, size, tally)
    batches = (recording.timed_on or recording.rollout).batches(size, VARIED_BATCHES)
    loop = partial(forward_loop, engine, batches)
    return Built(
        loop,
        Replayer(lambda _: loop, lambda _: loop),  # it has no state, so it can warm itself
        tally.report(pipeline.target, recording.rollout.source) if tally.samples else None,
        engine.first_call_ns,
        env_step_us=recording.env_step_us,
    )
