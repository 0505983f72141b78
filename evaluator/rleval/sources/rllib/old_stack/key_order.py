"""Old API stack: the order in which RLlib's preprocessor flattens a Dict observation.

It goes by the env's observation and not by the space: it keeps the order of an OrderedDict, and
sorts a plain dict. Each array then gets the encoding of whatever has that place in the space.
"""

from collections import OrderedDict
from typing import Any

from rleval.checkpoint.spaces import Space
from rleval.inputs.array_names import KeyPath, nested_names


def flattened_paths(space: Space, observation: Any) -> list[KeyPath] | None:
    """The keys that lead to each array, in order. None if one gets another's encoding."""
    if space.kind not in ("dict", "tuple"):
        return [()]
    keys = list(space.children)
    if space.kind == "dict":
        keys = list(observation) if isinstance(observation, OrderedDict) else sorted(observation)
    paths = []
    for key, place in zip(keys, space.children.values(), strict=True):
        child = space.children.get(key)
        if child is None or not (child is place or _is_encoded_alike(child, place)):
            return None
        if (inner := flattened_paths(child, observation[key])) is None:
            return None
        paths += [(key, *path) for path in inner]
    return paths


def _is_encoded_alike(one: Space, other: Space) -> bool:
    if one.kind == other.kind == "discrete":
        return bool((one.choices, one.start) == (other.choices, other.start))
    return one.kind == other.kind == "box" and one.flat_size == other.flat_size


def is_ambiguous(space: Space) -> bool:
    """Whether an env could give either kind of dict, and the actions would depend on which."""
    as_sorted = flattened_paths(space, nested_names(space, "obs"))
    return as_sorted not in (None, flattened_paths(space, nested_names(space, "obs", OrderedDict)))
