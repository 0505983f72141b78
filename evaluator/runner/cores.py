"""Let single-threaded runs share one core. Cores differ in speed, above all virtual ones."""

import contextlib
import os
import random
import time
from collections.abc import Iterator

import psutil

#: Cores whose load is within this many points count as equally free.
SAME_LOAD = 25


def quietest_core() -> int | None:
    """None where the system cannot pin. Chosen by chance among equals, for other rlevals' sake."""
    if not hasattr(os, "sched_setaffinity"):
        return None
    loads = dict(enumerate(psutil.cpu_percent(interval=0.04, percpu=True)))
    allowed = {core: loads.get(core, 0) for core in os.sched_getaffinity(0)}
    free = [core for core, load in allowed.items() if load <= min(allowed.values()) + SAME_LOAD]
    return random.SystemRandom().choice(free)


@contextlib.contextmanager
def pinned(core: int | None) -> Iterator[None]:
    """Pins this thread alone. A system that refuses leaves it where it is."""
    if core is None:
        yield
        return
    before = os.sched_getaffinity(0)
    with contextlib.suppress(OSError):
        os.sched_setaffinity(0, {core})
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, before)


def free_subprocesses() -> bool:
    """Undo a pin that an env's subprocesses inherited. Returns whether there are any."""
    children = psutil.Process().children(recursive=True)
    for child in children if hasattr(os, "sched_setaffinity") else ():
        with contextlib.suppress(OSError):
            if len(os.sched_getaffinity(child.pid)) == 1:
                os.sched_setaffinity(child.pid, os.sched_getaffinity(0))
    return bool(children)


class OneThread:
    """Tells whether all the work since its creation was done by this thread."""

    def __init__(self) -> None:
        self._start = self._times()

    @staticmethod
    def _times() -> tuple[float, float]:
        own, ended_children = time.thread_time(), sum(os.times()[2:4])
        return own, time.process_time() - own + ended_children

    def held(self) -> bool:
        own, others = (now - then for now, then in zip(self._times(), self._start, strict=True))
        return others < 0.05 * own and not psutil.Process().children()
