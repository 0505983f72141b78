"""Count the cores, and let single-threaded runs share one. Cores differ in speed."""

import contextlib
import os
import random
import time
from collections.abc import Iterator

import loky
import psutil

from rleval.messages.errors import BadInput
from rleval.system.os_differences import (
    CPU_TICK_SECONDS,
    allow_cores,
    allowed_cores,
    subprocesses,
)

#: Cores whose load is within this many points count as equally free.
SAME_LOAD = 25


def can_pin() -> bool:
    """Not on macOS, or in a sandbox that refuses."""
    return allow_cores(allowed_cores())


def quietest_core() -> int | None:
    """None where the system cannot pin. Among equals, chance keeps two rlevals apart."""
    if not can_pin():
        return None
    loads = dict(enumerate(psutil.cpu_percent(interval=0.04, percpu=True)))
    allowed = {core: loads.get(core, 0) for core in allowed_cores()}
    free = [core for core, load in allowed.items() if load <= min(allowed.values()) + SAME_LOAD]
    return random.SystemRandom().choice(free)


@contextlib.contextmanager
def pinned(core: int | None) -> Iterator[None]:
    """Pins this thread, and on Windows its whole process."""
    if core is None:
        yield
        return
    before = allowed_cores()
    allow_cores({core})
    try:
        yield
    finally:
        allow_cores(before)


def keep_busy(seconds: float) -> None:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass


def free_subprocesses() -> bool:
    """Undo the pin that an env's subprocesses inherited. Returns whether there are any."""
    children = subprocesses()
    for child in children:
        with contextlib.suppress(OSError, psutil.Error):  # it may have ended since
            if len(allowed_cores(child.pid)) == 1:
                allow_cores(allowed_cores(), child.pid)
    return bool(children)


class OneThread:
    """Tells whether all the work since its creation was done by this thread."""

    def __init__(self) -> None:
        self._start = self._times()

    @staticmethod
    def _times() -> tuple[float, float]:
        own = time.thread_time()
        ended_children = sum(os.times()[2:4])
        return own, time.process_time() - own + ended_children

    def held(self) -> bool:
        own, others = (now - then for now, then in zip(self._times(), self._start, strict=True))
        return others <= 0.05 * own + CPU_TICK_SECONDS and not subprocesses()


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    return int(loky.cpu_count())


def too_many_workers(workers: int, cores: int, where: str) -> BadInput:
    return BadInput(
        f"--workers {workers} needs {workers} cores, but {where} has {cores}.",
        "Lower --workers, or add --oversubscribe to let workers share cores.",
    )
