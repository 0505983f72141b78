"""Notice where a trace freezes something that depends on the observation.

A trace records tensor operations. Where Python takes a number out of a tensor, as an `if` does, it
keeps what happened for the example input, and warns. Most such warnings are harmless, because the
number is a size. The trace so far says which kind it is.
"""

import ast
import inspect
import linecache
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rleval.system.private_names import TORCH

#: Calls that give Python something to branch on, and calls that take only a tensor's size.
DECISIONS = ("__bool__", "equal", "allclose")
SIZE_CALLS = ("__len__", "unbind")
#: The files between the network's line and the tracer.
GO_BETWEENS = (__file__, TORCH.get(torch, "_tensor.__file__"), torch.overrides.__file__)
SIZE_OPERATORS = {
    *("size", "numel", "zeros_like", "ones_like", "empty_like", "full_like"),
    *("new_zeros", "new_ones", "new_empty", "new_full"),
}
#: The size of their result depends on the values that they are given.
SELECTING = ("nonzero", "argwhere", "masked_select", "unique", "bincount")
VIEWS = {"select", "slice", "narrow", "view", "reshape", "transpose", "squeeze", "unsqueeze"}
LIBRARIES = ("torch", "ray", "numpy", "tree", "rleval")


@dataclass(frozen=True)
class Line:
    """A line of the network's source."""

    file: str
    number: int

    def __str__(self) -> str:
        statements = _statements_around(self)
        text = ast.unparse(statements[-1]).partition("\n")[0] if statements else ""
        return f"{Path(self.file).name}:{self.number}" + (f" (`{text[:80]}`)" if text else "")


class TraceWatch(TorchFunctionMode):
    """Enter it around a trace. `frozen` lists the lines whose outcome the trace would keep."""

    def __init__(self, inputs: int) -> None:
        """The traced graph's first `inputs` are the observation's; the rest are weights."""
        super().__init__()
        self._inputs = inputs
        self.frozen: list[Line] = []
        #: Whether one of them branches. The others only take numbers out of a tensor.
        self.branches = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if not torch.jit.is_tracing():
            return func(*args, **kwargs)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", torch.jit.TracerWarning)
            result = func(*args, **kwargs)
        # Warnings from deeper inside torch are about its own checks of shapes.
        warned = any(
            each.category is torch.jit.TracerWarning and each.filename in GO_BETWEENS
            for each in caught
        )
        # A tensor made from a tensor is traced, although it warns like one made from a list.
        is_copy = isinstance(result, torch.Tensor) and args and isinstance(args[0], torch.Tensor)
        name = getattr(func, "__name__", "")
        # The tracer has no warning for torch.equal, and warns of a loop before it gets here.
        if (warned and not is_copy) or name in (*DECISIONS, *SIZE_CALLS):
            in_trace = TORCH.get(torch, "_C._get_value_trace")
            values = map(in_trace, _tensors([*args, *kwargs.values()]))
            if _follows_inputs(list(values), name in SIZE_CALLS, self._inputs):
                self._blame(name in DECISIONS)
        return result

    def _blame(self, is_decision: bool) -> None:
        callers = []
        frame = inspect.currentframe()
        while frame:
            if frame.f_code.co_filename not in GO_BETWEENS:
                package = frame.f_globals.get("__name__", "").partition(".")[0]
                callers.append((package, Line(frame.f_code.co_filename, frame.f_lineno)))
            if frame.f_globals.get("__name__", "").startswith("torch.jit"):
                break  # the network's own calls end here
            frame = frame.f_back
        if not _only_checks(callers[0][1]):
            own = (line for package, line in callers if package not in LIBRARIES)
            self.frozen.append(next(own, callers[0][1]))
            self.branches |= is_decision


def _tensors(values: Sequence[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _follows_inputs(values: Sequence[Any], only_size: bool, inputs: int) -> bool:
    """Walk the trace backwards: can these values change with the inputs' numbers?"""
    pending = [(value, only_size) for value in values]
    seen = set()
    while pending:
        value, only_size = pending.pop()
        if (value.unique(), only_size) in seen:
            continue
        seen.add((value.unique(), only_size))
        node = value.node()
        name = _name(node)
        if name == "Param" and value.offset() < inputs and not only_size:
            return True
        if not only_size:
            pending += [(written, False) for written in _written_into(value)]
        for position, source in enumerate(node.inputs()):
            if name in SIZE_OPERATORS:
                pending.append((source, position == 0))
            elif _selects(node):
                pending.append((source, False))
            else:  # a single number can be another tensor's size
                pending.append((source, only_size and not _is_number(source)))
    return False


def _name(node: Any) -> str:
    return str(node.kind().partition("::")[2])


def _is_number(value: Any) -> bool:
    return value.type().kind() in ("IntType", "NumberType")


def _selects(node: Any) -> bool:
    name = _name(node)
    inputs = list(node.inputs())
    if name == "index":
        indexes = [index.type() for index in inputs[1].node().inputs()]
        return any(i.kind() == "TensorType" and i.scalarType() == "Bool" for i in indexes)
    return any(word in name for word in SELECTING) or (name == "where" and len(inputs) == 1)


def _written_into(value: Any) -> Iterator[Any]:
    """The results of assignments such as `value[:, 0] = x`, which the value does not lead to."""
    for use in value.uses():
        if use.offset == 0 and _name(use.user).endswith("_"):
            yield from use.user.outputs()
        elif use.offset == 0 and _name(use.user) in VIEWS:
            yield from _written_into(use.user.output())


def _statements_around(line: Line) -> list[ast.stmt]:
    """From the outermost to the innermost. Empty for code that has no source file."""
    try:
        nodes = ast.walk(ast.parse("".join(linecache.getlines(line.file))))
    except SyntaxError:
        return []
    statements = [node for node in nodes if isinstance(node, ast.stmt)]
    return [s for s in statements if s.lineno <= line.number <= (s.end_lineno or s.lineno)]


def _only_checks(line: Line) -> bool:
    """An `assert`, or an `if` that can only raise, changes no action."""
    match _statements_around(line)[-1:]:
        case [ast.Assert()] | [ast.If(body=[ast.Raise()], orelse=[])]:
            return True
    return False
