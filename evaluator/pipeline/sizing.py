"""The size of the network that a run acts with."""

from collections.abc import Callable, Sequence

from evaluator.backends.backend import Model
from evaluator.checkpoint.spec import Checkpoint
from evaluator.profiling.model_size import combined, size_in_onnx, size_in_torch
from evaluator.result.model import ModelSize
from evaluator.sources.onnx_file import OnnxFile
from evaluator.sources.spec import Saved

FP32_BYTES, FP16_BYTES = 4, 2


def size_of(
    networks: Callable[[], Sequence[Model]], saved: Saved, precision: str
) -> ModelSize | None:
    """None if they cannot be made or counted, which is no reason to fail a run."""
    try:
        return combined([_size(network, saved, precision) for network in networks()])
    except Exception:  # the user's network can raise anything
        return None


def smallest_batch(saved: Saved) -> int:
    """An ONNX file may run at one batch size only."""
    return (saved.batch or 1) if isinstance(saved, OnnxFile) else 1


def _size(network: Model, saved: Saved, precision: str) -> ModelSize:
    rows = smallest_batch(saved)
    feed = {port.name: port.buffer(rows) for port in network.ports}
    if isinstance(saved, Checkpoint):
        size = size_in_torch(network)
    else:
        size = size_in_onnx(network.as_onnx(rows), feed, rows)
    if size.bytes < FP32_BYTES * size.parameters:  # it was saved at a lower precision
        return size
    if precision == "fp16":
        size.bytes = FP16_BYTES * size.parameters
    elif precision == "int8":
        from evaluator.backends.precision import to_int8

        # Which layers are quantized does not depend on the calibration.
        size.bytes = size_in_onnx(to_int8(network.as_onnx(rows), [feed]), feed, rows).bytes
    return size
