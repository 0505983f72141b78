"""An observation or action may be nested. A graph takes its arrays one by one, each under a name.

The names are "obs" for a single array, and "obs.KEY" for each array of a Dict or Tuple.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from rleval.checkpoint.spaces import Space

#: The keys that lead to one array of a nested value.
KeyPath = tuple[Any, ...]


def leaves(space: Space, name: str) -> Iterator[tuple[str, Space]]:
    """Each array of the space, under its name."""
    if space.kind in ("dict", "tuple"):
        for key, child in space.children.items():
            yield from leaves(child, f"{name}.{key}")
    else:
        yield name, space


def sorted_leaves(space: Space, name: str) -> list[tuple[str, Space]]:
    """In the order in which RLlib sets them side by side: each Dict by its sorted keys."""
    if space.kind not in ("dict", "tuple"):
        return [(name, space)]
    keys = sorted(space.children, key=lambda key: (isinstance(key, str), key))
    return [leaf for key in keys for leaf in sorted_leaves(space.children[key], f"{name}.{key}")]


def nested_names(space: Space, name: str, dict_type: type[dict[Any, Any]] = dict) -> Any:
    """A value of the space, with each array's name in its place."""
    children = {
        key: nested_names(child, f"{name}.{key}", dict_type)
        for key, child in space.children.items()
    }
    if space.kind == "dict":
        return dict_type(children)
    return tuple(children.values()) if space.kind == "tuple" else name


def side_by_side_names(names: list[str]) -> Any:
    """For arrays of which nothing says how they nest."""
    return names[0] if len(names) == 1 else {name: name for name in names}


def paths_in(names: Any, path: KeyPath = ()) -> Iterator[tuple[str, KeyPath]]:
    """Each of the nested names, with the keys that lead to it."""
    if isinstance(names, str):
        yield names, path
        return
    children = names.items() if isinstance(names, dict) else enumerate(names)
    for key, child in children:
        yield from paths_in(child, (*path, key))


def value_at(nested: Any, path: KeyPath) -> Any:
    for key in path:
        nested = nested[key]
    return nested


def filled(names: Any, arrays: Mapping[str, Any], row: int) -> Any:
    """The nested names, with one row of its array in place of each."""
    if isinstance(names, str):
        return arrays[names][row]
    if isinstance(names, dict):
        return type(names)({key: filled(child, arrays, row) for key, child in names.items()})
    return tuple(filled(child, arrays, row) for child in names)
