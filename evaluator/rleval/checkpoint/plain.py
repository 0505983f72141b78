"""Any settings as JSON values, whole. Only displays abbreviate, with `text.abbreviated`."""

from typing import Any

import numpy as np

from rleval.checkpoint.stubs import label
from rleval.messages.secrets import MARKER, shareable

#: A larger array is data rather than a setting, so only its type and shape are kept.
LARGEST_ARRAY = 100_000


def plain(value: Any) -> Any:
    """For a file or a display: `as_json`, without secrets and the home folder."""
    return shareable(as_json(value))


def as_json(value: Any, inside: tuple[int, ...] = ()) -> Any:
    """What JSON cannot hold becomes its name in angle brackets. `fits_json` tells if any did."""
    if isinstance(value, np.ndarray | np.generic):
        if value.size > LARGEST_ARRAY:
            return f"<{value.dtype} array {value.shape}>"
        return as_json(value.tolist(), inside)
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if value is None or isinstance(value, bool | int | float):
        return value
    if isinstance(value, dict | list | tuple) and id(value) not in inside:  # it may hold itself
        inside = (*inside, id(value))
        if isinstance(value, dict):
            return {str(as_json(key)): as_json(item, inside) for key, item in value.items()}
        return [as_json(item, inside) for item in value]
    return f"<{label(value) or type(value).__name__}>"


def fits_json(value: Any) -> bool:
    """Tuples and arrays count as lists."""
    return _holds(as_json(value), value)


def has_secrets(value: Any) -> bool:
    return bool(MARKER.search(str(plain(value))))


def keys_not_kept(settings: dict[Any, Any]) -> list[str]:
    """Those whose values cannot be had back from `plain`."""
    return [
        str(plain(key))
        for key, value in settings.items()
        if not fits_json(value) or has_secrets({key: value})
    ]


def _holds(saved: Any, value: Any) -> bool:
    if isinstance(saved, dict):
        return list(saved) == list(value) and all(_holds(saved[key], value[key]) for key in saved)
    if isinstance(saved, list):
        return all(map(_holds, saved, value))
    return isinstance(saved, str) == isinstance(value, str)
