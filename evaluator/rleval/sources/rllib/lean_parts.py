"""The parts of a lean policy that both API stacks share: ports, transforms and the decoder."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tree
from ray.rllib.utils.numpy import SMALL_NUMBER

from rleval.backends.engine import Port
from rleval.checkpoint.spaces import Space
from rleval.policy.decoder import ActionDecoder, ActionPart
from rleval.policy.transforms import Flatten, Normalize
from rleval.system import ray_internals

#: RLlib's distributions, with the space kind that each serves and the lean part that replaces it.
DISTRIBUTIONS = {
    "TorchCategorical": ("discrete", "categorical"),
    "TorchMultiCategorical": ("multidiscrete", "categorical"),
    "TorchDiagGaussian": ("box", "gaussian"),
    "TorchSquashedGaussian": ("box", "gaussian"),
}


def structure(space: Space) -> Any:
    """The space as nested dicts and tuples of plain spaces, which dm-tree can walk."""
    if space.kind == "dict":
        return {key: structure(child) for key, child in space.children.items()}
    return tuple(map(structure, space.children.values())) if space.kind == "tuple" else space


def named_leaves(prefix: str, space: Space) -> list[tuple[str, tuple[Any, ...], Space]]:
    return [
        (".".join([prefix, *map(str, path)]), path, leaf)
        for path, leaf in tree.flatten_with_path(structure(space))
    ]


def observation_ports(space: Space) -> tuple[list[Port], list[tuple[Any, ...]]]:
    leaves = named_leaves("obs", space)
    return [Port(name, s.shape, s.dtype) for name, _, s in leaves], [path for _, path, _ in leaves]


def network_ports(inputs: Sequence[np.ndarray]) -> list[Port]:
    return [Port(f"input.{i}", array.shape[1:], array.dtype.name) for i, array in enumerate(inputs)]


def flatten_transform(space: Space, from_start: bool, order: Sequence[int] = ()) -> Flatten:
    """The old stack counts a Discrete from its `start`; the new one counts from 0."""
    leaves = tree.flatten(structure(space))
    choices = [None if s.choices is None else tuple(np.ravel(s.choices).tolist()) for s in leaves]
    starts = [
        tuple(np.broadcast_to(np.ravel(leaf.start) if from_start else 0, len(each or ())).tolist())
        for leaf, each in zip(leaves, choices, strict=True)
    ]
    return Flatten(choices, starts, order or range(len(leaves)))


def normalize_transform(running: Any) -> Normalize:
    stats = running.running_stats
    mean = stats.mean if running.demean else np.zeros(stats.shape)
    scale = stats.std + SMALL_NUMBER if running.destd else np.ones(stats.shape)
    return Normalize(mean, scale, running.clip)


def is_float_box(space: Space) -> bool:
    return space.kind == "box" and np.dtype(space.dtype).kind == "f"


class Scaling(NamedTuple):
    """What RLlib does to a Box action before the env gets it, in this order."""

    unsquash: bool
    clip: bool

    def of(self, leaf: Space) -> str | None:
        if leaf.kind != "box":
            return None
        # Unsquashing ends within the bounds. RLlib skips it for other spaces than these.
        if self.unsquash and np.isfinite([leaf.low, leaf.high]).all() and leaf.dtype != "float16":
            return "unsquash"
        return "clip" if self.clip else None


def make_decoder(
    space: Space, scaling: Scaling, distribution: Any, width: int, tanh: str
) -> ActionDecoder:
    """A lean decoder for RLlib's own distributions. For any other, a "direct" one."""
    leaves = named_leaves("action", space)
    children = ray_internals.child_distributions(distribution)
    parts = []
    if _is_rllibs(distribution) and len(children) == len(leaves):
        for child, (_, _, leaf) in zip(children, leaves, strict=True):
            name = next(
                (c.__name__ for c in type(child).__mro__ if c.__name__ in DISTRIBUTIONS), ""
            )
            serves, kind = DISTRIBUTIONS.get(name, (None, ""))
            if _is_rllibs(child) and serves == leaf.kind:
                parts.append(
                    ActionPart(
                        leaf, kind, scaling.of(leaf), tanh if "Squashed" in name else "never"
                    )
                )
    if len(parts) != len(leaves) or sum(part.width for part in parts) != width:
        parts = [ActionPart(leaf, "direct", scaling.of(leaf)) for _, _, leaf in leaves]
    return ActionDecoder(parts, structure(space), [name for name, _, _ in leaves])


def _is_rllibs(distribution: Any) -> bool:
    modules = [cls.__module__ for cls in type(distribution).__mro__]
    is_example = any(module.startswith("ray.rllib.examples.") for module in modules)
    return not is_example and all(m.startswith(("ray.rllib.", "abc", "builtins")) for m in modules)
