"""One operator of the graph, as the functions that translate it see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rleval.backends.c.literals import NotTranslatable
from rleval.backends.c.program import Program, Value, Variable


@dataclass(frozen=True)
class Node:
    kind: str
    #: None where an optional input is left out.
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    opset: int

    def optional(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def input(self, position: int) -> Value:
        value = self.optional(position)
        if value is None:
            raise NotTranslatable(f"has a {self.kind} that lacks an input")
        return value

    def constant(self, position: int) -> np.ndarray:
        value = self.input(position)
        if isinstance(value, Variable):
            raise NotTranslatable(
                f"has a {self.kind} whose weights or settings depend on the observation"
            )
        return value

    def number(self, name: str, default: float) -> np.ndarray:
        """An attribute, as an operand of the first input's type."""
        return np.array(float(self.attributes.get(name, default)), self.input(0).dtype)

    def require(self, **usual: Any) -> None:
        """Refuse attributes that differ from the values that the translation assumes."""
        for name, value in usual.items():
            if self.attributes.get(name, value) != value:
                raise NotTranslatable(f"has a {self.kind} with an unusual {name}")


#: Adds an operator's statements to the program, and returns its outputs.
Translator = Callable[[Program, Node], Sequence[Value]]
