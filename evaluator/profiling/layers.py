"""What the layer profilers of both runtimes share."""

import timeit
from collections.abc import Callable
from dataclasses import dataclass

from evaluator.result.profile import Layer

#: The row for the forward pass's time that belongs to no layer.
BETWEEN_LAYERS = "(between layers)"
WARM_UP_PASSES = 10
MIN_PASSES = 20
MAX_PASSES = 2000
SECONDS = 1.0


@dataclass(frozen=True)
class LayerTimes:
    layers: list[Layer]
    #: The median forward pass with no profiler attached, to hold the layers' sum against.
    forward_us: float


def passes_for(forward: Callable[[], object]) -> int:
    """Warm `forward` up, and say how many calls to it fill the time."""
    fastest = min(timeit.repeat(forward, number=1, repeat=WARM_UP_PASSES))
    return max(MIN_PASSES, min(MAX_PASSES, int(SECONDS / fastest)))
