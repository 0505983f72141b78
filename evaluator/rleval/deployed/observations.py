"""Take an observation as the env gives it, and refuse one that the policy would misread."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rleval.backends.engine import Port
from rleval.checkpoint.spaces import Space
from rleval.inputs.array_names import KeyPath, leaves, value_at
from rleval.messages.errors import BadInput
from rleval.sources.bundle.samples import BundleSamples

AS_GIVEN = "Give one observation, as the env's reset() or step() returns it."


class ObservationReader:
    def __init__(self, samples: BundleSamples, space: Space | None) -> None:
        """The first two releases saved no space, so there the arrays' names show the keys."""
        spaces = dict(leaves(space, "obs")) if space else {}
        paths = dict(zip(spaces, _paths(space), strict=True)) if space else {}
        self._arrays = [
            _Array(port, paths.get(port.name, port.name.split(".")[1:]), spaces.get(port.name))
            for port in samples.observed
        ]
        #: The inputs in which the env itself gave infinity.
        self.masks = {p.name for p in samples.observed if np.isinf(samples.arrays[p.name]).any()}
        self._tuples = list(_tuples(space, [])) if space else []
        first = self._arrays[0]
        is_plain = first.port.name == "obs" and not first.has_choices
        #: An array of this shape and type needs no reading.
        self.plain = (first.port.shape, np.dtype(first.port.dtype)) if is_plain else None

    def read(self, observation: Any) -> Any:
        """The one array, or each under its input's name."""
        arrays = {array.port.name: array.read(observation) for array in self._arrays}
        for path, length in self._tuples:
            if (found := len(value_at(observation, path))) != length:
                where = "".join(f"[{key!r}]" for key in path)
                raise BadInput(
                    f"The observation{where} has {found} parts, and the policy takes {length}.",
                    AS_GIVEN,
                )
        return arrays if len(arrays) > 1 else arrays.popitem()[1]


def _tuples(space: Space, path: list[Any]) -> Iterator[tuple[KeyPath, int]]:
    """Each Tuple's place and length. One under a key that is no text is left out."""
    if space.kind == "tuple":
        yield tuple(path), len(space.children)
    for key, child in space.children.items():
        if not (space.kind == "dict" and str(key).isdigit()):  # earlier releases saved it as text
            yield from _tuples(child, [*path, key])


def _paths(space: Space) -> Iterator[list[Any]]:
    if space.kind not in ("dict", "tuple"):
        yield []
        return
    for key, child in space.children.items():
        yield from ([key, *path] for path in _paths(child))


class _Array:
    def __init__(self, port: Port, path: list[Any], space: Space | None) -> None:
        self.port = port
        self._path = path
        self._dtype = dtype = np.dtype(port.dtype)
        self._name = "observation" + "".join(f"[{key!r}]" for key in path)
        self.has_choices = bool(space and space.choices is not None)
        #: The whole numbers that it may hold, if it holds no others.
        self._range: tuple[Any, Any] | None = None
        if space and self.has_choices:
            self._range = space.start, space.start + space.choices - 1
        elif space and space.kind == "multibinary":
            self._range, self.has_choices = (0, 1), True
        elif dtype.kind != "f":
            whole = np.iinfo(dtype) if dtype.kind in "iu" else None
            self._range = (whole.min, whole.max) if whole else (0, 1)
        self._choices = None
        if space and space.kind == "discrete":
            self._choices = range(space.start, space.start + space.choices)

    def read(self, observation: Any) -> Any:
        value = observation
        for key in self._path:
            try:
                value = value[key]
            except (LookupError, TypeError):
                value = self._by_text(value, key)
        if type(value) is np.ndarray:
            is_clean = value.shape == self.port.shape and value.dtype is self._dtype
            if is_clean and not self.has_choices:
                return value
        elif self._choices and isinstance(value, int | np.integer) and int(value) in self._choices:
            return value
        return self._converted(value)

    def _by_text(self, value: Any, key: Any) -> Any:
        """Earlier releases saved every key as text."""
        items = value.items() if isinstance(value, Mapping) else ()
        for own, child in enumerate(value) if isinstance(value, tuple | list) else items:
            if str(own) == str(key):
                return child
        raise BadInput(f"The policy takes {self._name}, which this one lacks.", AS_GIVEN)

    def _converted(self, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            array = np.asarray(None)
        if array.dtype.kind not in "biuf":
            what = f"a {type(value).__name__}, and no array of numbers"
            raise BadInput(f"The {self._name} is {what}.", AS_GIVEN)
        shape = self.port.shape
        if array.shape != shape and not {array.shape, shape} <= {(), (1,)}:
            raise BadInput(
                f"The {self._name} has the shape {array.shape}, and the policy takes {shape}.",
                f"{AS_GIVEN} The env needs the wrappers that it had in training.",
            )
        array = array.reshape(shape)
        if self._range:
            low, high = self._range
            fits = (array >= low) & (array <= high)
            if array.dtype.kind == "f":
                fits &= array == np.floor(array)
            if not fits.all():
                raise BadInput(
                    f"The {self._name} holds {array[~fits].flat[0]:g}, and the policy takes whole "
                    f"numbers from {low} to {high}.",
                    AS_GIVEN,
                )
        return array
