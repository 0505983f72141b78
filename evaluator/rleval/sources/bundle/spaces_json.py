"""Spaces as a manifest stores them."""

from typing import Any

import numpy as np

from rleval.checkpoint.spaces import KINDS, MAX_NUMBERS, Space


def space_to_json(space: Space, compact: bool = False) -> dict[str, Any]:
    """With `compact`, a bound that is the same for a whole Box is one number."""
    described: dict[str, Any] = {"kind": space.kind}
    children = {str(key): space_to_json(child, compact) for key, child in space.children.items()}
    if space.kind == "dict":
        numbers = [int(key) for key in space.children if isinstance(key, int | np.integer)]
        return described | {"spaces": children} | ({"number_keys": numbers} if numbers else {})
    if space.kind == "tuple":
        return described | {"spaces": list(children.values())}
    described |= {"shape": [int(n) for n in space.shape], "dtype": space.dtype}
    if space.kind == "box":
        return described | {"low": _bound(space.low, compact), "high": _bound(space.high, compact)}
    if space.choices is not None:
        described["choices"] = np.asarray(space.choices).tolist()
        described["start"] = np.asarray(space.start).tolist()
    return described


def _bound(values: np.ndarray, compact: bool) -> Any:
    """JSON has no infinity, so null stands for no bound."""
    if compact and len(distinct := np.unique(values)) == 1:
        values = distinct.reshape(())
    return np.where(np.isfinite(values), np.asarray(values).astype(object), None).tolist()  # type: ignore[call-overload]


def space_from_json(saved: dict[str, Any]) -> Space:
    kind = KINDS[KINDS.index(saved["kind"])]
    if kind in ("dict", "tuple"):
        children = saved["spaces"].items() if kind == "dict" else enumerate(saved["spaces"])
        numbers: dict[Any, Any] = {str(key): int(key) for key in saved.get("number_keys", ())}
        return Space(kind, children={numbers.get(k, k): space_from_json(v) for k, v in children})
    shape = tuple(map(int, saved["shape"]))
    dtype = np.dtype(saved["dtype"]).name
    if np.prod(shape, dtype=float) > MAX_NUMBERS:
        raise ValueError(f"a space has more than the limit of {MAX_NUMBERS:,} numbers")
    if kind == "box":
        low, high = (np.broadcast_to(np.array(saved[key], float), shape) for key in ("low", "high"))
        low = np.where(np.isnan(low), -np.inf, low)
        high = np.where(np.isnan(high), np.inf, high)
        return Space(kind, shape, dtype, low, high)
    if kind == "multidiscrete":
        choices = np.array(saved["choices"], np.int64)
        return Space(kind, shape, dtype, choices=choices, start=saved["start"])
    return Space(kind, shape, dtype, choices=saved.get("choices"), start=int(saved.get("start", 0)))
