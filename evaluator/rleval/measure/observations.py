"""Check what an env returns. A policy answers a broken observation with an arbitrary action."""

import math
from typing import Any

import numpy as np


class EnvFault(ValueError):
    """The env returned something that no policy can act on."""


def declared_sizes(space: Any) -> Any:
    """How many numbers each array of the space has, nested as the space is. None if unknown."""
    children = getattr(space, "spaces", space)
    if isinstance(children, dict):
        return {key: declared_sizes(child) for key, child in children.items()}
    if isinstance(children, tuple):
        return tuple(map(declared_sizes, children))
    shape = getattr(space, "shape", None)
    return math.prod(shape) if shape else None


def check_observation(value: Any, sizes: Any, nested: bool = False) -> None:
    """One array of several may hold infinity, since action masks do."""
    if isinstance(value, dict):
        for key, item in value.items():
            check_observation(item, sizes.get(key) if isinstance(sizes, dict) else None, True)
    elif isinstance(value, tuple | list) and not isinstance(sizes, int):
        for position, item in enumerate(value):
            known = isinstance(sizes, tuple) and position < len(sizes)
            check_observation(item, sizes[position] if known else None, True)
    elif value is None:
        raise EnvFault("the env returned None as its observation")
    else:
        array = np.asarray(value)
        # numpy would stretch a single number over the whole input, without a word.
        if isinstance(sizes, int) and array.size != sizes:
            raise EnvFault(
                f"the env returned an observation of shape {array.shape}, where its space has "
                f"{sizes} numbers"
            )
        if array.dtype.kind == "f" and not math.isfinite(np.vdot(array, array)):
            if np.isnan(array).any():
                raise EnvFault("the env returned NaN in its observation")
            if not nested and np.isinf(array).any():
                raise EnvFault("the env returned an infinite number in its observation")
