"""What a result and a bundle say about an env. This needs no Gymnasium."""

from dataclasses import dataclass, field
from typing import Any

from rleval.messages.notes import Note


@dataclass(frozen=True)
class EnvWrapper:
    """One wrapper, which a deployment has to reproduce."""

    name: str
    #: What it remembers that shapes observations, actions or rewards. None if nothing is known.
    state: str | None = None


@dataclass(frozen=True)
class EnvDescription:
    name: str
    settings: dict[str, Any]
    #: From the simulator outward. None if the env was only named, and not made.
    wrappers: list[EnvWrapper] | None = None
    #: What the user should know about it.
    notes: list[Note] = field(default_factory=list)
    #: The keys of `settings` whose values JSON cannot hold, such as objects.
    inexact_settings: list[str] = field(default_factory=list)
    #: Whether its episodes are known to end.
    has_time_limit: bool = False
    #: The steps after which a saved setting ends them.
    horizon: int | None = None
    #: The steps per second of the world that it simulates, if it states that.
    rate_hz: float | None = None
