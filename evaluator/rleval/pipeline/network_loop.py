"""Build the loop that times one network alone."""

from functools import partial
from typing import NamedTuple

from rleval.backends.backend import Engines, Model
from rleval.backends.engine import Engine
from rleval.measure.loops import forward_loop
from rleval.messages.errors import BadInput
from rleval.pipeline.steps import Built, Pipeline, Replayer
from rleval.policy import calibration
from rleval.policy.agreement import Tally, check_network
from rleval.policy.file_check import check_without_answers

#: How many different batches the loop cycles through.
VARIED_BATCHES = 64
#: For the inputs of one batch. The layers take several times as much.
MAX_BATCH_BYTES = 256 * 2**20


class CheckedNetwork(NamedTuple):
    engines: Engines
    #: The one of them that was checked.
    engine: Engine


def network_loop(pipeline: Pipeline, size: int) -> Built:
    recording = pipeline.chosen(pipeline.recordings)
    check_batch_size(recording.network, size)
    tally = Tally()
    engine = checked_network(pipeline, pipeline.source.chosen, size, size, tally).engine
    batches = (recording.timed_on or recording.rollout).batches(size, VARIED_BATCHES)
    loop = partial(forward_loop, engine, batches)
    return Built(
        loop,
        Replayer(lambda _: loop, lambda _: loop),  # it has no state, so it can warm itself
        tally.report(pipeline.target, recording.rollout.source) if tally.samples else None,
        engine.first_call_ns,
        env_step_us=recording.env_step_us,
    )


def checked_network(
    pipeline: Pipeline, policy: str, size: int, compiled_for: int | None, tally: Tally
) -> CheckedNetwork:
    """Compiles one policy's network, and adds its agreement at this batch size to `tally`."""
    recording = pipeline.recordings[policy]
    feeds = calibration.for_network(recording.network, pipeline.calibration.get(policy))
    engines = pipeline.compile(recording.network, compiled_for, feeds)
    engine = engines(size)
    with pipeline.timing("agreement_s"):
        if recording.rollout.outputs:
            check_network(engine, recording, pipeline.target, tally)
        else:
            check_without_answers(engine, recording, pipeline.target)
    return CheckedNetwork(engines, engine)


def check_batch_size(network: Model, size: int) -> None:
    row_bytes = sum(port.buffer(1).nbytes for port in network.ports)
    if size > 1 and size * row_bytes > MAX_BATCH_BYTES:
        raise BadInput(
            f"--batch-size {size} takes {size * row_bytes / 2**20:,.0f} MiB for its inputs alone, "
            f"and the limit is {MAX_BATCH_BYTES // 2**20} MiB.",
            f"For this network, give {max(1, MAX_BATCH_BYTES // row_bytes)} or less.",
        )
