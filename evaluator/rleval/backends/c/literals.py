"""Numbers and their types, as C writes them."""

import math
from typing import Any

import numpy as np

C_TYPES = {
    "float32": "float",
    "float64": "double",
    "bool": "uint8_t",
    **{name: f"{name}_t" for name in ("int8", "int16", "int32", "int64")},
    **{name: f"{name}_t" for name in ("uint8", "uint16", "uint32")},
}
PER_LINE = 6


class NotTranslatable(Exception):
    """The graph has no C equivalent. The message completes "The network ..."."""


def c_type(dtype: np.dtype[Any]) -> str:
    if dtype.name not in C_TYPES:
        raise NotTranslatable(f"computes in {dtype.name}")
    return C_TYPES[dtype.name]


def literal(value: Any, dtype: np.dtype[Any]) -> str:
    """Text that a compiler reads back as exactly this value."""
    if dtype.kind != "f":
        return "INT64_MIN" if int(value) == -(2**63) else str(int(value))
    if math.isnan(value):
        return "NAN"
    if math.isinf(value):
        return "INFINITY" if value > 0 else "-INFINITY"
    return f"{np.float32(value)!s}f" if dtype == np.float32 else repr(float(value))


def table(name: str, values: np.ndarray) -> str:
    """The definition of a constant array."""
    declaration = f"static const {c_type(values.dtype)} {name}[{values.size}] ALIGNED"
    numbers = [literal(value, values.dtype) for value in values.ravel().tolist()]
    lines = (", ".join(numbers[i : i + PER_LINE]) for i in range(0, len(numbers), PER_LINE))
    return f"{declaration} = {{\n    " + ",\n    ".join(lines) + "\n};\n"
