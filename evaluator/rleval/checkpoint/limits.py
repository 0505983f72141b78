"""How much a checkpoint may make rleval hold. Each cost is counted before it is spent.

A few bytes of pickle or zlib can ask for gigabytes, and many small requests add up, so all the
files of a checkpoint share one allowance.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

MAX_FILE_BYTES = 2 * 2**30
MAX_DEPTH = 200
MAX_VALUES = 5_000_000
MAX_SPACES = 50_000
MAX_INFLATED_BYTES = 256 * 2**20
#: Reading an honest file copies each of its bytes up to this often.
COPIES_PER_BYTE = 4
#: A config may list this many layers even if fewer weights are saved: a custom model ignores it.
MAX_UNSAVED_LAYERS = 64
#: For `dim`, the size to which the old stack resizes Atari frames.
MAX_IMAGE_SIDE = 2048


class LimitExceeded(ValueError):
    """Its text completes "The file is refused: ..."."""


@dataclass
class Allowance:
    """What is left for one checkpoint."""

    values: int = MAX_VALUES
    spaces: int = MAX_SPACES
    bytes: int = MAX_INFLATED_BYTES

    def allow_for_file(self, size: int) -> None:
        self.bytes += COPIES_PER_BYTE * size

    def spend_values(self, count: int) -> None:
        self.values -= count
        if self.values < 0:
            raise too_many_values()

    def spend_bytes(self, count: int) -> None:
        self.bytes -= max(count, 0)
        if self.bytes < 0:
            raise LimitExceeded(
                f"its arrays and spaces expand by more than the limit of "
                f"{MAX_INFLATED_BYTES // 2**20} MiB"
            )

    def spend_space(self) -> None:
        self.spaces -= 1
        if self.spaces < 0:
            raise LimitExceeded(f"it holds more than the limit of {MAX_SPACES:,} spaces")


_shared: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


def allowance() -> Allowance:
    """The allowance of the checkpoint being read. Outside `one_allowance`, a new one."""
    return _shared.get() or Allowance()


@contextmanager
def one_allowance() -> Iterator[Allowance]:
    """Everything inside shares an allowance, which is the enclosing one if there is one."""
    shared = allowance()
    token = _shared.set(shared)
    try:
        yield shared
    finally:
        _shared.reset(token)


def too_many_values() -> LimitExceeded:
    return LimitExceeded(f"it holds more than the limit of {MAX_VALUES:,} values")


def check_tree(depth: int, size: int) -> None:
    if depth > MAX_DEPTH:
        raise LimitExceeded(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
    if size > MAX_VALUES:
        raise too_many_values()
