"""Keep users' text as text, wherever it is shown."""

import re
from collections.abc import Sequence
from typing import Any

#: A display shows this many items of a list or a dict.
MOST_SHOWN = 12


def printable(text: str) -> str:
    """One line, without the control characters that would steer a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in re.sub(r"\s+", " ", text))


def inert(text: str) -> str:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def abbreviated(value: Any) -> Any:
    """For a table or a message, never for a file: JSON values without the long lists' ends."""
    if isinstance(value, dict):
        shown = {key: abbreviated(value[key]) for key in list(value)[:MOST_SHOWN]}
        return shown | ({"...": f"{len(value):,} in all"} if len(value) > MOST_SHOWN else {})
    if isinstance(value, list):
        items = [abbreviated(item) for item in value[:MOST_SHOWN]]
        return [*items, f"... {len(value):,} in all"] if len(value) > MOST_SHOWN else items
    return value


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))
