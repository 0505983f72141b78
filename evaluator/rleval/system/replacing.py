"""Change another library's attribute for the length of a `with` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute of one object or class, and put back exactly what it had."""
    had = dict(vars(owner))
    setattr(owner, name, value)
    try:
        yield
    finally:
        if name in had:
            setattr(owner, name, had[name])
        else:
            delattr(owner, name)
