"""The size of an acting network, counted in torch or in its ONNX graph."""

from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from rleval.backends.backend import Model
from rleval.backends.engine import Target
from rleval.profiling.layers import Counts
from rleval.result.model import ModelSize

FP32_BYTES = 4
FP16_BYTES = 2


def size_of(networks: Callable[[], Sequence[Model]], precision: str) -> ModelSize | None:
    """None if they cannot be made or counted, which is no reason to fail a run."""
    try:
        return _combined([_size_at(network, precision) for network in networks()])
    except Exception:  # the user's network can raise anything
        return None


def _size_at(network: Model, precision: str) -> ModelSize:
    rows = network.smallest_batch
    feed = {port.name: port.buffer(rows) for port in network.ports}
    if network.is_torch:
        size = size_in_torch(network)
    else:
        size = size_in_onnx(network.as_onnx(rows), feed, rows)
    if size.bytes < FP32_BYTES * size.parameters:  # it was saved at a lower precision
        return size
    if precision == "fp16":
        size.bytes = FP16_BYTES * size.parameters
    elif precision == "int8":
        from rleval.backends.onnx.precision import to_int8

        # Which layers are quantized does not depend on the calibration.
        size.bytes = size_in_onnx(to_int8(network.as_onnx(rows), [feed]), feed, rows).bytes
    return size


def size_in_torch(network: Model) -> ModelSize:
    """For a checkpoint's network, which may not export."""
    from rleval.profiling.torch_counts import count_layers  # a bundle runs without torch

    return _total(count_layers(network.as_torch(Target("torch"))).values())


def size_in_onnx(model: bytes, feed: Mapping[str, np.ndarray], rows: int = 1) -> ModelSize:
    """`feed` is a batch of `rows` observations."""
    import onnx  # a run on torch need not load it

    from rleval.profiling.onnx_counts import count_nodes

    return _total(count_nodes(onnx.load_from_string(model), feed, rows))


def _combined(sizes: Sequence[ModelSize]) -> ModelSize:
    """Of several policies: all of them are loaded, and one acts on each observation."""
    flops = [size.flops for size in sizes if size.flops is not None]
    return ModelSize(
        parameters=sum(size.parameters for size in sizes),
        flops=max(flops) if len(flops) == len(sizes) else None,
        bytes=sum(size.bytes for size in sizes),
    )


def _total(counts: Iterable[Counts]) -> ModelSize:
    layers = list(counts)
    known = all(layer.flops_known for layer in layers)
    return ModelSize(
        parameters=sum(layer.parameters for layer in layers),
        flops=sum(layer.flops for layer in layers) if known else None,
        bytes=sum(layer.bytes for layer in layers),
    )
