"""Fresh copies of a network.

Two copies of one small network can differ in speed by a few percent for as long as they live,
through where they lie in memory. More calls do not average that away, but more copies do.
"""

import random
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from rleval.backends.engine import Engine

Copy = TypeVar("Copy")
#: Earlier copies stay alive, up to this number and this size in all. Otherwise the allocator would
#: hand out the same memory again.
MOST_KEPT = 8
KEPT_BYTES = 16 * 2**20
#: A fresh copy is called this often before it is timed, which touches all of its memory.
FIRST_CALLS = 3


@dataclass(frozen=True)
class RenewableEngines:
    """The `Engines` of a backend that can move them all to a fresh copy of their network."""

    make: Callable[[int], Engine]
    renew: Callable[[], None]

    def __call__(self, size: int) -> Engine:
        return self.make(size)


class Copies(Generic[Copy]):
    """Makes copies with `make`, and gives each to `use`."""

    def __init__(
        self, make: Callable[[], Copy], use: Callable[[Copy], None], size_bytes: int
    ) -> None:
        self._make = make
        self._use = use
        self._count = min(MOST_KEPT, KEPT_BYTES // max(size_bytes, 1))
        self._kept: list[Copy] = []
        self._chance = random.Random()  # the global generator belongs to the env

    def renew(self) -> None:
        # All are made and used at the first call, so that the memory does not grow like a leak's.
        while len(self._kept) < self._count:
            self._kept.append(self._make())
            self._use(self._kept[-1])
        copy = self._make()
        self._use(copy)
        if self._kept:
            self._kept[self._chance.randrange(self._count)] = copy


def renewable(
    first: Copy,
    fresh: Callable[[], Copy],
    size_bytes: int,
    make: Callable[[Copy, int], Engine],
    move: Callable[[Any, Copy], None],
) -> RenewableEngines:
    """For engines that each hold the copy that they run.

    `make` gives an engine for a batch size. `move` must leave an engine's buffers alone.
    """
    current = first
    in_use: weakref.WeakSet[Engine] = weakref.WeakSet()

    def make_engine(size: int) -> Engine:
        engine = make(current, size)
        in_use.add(engine)
        return engine

    def use(copy: Copy) -> None:
        nonlocal current
        current = copy
        for engine in in_use:
            move(engine, copy)

    copies = Copies(fresh, use, size_bytes)

    def renew() -> None:
        if in_use:
            copies.renew()

    return RenewableEngines(make_engine, renew)


def redirect(call: partial[Any], to: partial[Any]) -> None:
    """Make `call` do what `to` does, for all who hold it, and at no cost for each call."""
    call.__setstate__((to.func, to.args, to.keywords, None))  # type: ignore[attr-defined]
    for _ in range(FIRST_CALLS):
        call()
