"""What the layer counters and profilers of both runtimes share."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass

from rleval.result.profile import Layer

#: The row for the forward pass's time that belongs to no layer.
BETWEEN_LAYERS = "(between layers)"
WARM_UP_PASSES = 10
MIN_PASSES = 20
MAX_PASSES = 2000
SECONDS = 1.0


@dataclass
class Counts:
    """For one observation. A layer's own work, without that of the layers inside it."""

    parameters: int = 0
    #: Of matrix products and convolutions, at 2 for each multiply-add.
    flops: int = 0
    flops_known: bool = True
    #: What the parameters take.
    bytes: int = 0
    #: With the batch axis, at batch size 1.
    output_shape: list[int] | None = None


@dataclass(frozen=True)
class LayerTimes:
    layers: list[Layer]
    #: The median forward pass with no profiler attached, to hold the layers' sum against.
    forward_us: float


def passes_for(forward: Callable[[], object]) -> int:
    """Warm `forward` up, and say how many calls to it fill the time."""
    fastest = min(timeit.repeat(forward, number=1, repeat=WARM_UP_PASSES))
    return max(MIN_PASSES, min(MAX_PASSES, int(SECONDS / fastest)))
