"""Under --trust: make the calls that a pickle asked for, to bring one embedded object to life."""

import importlib
import platform
from functools import reduce
from typing import Any

from rleval.checkpoint import bytecode
from rleval.checkpoint.arrays import DType
from rleval.checkpoint.limits import one_allowance
from rleval.checkpoint.spaces import is_space, read_space
from rleval.checkpoint.stubs import Call, Ref, saved_path
from rleval.envs.spaces import to_gym

#: Their pickles differ between versions, so they are read by their fields.
GYM_SPACES = ("gym.spaces", "gymnasium.spaces")


class ForeignBytecode(Exception):
    def __init__(self) -> None:
        super().__init__(f"it was compiled by another Python than this {platform.python_version()}")


def look_up(ref: Ref) -> Any:
    return reduce(getattr, ref.name.split("."), importlib.import_module(ref.module))


def as_space(value: Any) -> Any:
    """A Gymnasium space for a pickled one, of gym, Gymnasium or a subclass."""
    with one_allowance():
        space = read_space(value)
    return space and to_gym(space)


class Reviver:
    """Turns stubs into the objects that they stand for, each one once."""

    def __init__(self) -> None:
        self._made: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        if id(value) in self._made:
            return self._made[id(value)]
        if isinstance(value, Ref):
            return look_up(value)
        if isinstance(value, DType):
            return value.numeric()
        if isinstance(value, tuple | set | frozenset):
            return type(value)(map(self, value))
        if isinstance(value, list):
            made = self._made[id(value)] = []
            made.extend(map(self, value))
            return made
        if isinstance(value, dict):
            entries = self._made[id(value)] = {}
            entries.update({self(key): self(item) for key, item in value.items()})
            return entries
        if not isinstance(value, Call):
            return value
        if path := saved_path(value):
            return path
        is_gyms = isinstance(value.target, Ref) and value.target.module.startswith(GYM_SPACES)
        return as_space(value) if is_gyms and is_space(value) else self._call(value)

    def _call(self, call: Call) -> Any:
        if bytecode.is_code(call) and not bytecode.runs_here(call):
            raise ForeignBytecode
        target = self(call.target)
        args = self(call.args)
        kwargs = self(call.kwargs)
        if id(call) in self._made:  # its own arguments led back to it
            return self._made[id(call)]
        made = target.__new__(target, *args, **kwargs) if call.by_new else target(*args)
        self._made[id(call)] = made
        for member in call.members:
            (getattr(made, "append", None) or made.add)(self(member))
        for key, item in call.entries.items():
            made[self(key)] = self(item)
        if call.state is not None:
            _set_state(made, self(call.state))
        if call.finisher:
            setter, state = call.finisher
            look_up(setter)(made, self(state))
        return made


def _set_state(made: Any, state: Any) -> None:
    if hasattr(made, "__setstate__"):
        made.__setstate__(state)
        return
    parts = state if isinstance(state, tuple) else (state,)  # a class with slots saves two
    for attributes in parts:
        for name, value in (attributes or {}).items():
            object.__setattr__(made, name, value)
