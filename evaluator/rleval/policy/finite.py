"""Refuse network outputs that are not numbers. An argmax would silently make them action 0."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from rleval.messages.errors import RunFailed
from rleval.policy.segments import Segment


def not_finite_in_rllib() -> RunFailed:
    return RunFailed(
        "The network's outputs in RLlib are NaN or infinite, so its actions mean nothing.",
        "Check that the env's observations are finite. If they are, training diverged: use an "
        "earlier checkpoint.",
    )


def check_rllib_outputs(outputs: Iterable[np.ndarray]) -> None:
    """Quick enough for every step. Single scores of minus infinity are masked actions."""
    for array in outputs:
        if not math.isfinite(array.max()):
            raise not_finite_in_rllib()


def all_finite(segments: Sequence[Segment], outputs: Sequence[np.ndarray]) -> bool:
    """For one row of the network's outputs and memory. A choice needs one unmasked action."""
    scores, *memory = outputs
    start = 0
    for segment in segments:
        part = scores[start : start + segment.width]
        start += segment.width
        if not (np.isfinite(part).all() if segment.values else math.isfinite(part.max())):
            return False
    return all(np.isfinite(array).all() for array in memory)
