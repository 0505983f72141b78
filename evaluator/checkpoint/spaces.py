"""Spaces as plain data, read from gym objects, gymnasium objects or RLlib's dicts."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from evaluator.checkpoint.arrays import as_dtype, decode
from evaluator.checkpoint.stubs import Call, fields_of, short_name
from evaluator.errors import BadInput


@dataclass(eq=False)
class Space:
    kind: str  # box, discrete, multidiscrete, multibinary, dict, tuple, repeated
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    low: Any = None
    high: Any = None
    #: The number of choices: an int, an array for multidiscrete, the length limit for repeated.
    choices: Any = None
    start: int = 0
    children: dict[Any, "Space"] = field(default_factory=dict)
    #: On the old API stack, the env's space before RLlib's preprocessor flattened it.
    original: "Space | None" = None

    def __str__(self) -> str:
        match self.kind:
            case "box":
                return f"Box({self.low.min():g}, {self.high.max():g}, {self.shape}, {self.dtype})"
            case "discrete":
                return f"Discrete({self.choices})"
            case "multidiscrete":
                return f"MultiDiscrete({self.choices.tolist()})"
            case "multibinary":
                return f"MultiBinary{self.shape}"
            case "dict":
                return f"Dict({', '.join(f'{k}: {v}' for k, v in self.children.items())})"
        return f"{self.kind.title()}({', '.join(map(str, self.children.values()))})"

    def fits(self, other: "Space", same_bounds: bool) -> bool:
        if (self.kind, self.shape) != (other.kind, other.shape):
            return False
        if self.kind == "box":
            pixels_differ = (self.dtype == "uint8") != (other.dtype == "uint8")
            bounds = np.allclose(self.low, other.low) and np.allclose(self.high, other.high)
            return bounds or not (same_bounds or pixels_differ)
        return (
            np.array_equal(self.choices, other.choices)
            and self.children.keys() == other.children.keys()
            and all(c.fits(other.children[k], same_bounds) for k, c in self.children.items())
        )


def read_space(saved: Any) -> Space | None:
    return None if saved is None else _read(saved)


def _read(saved: Any) -> Space:
    fields = fields_of(saved)
    if isinstance(saved, Call):
        kind = short_name(saved)
    elif isinstance(fields["space"], str):
        kind = fields["space"]
    else:  # RLlib's outer dict: {"space": ..., "original_space": ...}
        kind = ""
    space = _from_fields(kind, fields) if kind else _read(fields["space"])
    space.original = read_space(fields.get("original_space"))
    return space


def _from_fields(kind: str, fields: dict[str, Any]) -> Space:
    match kind.lower().replace("-", ""):
        case "box":
            low, high = decode(fields["low"]), decode(fields["high"])
            dtype = as_dtype(fields.get("dtype") or "float32")
            if low.shape != high.shape or not low.size or not (low <= high).all():
                raise ValueError("a Box has impossible bounds")
            return Space("box", low.shape, dtype.name, low.astype(dtype), high.astype(dtype))
        case "discrete":
            return Space("discrete", choices=int(fields["n"]), start=int(fields.get("start", 0)))
        case "multidiscrete":
            choices = decode(fields["nvec"]).astype(np.int64)
            return Space("multidiscrete", choices.shape, choices=choices)
        case "multibinary":
            return Space("multibinary", tuple(int(n) for n in np.atleast_1d(fields["n"])), "int8")
        case "dict":
            return Space("dict", children={k: _read(v) for k, v in fields["spaces"].items()})
        case "tuple":
            return Space("tuple", children=dict(enumerate(map(_read, fields["spaces"]))))
        case "repeated":
            child = _read(fields["child_space"])
            return Space("repeated", choices=int(fields["max_len"]), children={0: child})
    raise BadInput(
        f"The checkpoint uses a {kind} space, which is not supported.\n"
        "Supported: Box, Discrete, MultiDiscrete, MultiBinary, Dict, Tuple and Repeated."
    )
