"""Under --trust: make the calls that a pickle asked for, to bring one embedded object to life."""

import importlib
import platform
from functools import reduce
from typing import Any

from evaluator.checkpoint import bytecode
from evaluator.checkpoint.arrays import DType
from evaluator.checkpoint.spaces import read_space
from evaluator.checkpoint.stubs import Call, Ref
from evaluator.envs.spaces import to_gym


class ForeignBytecode(Exception):
    def __init__(self) -> None:
        super().__init__(f"it was compiled by another Python than this {platform.python_version()}")


def look_up(ref: Ref) -> Any:
    return reduce(getattr, ref.name.split("."), importlib.import_module(ref.module))


def as_space(value: Any) -> Any:
    """A Gymnasium space for a pickled gym or Gymnasium one; otherwise None."""
    target = value.target if isinstance(value, Call) else None
    if isinstance(target, Ref) and target.module.startswith(("gym.spaces", "gymnasium.spaces")):
        space = read_space(value)
        return space and to_gym(space)
    return None


class Reviver:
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
        space = as_space(value)
        return self._call(value) if space is None else space

    def _call(self, call: Call) -> Any:
        if bytecode.is_code(call) and not bytecode.runs_here(call):
            raise ForeignBytecode
        target, args, kwargs = self(call.target), self(call.args), self(call.kwargs)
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
    for attributes in state if isinstance(state, tuple) else (state,):
        for name, value in (attributes or {}).items():
            object.__setattr__(made, name, value)
