"""What a worker leaves in its folder, so that a crash or hang can be explained from outside."""

import contextlib
import faulthandler
import os
import pickle
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from rleval.measure import heartbeat
from rleval.measure.samples import Samples
from rleval.runner.spec import LoopKey
from rleval.system.os_differences import Nudge, answer_nudges, nudge

HEARTBEAT, STACK, SNAPSHOT, SPOOL, PID = "heartbeat", "stack", "snapshot", "spool", "pid"
SPOOL_CHUNK_BYTES = 40 * 2**14
STACK_FRAMES = 6
#: Where the working thread's stack starts. A sampler has a stack of its own.
WORKING = re.compile(r"rleval\W(runner\Wworker|sources\Wrllib\Wsampler_hooks)\.py")
CRASH = re.compile(r"(?:Fatal Python error|Windows fatal exception): (.*)")


class Stopped(BaseException):
    """The supervisor wants the worker back. Not an Exception, which an env might catch."""


def _of(key: LoopKey, name: str) -> str:
    return f"{name}-{key.policy}-{key.size}-{key.workers}"


class CrashLog:
    """The worker's side."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True)
        self.folder = folder
        self.heartbeat = heartbeat.Heartbeat(folder / HEARTBEAT)
        self._stack = (folder / STACK).open("w")
        faulthandler.enable(self._stack, all_threads=False)
        answer_nudges(self._stack, self._stop)
        (folder / PID).write_text(str(os.getpid()))
        self._next_snapshot: dict[LoopKey, float] = {}
        self._stoppable = False

    def _stop(self, *_: object) -> None:
        if self._stoppable:
            raise Stopped

    @contextlib.contextmanager
    def stoppable(self) -> Iterator[None]:
        self._stoppable = True
        try:
            yield
        finally:
            self._stoppable = False

    def clear(self, key: LoopKey) -> None:
        (self.folder / _of(key, SNAPSHOT)).unlink(missing_ok=True)
        self._next_snapshot[key] = 0.0

    def open_spool(self, key: LoopKey) -> BinaryIO:
        return (self.folder / _of(key, SPOOL)).open("wb", buffering=0)

    def snapshot(self, key: LoopKey, samples: Samples, now: bool = False) -> None:
        """Keep what was measured so far, at most once a second and in 0.2% of the time."""
        start = time.monotonic()
        if now or start >= self._next_snapshot[key]:
            draft = self.folder / f"{SNAPSHOT}.tmp"
            with contextlib.suppress(OSError):  # on a full disk, the earlier one stays
                draft.write_bytes(pickle.dumps(samples))
                draft.replace(self.folder / _of(key, SNAPSHOT))
            self._next_snapshot[key] = start + max(1.0, 500 * (time.monotonic() - start))


class CrashLogReader:
    """The supervisor's side. On a cluster, one of these runs as an actor on each node."""

    def position(self, folder: Path) -> heartbeat.Position:
        return heartbeat.read_position(folder / HEARTBEAT)

    def interrupt(self, folder: Path) -> None:
        self._nudge(folder, Nudge.GIVE_UP)

    def _nudge(self, folder: Path, kind: Nudge) -> None:
        with contextlib.suppress(OSError, ValueError):  # it has ended, or is only starting
            nudge(int((folder / PID).read_text()), kind)

    def stack(self, folder: Path, alive: bool) -> list[str]:
        """The cause of a crash if Python saw one, then the innermost frames."""
        if alive:
            self._nudge(folder, Nudge.SHOW_STACK)
            time.sleep(0.3)
        text = (folder / STACK).read_text(errors="replace") if (folder / STACK).exists() else ""
        threads = re.split(r"\n\n", text)
        working = next((thread for thread in threads if WORKING.search(thread)), "")
        frames = [line for line in working.splitlines() if line.startswith("  File")]
        return CRASH.findall(text)[:1] + frames[:STACK_FRAMES]

    def snapshot(self, folder: Path, key: LoopKey) -> Samples | None:
        path = folder / _of(key, SNAPSHOT)
        return pickle.loads(path.read_bytes()) if path.exists() else None

    def spool(self, folder: Path, key: LoopKey, offset: int) -> bytes:
        path = folder / _of(key, SPOOL)
        if not path.exists():
            return b""
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(SPOOL_CHUNK_BYTES)

    def remove(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
