"""Any settings as JSON values, whole. Only displays abbreviate, with `text.abbreviated`."""

from typing import Any

import numpy as np

from evaluator.checkpoint.stubs import label

#: A larger array is data rather than a setting, so only its type and shape are kept.
LARGEST_ARRAY = 100_000


def plain(value: Any, inside: tuple[int, ...] = ()) -> Any:
    """What JSON cannot hold becomes its name in angle brackets. `is_exact` tells if any did."""
    if isinstance(value, np.ndarray | np.generic):
        if value.size > LARGEST_ARRAY:
            return f"<{value.dtype} array {value.shape}>"
        return plain(value.tolist(), inside)
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, dict | list | tuple) and id(value) not in inside:  # it may hold itself
        inside = (*inside, id(value))
        if isinstance(value, dict):
            return {str(plain(key)): plain(item, inside) for key, item in value.items()}
        return [plain(item, inside) for item in value]
    return f"<{label(value) or type(value).__name__}>"


def is_exact(value: Any) -> bool:
    """Whether `plain` keeps all of it. Tuples and arrays count as lists."""
    return _holds(plain(value), value)


def _holds(saved: Any, value: Any) -> bool:
    if isinstance(saved, dict):
        return list(saved) == list(value) and all(_holds(saved[key], value[key]) for key in saved)
    if isinstance(saved, list):
        return all(map(_holds, saved, value))
    return isinstance(saved, str) == isinstance(value, str)
