"""How a network's output splits into choices, in a form that a bundle can store without torch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Segment(NamedTuple):
    """`width` outputs: scores to choose among, or `values` action numbers and their spreads."""

    width: int
    values: int = 0
    #: How far apart the lowest and highest of those numbers can be, where that is known.
    span: float = math.inf


def decide(segments: Sequence[Segment], outputs: np.ndarray) -> tuple[list[np.ndarray], float]:
    """The greedy choices in one row of outputs, and how close the nearest came to flipping."""
    choices = []
    margin = math.inf
    start = 0
    for width, values, _ in segments:
        part = outputs[start : start + width].astype(np.float64)
        start += width
        choices.append(part[:values] if values else np.asarray(part.argmax()))
        if not values and width > 1:
            margin = min(margin, float(np.diff(np.sort(part)[-2:])[0]))
    return choices, margin
