"""A straight line of C statements over fixed arrays, built up one operation at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rleval.backends.c.literals import NotTranslatable, c_type, literal

#: The most numbers in one tensor of one observation. They live on the stack.
MAX_TENSOR_SIZE = 2**18


@dataclass(frozen=True)
class Array:
    """A C array that holds `size` numbers for each row of the batch, row after row."""

    name: str
    dtype: np.dtype[Any]
    size: int

    def at(self, position: str) -> str:
        """C for one number of row `r`."""
        return f"{self.name}[r]" if self.size == 1 else f"{self.name}[r * {self.size} + {position}]"


@dataclass(frozen=True, eq=False)
class Variable:
    """A tensor that depends on the observation, as the positions of its numbers in an array.

    Reshaping, slicing or transposing it only rearranges `positions`, and so costs no C code.
    """

    array: Array
    positions: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return self.positions.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def is_packed(self) -> bool:
        """Whether it fills its array, in order."""
        return np.array_equal(self.positions.ravel(), np.arange(self.array.size))


#: A tensor of the graph at batch size 1. A numpy array is known before any observation is.
Value = Variable | np.ndarray


def rearranged(value: Value, how: Callable[[np.ndarray], np.ndarray]) -> Value:
    if isinstance(value, Variable):
        return Variable(value.array, np.asarray(how(value.positions)))
    return np.asarray(how(value))


def reshaped(value: Value, shape: Sequence[int]) -> Value:
    return rearranged(value, lambda numbers: numbers.reshape(shape))


def whole(array: Array, shape: Sequence[int]) -> Variable:
    return Variable(array, np.arange(array.size, dtype=np.int64).reshape(shape))


@dataclass(frozen=True)
class Statement:
    writes: Array
    code: str


@dataclass
class Program:
    """What a graph computes for one observation. The C code repeats it for each row of a batch.

    Every name in it is made here, from a fixed word and a counter.
    """

    inputs: list[Array] = field(default_factory=list)
    outputs: list[Variable] = field(default_factory=list)
    scratch: list[Array] = field(default_factory=list)
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    statements: list[Statement] = field(default_factory=list)

    def add_input(self, dtype: np.dtype[Any], shape: Sequence[int]) -> Variable:
        self.inputs.append(_array(f"in{len(self.inputs)}", dtype, shape))
        return whole(self.inputs[-1], shape)

    def add_output(self, value: Value) -> None:
        array = _array(f"out{len(self.outputs)}", value.dtype, value.shape)
        self.outputs.append(whole(array, value.shape))
        self._assign(self.outputs[-1], "{0}", [value])

    def new(self, dtype: np.dtype[Any], shape: Sequence[int]) -> Variable:
        self.scratch.append(_array(f"t{len(self.scratch)}", dtype, shape))
        return whole(self.scratch[-1], shape)

    def add_table(self, word: str, values: np.ndarray) -> str:
        name = f"{word}{len(self.tables)}"
        self.tables[name] = values
        return name

    def add(self, result: Variable, code: str) -> None:
        self.statements.append(Statement(result.array, code))

    def apply(self, formula: str, *operands: Value, dtype: Any = None) -> Variable:
        """Number by number, with broadcasting. In `formula`, {0} is the first operand."""
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        result = self.new(np.dtype(dtype or operands[0].dtype), shape)
        self._assign(result, formula, operands)
        return result

    def packed(self, value: Value) -> Variable:
        """The same tensor, filling an array in order."""
        if isinstance(value, Variable) and value.is_packed:
            return value
        return self.apply("{0}", value)

    def concatenate(self, parts: Sequence[Value], axis: int) -> Variable:
        sizes = [math.prod(part.shape) for part in parts]
        array = self.new(parts[0].dtype, [sum(sizes)]).array
        places = []
        for part, size, end in zip(parts, sizes, np.cumsum(sizes), strict=True):
            places.append(np.arange(end - size, end).reshape(part.shape))
            if size:
                self._assign(Variable(array, places[-1]), "{0}", [part])
        return Variable(array, np.concatenate(places, axis))

    def reduce(self, value: Value, axes: Sequence[int], body: str, dtype: Any = None) -> Variable:
        """Run `body` on each group of numbers along `axes`, which stay with length 1.

        `body` is C that reads `x[0]` to `x[n - 1]` and declares `result`.
        """
        axes = sorted(axis % len(value.shape) for axis in axes)
        shape = [1 if axis in axes else length for axis, length in enumerate(value.shape)]
        groups = self.packed(
            rearranged(value, lambda x: np.moveaxis(x, axes, range(-len(axes), 0)))
        )
        result = self.new(np.dtype(dtype or value.dtype), shape)
        length = groups.array.size // result.array.size
        lines = [
            f"const int n = {length};",
            f"const {c_type(value.dtype)} *x = &{groups.array.at('i * n')};",
            *body.splitlines(),
            f"{result.array.at('i')} = ({c_type(result.dtype)})result;",
        ]
        block = "".join(f"    {line}\n" for line in lines)
        self.add(result, f"FOR_EACH({result.array.size}) {{\n{block}}}")
        return result

    def element(self, value: Value, shape: Sequence[int]) -> str:
        """C for number `i` of row `r`, once `value` is broadcast to `shape`."""
        if not isinstance(value, Variable):
            numbers = np.broadcast_to(value, shape).ravel()
            if (numbers == numbers[0]).all():
                return literal(numbers[0], value.dtype)
            return f"{self.add_table('constant', numbers)}[i]"
        positions = np.broadcast_to(value.positions, shape).ravel()
        first = int(positions[0])
        if (positions == first).all():
            return value.array.at(str(first))
        if (np.diff(positions) == 1).all():
            return value.array.at(f"{first} + i" if first else "i")
        return value.array.at(f"{self.add_table('position', positions.astype(np.int32))}[i]")

    def _assign(self, result: Variable, formula: str, operands: Sequence[Value]) -> None:
        size = result.positions.size
        values = [result, *operands]
        # Where nothing is broadcast or rearranged, one loop runs through all the rows.
        if all(_lines_up(value, size) for value in values):
            loop = "FOR_ALL"
            target, *elements = map(_lined_up_element, values)
        else:
            loop = "FOR_EACH"
            target, *elements = (self.element(v, result.shape) for v in values)
        # C's maths functions end in "f" for floats.
        expression = formula.format(*elements, f="f" if result.dtype == np.float32 else "")
        self.add(result, f"{loop}({size}) {target} = {expression};")


def _lines_up(value: Value, size: int) -> bool:
    if isinstance(value, Variable):
        return value.is_packed and value.array.size == size
    return value.size == 1


def _lined_up_element(value: Value) -> str:
    if isinstance(value, Variable):
        return f"{value.array.name}[i]"
    return literal(value.item(), value.dtype)


def _array(name: str, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    size = int(math.prod(shape))
    if not 0 < size <= MAX_TENSOR_SIZE:
        raise NotTranslatable(
            f"has a tensor of {size:,} numbers per observation (the limit is {MAX_TENSOR_SIZE:,})"
        )
    c_type(dtype)
    return Array(name, dtype, size)
