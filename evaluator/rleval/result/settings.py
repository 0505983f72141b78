"""The training settings that tell policies apart, as short text for labels and columns."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

Settings = Mapping[str, Any]
#: A label or a table names up to this many settings, even if fewer would tell its rows apart.
MOST_SETTINGS = 3
#: In characters.
LONGEST_LIST = 40


def short(value: Any) -> str:
    if isinstance(value, list):
        text = "x".join(map(short, value)) or "[]"
        return text if len(text) <= LONGEST_LIST else f"{text[:LONGEST_LIST]}..."
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def settings_label(settings: Settings, keys: Sequence[str]) -> str:
    return ",".join(f"{key}={short(settings.get(key))}" for key in keys)


def identity(settings: Settings, keys: Sequence[str]) -> str:
    """Equal for two policies if they have the same values for these keys."""
    return json.dumps([settings.get(key) for key in keys], sort_keys=True)


def _kinds(every: Sequence[Settings], keys: Sequence[str]) -> int:
    return len({identity(settings, keys) for settings in every})


def differing_keys(every: Sequence[Settings]) -> list[str]:
    known = dict.fromkeys(key for settings in every for key in settings)
    return [key for key in known if _kinds(every, [key]) > 1]


def telling_keys(every: Sequence[Settings]) -> list[str]:
    """The differing keys. Of many, only those that tell more apart than the earlier ones do."""
    differing = differing_keys(every)
    if len(differing) <= MOST_SETTINGS:
        return differing
    telling: list[str] = []
    for key in differing:
        if _kinds(every, [*telling, key]) > _kinds(every, telling):
            telling.append(key)
    return telling


def magnitude(value: Any) -> float | None:
    """What orders a setting along an axis: a number, or the sum of a list such as layer sizes."""
    numbers = value if isinstance(value, list) else [value]
    if all(type(number) in (int, float) for number in numbers):
        return float(sum(numbers))
    return None
