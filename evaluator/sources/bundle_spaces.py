"""Spaces as a manifest stores them, and the names that a bundle gives to their arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evaluator.checkpoint.spaces import KINDS, Space

#: The most numbers in one array of an action.
MAX_NUMBERS = 2**22


def space_to_json(space: Space) -> dict[str, Any]:
    described: dict[str, Any] = {"kind": space.kind}
    if space.kind == "dict":
        return described | {"spaces": {str(k): space_to_json(v) for k, v in space.children.items()}}
    if space.kind == "tuple":
        return described | {"spaces": list(map(space_to_json, space.children.values()))}
    described |= {"shape": [int(n) for n in space.shape], "dtype": space.dtype}
    if space.kind == "box":
        return described | {"low": _bound(space.low), "high": _bound(space.high)}
    if space.choices is not None:
        described["choices"] = np.asarray(space.choices).tolist()
        described["start"] = np.asarray(space.start).tolist()
    return described


def _bound(values: np.ndarray) -> Any:
    """JSON has no infinity, so null stands for no bound."""
    return np.where(np.isfinite(values), np.asarray(values).astype(object), None).tolist()  # type: ignore[call-overload]


def space_from_json(saved: dict[str, Any]) -> Space:
    kind = KINDS[KINDS.index(saved["kind"])]
    if kind in ("dict", "tuple"):
        children = saved["spaces"].items() if kind == "dict" else enumerate(saved["spaces"])
        return Space(kind, children={key: space_from_json(child) for key, child in children})
    shape, dtype = tuple(map(int, saved["shape"])), np.dtype(saved["dtype"]).name
    if np.prod(shape, dtype=float) > MAX_NUMBERS:
        raise ValueError(f"an action has more than the limit of {MAX_NUMBERS:,} numbers")
    if kind == "box":
        low, high = (np.array(saved[key], float).reshape(shape) for key in ("low", "high"))
        low, high = np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)
        return Space(kind, shape, dtype, low, high)
    if kind == "multidiscrete":
        choices = np.array(saved["choices"], np.int64)
        return Space(kind, shape, dtype, choices=choices, start=saved["start"])
    return Space(kind, shape, dtype, choices=saved.get("choices"), start=int(saved.get("start", 0)))


def leaves(space: Space, name: str) -> Iterator[tuple[str, Space]]:
    """Each array of the space, under its name in a bundle."""
    if space.kind in ("dict", "tuple"):
        for key, child in space.children.items():
            yield from leaves(child, f"{name}.{key}")
    else:
        yield name, space


def nested_names(space: Space, name: str) -> Any:
    """A value of the space, with each array's name in its place."""
    children = {key: nested_names(child, f"{name}.{key}") for key, child in space.children.items()}
    if space.kind == "dict":
        return children
    return tuple(children.values()) if space.kind == "tuple" else name
