"""What can be said of a layer without timing it."""

from dataclasses import dataclass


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
