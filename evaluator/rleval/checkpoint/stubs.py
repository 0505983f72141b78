"""Inert stand-ins for the classes, functions and objects that a pickle mentions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any

PATHS: dict[str, type[PurePath]] = {
    "PosixPath": PurePosixPath,
    "PurePosixPath": PurePosixPath,
    "WindowsPath": PureWindowsPath,
    "PureWindowsPath": PureWindowsPath,
}


@dataclass(frozen=True)
class Ref:
    """A class or function stored by name."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}:{self.name}"


@dataclass(eq=False, repr=False)
class Call:
    """An object that the pickle would have made by calling `target`."""

    target: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    by_new: bool = False
    state: Any = None
    entries: dict[Any, Any] = field(default_factory=dict)
    members: list[Any] = field(default_factory=list)
    #: cloudpickle fills in a function or class with a second call: (setter, state).
    finisher: tuple[Ref, Any] | None = None

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, member: Any) -> None:
        self.members.append(member)

    add = append

    def __repr__(self) -> str:
        return f"<{label(self)}>"

    @property
    def maker(self) -> str:
        return self.target.name if isinstance(self.target, Ref) else ""


def is_embedded(value: Any) -> bool:
    """Whether this is a class or function whose code is stored in the pickle itself."""
    return isinstance(value, Call) and (
        value.finisher is not None or value.maker.startswith(("_make_skel", "_make_f", "_fill_f"))
    )


def short_name(value: Any) -> str:
    """The name of a class or function, or of an object's class."""
    if isinstance(value, Ref):
        return value.name.rpartition(".")[2]
    if not isinstance(value, Call):
        return value if isinstance(value, str) else ""
    if value.maker.startswith("_make_skeleton") and len(value.args) > 1:
        return short_name(value.args[1]) if isinstance(value.args[1], str) else "class"
    if is_embedded(value):
        state = value.finisher[1] if value.finisher else None
        slots = state[1] if isinstance(state, tuple) and len(state) == 2 else None
        return str(slots.get("__name__", "function")) if isinstance(slots, dict) else "function"
    return short_name(value.target)


def label(value: Any) -> str:
    if is_embedded(value):
        return f"{short_name(value)} (embedded)"
    if isinstance(value, Ref) and not value.module.startswith("ray."):
        return str(value)
    return short_name(value)


def saved_path(value: Any) -> PurePath | None:
    """A pickled path. PosixPath and WindowsPath each exist on one system only."""
    if not (isinstance(value, Call) and isinstance(value.target, Ref)):
        return None
    is_pathlibs = value.target.module in ("pathlib", "pathlib._local") and value.maker in PATHS
    if not (is_pathlibs and all(isinstance(part, str) for part in value.args)):
        return None
    path = PATHS[value.maker](*value.args)
    return path if value.maker.startswith("Pure") else Path(path.as_posix())


def is_rllib(value: Any) -> bool:
    return isinstance(value, Ref) and value.module.startswith("ray.rllib.")


def is_stock(value: Any) -> bool:
    """RLlib's own code. Its examples stand for a user's."""
    return is_rllib(value) and not value.module.startswith("ray.rllib.examples.")


def fields_of(value: Any) -> dict[str, Any]:
    """A dict as it is, or an object's attributes."""
    if isinstance(value, Call):
        state = value.state[0] if isinstance(value.state, tuple) and value.state else value.state
        return {**(state if isinstance(state, dict) else {}), **value.entries}
    return value if isinstance(value, dict) else {}


def parts_of(value: Any) -> Iterator[Any]:
    if isinstance(value, dict):
        yield from value.keys()
        yield from value.values()
    elif isinstance(value, list | tuple | set | frozenset):
        yield from value
    elif isinstance(value, Call):
        yield from (value.target, value.args, value.kwargs, value.state)
        yield from (value.entries, value.members, value.finisher)
