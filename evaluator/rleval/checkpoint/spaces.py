"""Spaces as plain data, read from gym objects, gymnasium objects or RLlib's dicts."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rleval.checkpoint.arrays import as_dtype, as_type, decode
from rleval.checkpoint.limits import allowance
from rleval.checkpoint.stubs import Call, fields_of, short_name
from rleval.messages.errors import BadInput

#: The most numbers in one array. A 4K colour image has 25 million.
MAX_NUMBERS = 2**25
KINDS = ("box", "discrete", "multidiscrete", "multibinary", "dict", "tuple", "repeated")
#: RLlib flattens a space into float32 arrays: an observation, and two bounds.
BYTES_PER_FLAT_VALUE = 12


class UnsupportedSpace(BadInput):
    pass


@dataclass(eq=False)
class Space:
    """An observation or action space that needs no Gymnasium to read, compare and print."""

    kind: str  # one of KINDS
    shape: tuple[int, ...] = ()
    dtype: str = "int64"
    low: Any = None
    high: Any = None
    #: The number of choices: an int, an array for multidiscrete, the length limit for repeated.
    choices: Any = None
    #: The first choice: an int, or for multidiscrete an array like `choices`.
    start: Any = 0
    children: dict[Any, "Space"] = field(default_factory=dict)
    #: On the old API stack, the env's space before RLlib's preprocessor flattened it.
    original: "Space | None" = None

    def __post_init__(self) -> None:
        if self.kind == "multidiscrete":
            self.start = np.broadcast_to(self.start, self.shape).astype(np.int64)

    @property
    def flat_size(self) -> int:
        """How many numbers it takes once it is one-hot encoded and flattened."""
        if self.kind in ("discrete", "multidiscrete"):
            return int(np.sum(self.choices, dtype=np.float64))
        inner = sum(child.flat_size for child in self.children.values())
        if self.kind == "repeated":
            return 1 + self.choices * inner
        return inner if self.kind in ("dict", "tuple") else math.prod(self.shape)

    @property
    def has_matrix(self) -> bool:
        """Whether it is, or holds, a Box of two or more dimensions."""
        is_one = self.kind == "box" and len(self.shape) > 1
        return is_one or any(child.has_matrix for child in self.children.values())

    def has_type(self, dtype: str) -> bool:
        return self.dtype == dtype or any(child.has_type(dtype) for child in self.children.values())

    def __str__(self) -> str:
        match self.kind:
            case "box" if not self.low.size:
                return f"Box({self.shape}, {self.dtype})"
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


def box(low: float, high: float, shape: tuple[int, ...], dtype: str = "float32") -> Space:
    return Space("box", shape, dtype, np.full(shape, low, dtype), np.full(shape, high, dtype))


def read_space(saved: Any) -> Space | None:
    """None if no space is saved. params.json holds only its printed form, which is too little."""
    return None if saved is None or isinstance(saved, str) else _read(saved)


def is_space(saved: Any) -> bool:
    """Whether this is a pickled space of a supported kind, whoever defined its class."""
    fields = fields_of(saved)
    has_generator = fields.keys() & {"_np_random", "np_random"}
    return isinstance(saved, Call) and bool(has_generator) and _kind_by_fields(fields) is not None


def _read(saved: Any) -> Space:
    allowance().spend_space()
    fields = fields_of(saved)
    if isinstance(saved, Call):
        space = _from_fields(_kind_by_fields(fields) or short_name(saved), fields)
    elif isinstance(fields["space"], str):
        space = _from_fields(fields["space"], fields)
    else:  # RLlib's outer dict: {"space": ..., "original_space": ...}
        space = _read(fields["space"])
    space.original = read_space(fields.get("original_space"))
    return space


def _kind_by_fields(fields: dict[str, Any]) -> str | None:
    """The fields tell the kind of a subclass too, which its name does not."""
    if "low" in fields and "high" in fields:
        return "box"
    if "nvec" in fields:
        return "multidiscrete"
    if "n" in fields:
        return "multibinary" if fields.get("_shape", fields.get("shape")) else "discrete"
    if "spaces" in fields and "dtype" in fields and fields["dtype"] is None:  # OneOf has a dtype
        return "dict" if isinstance(fields["spaces"], dict) else "tuple"
    return "repeated" if "child_space" in fields else None


def _from_fields(kind: str, fields: dict[str, Any]) -> Space:
    match kind.lower().replace("-", ""):
        case "box":
            return _box(fields)
        case "discrete":
            start = int(fields.get("start") or 0)
            return _paid_for(Space("discrete", choices=int(fields["n"]), start=start))
        case "multidiscrete":
            choices = as_type(decode(fields["nvec"]), np.int64)
            starts = decode(fields.get("start", 0))
            return _paid_for(Space("multidiscrete", choices.shape, choices=choices, start=starts))
        case "multibinary":
            shape = tuple(int(n) for n in np.atleast_1d(decode(fields["n"])))
            return _paid_for(Space("multibinary", shape, "int8"))
        case "dict":
            return Space("dict", children={k: _read(v) for k, v in fields["spaces"].items()})
        case "flex_dict":
            return Space("dict", children={k: _read(v) for k, v in fields.items() if k != "space"})
        case "tuple":
            return Space("tuple", children=dict(enumerate(map(_read, fields["spaces"]))))
        case "repeated":
            child = _read(fields["child_space"])
            return _paid_for(Space("repeated", choices=int(fields["max_len"]), children={0: child}))
    raise UnsupportedSpace(
        f"The checkpoint uses a {kind} space, which is not supported.",
        "Supported: Box, Discrete, MultiDiscrete, MultiBinary, Dict, Tuple and Repeated.",
    )


def _box(fields: dict[str, Any]) -> Space:
    dtype = as_dtype(fields.get("dtype") or "float32")
    low, high = (as_type(decode(fields[bound]), dtype) for bound in ("low", "high"))
    if low.shape != high.shape:
        raise ValueError("a Box's bounds differ in shape")
    # Old gym checked no bounds: an integer Box(0, inf) overflowed, and stood for "unbounded".
    if not (ordered := low <= high).all():
        whole = np.iinfo(dtype) if dtype.kind in "iu" else None
        low = np.where(ordered, low, whole.min if whole else -np.inf).astype(dtype)
        high = np.where(ordered, high, whole.max if whole else np.inf).astype(dtype)
    return Space("box", low.shape, dtype.name, low, high)


def _paid_for(space: Space) -> Space:
    """These spaces are a few numbers in the file, and arrays of that size once they are used."""
    allowance().spend_bytes(space.flat_size * BYTES_PER_FLAT_VALUE)
    return space
