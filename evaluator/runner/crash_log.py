"""What a worker leaves in its folder, so that a crash or hang can be explained from outside."""

import faulthandler
import os
import pickle
import re
import shutil
import signal
import time
from pathlib import Path

from evaluator.measure import heartbeat
from evaluator.measure.samples import Samples

HEARTBEAT, STACK, SNAPSHOT, SPOOL, PID = "heartbeat", "stack", "snapshot", "spool", "pid"
SPOOL_CHUNK_BYTES = 40 * 2**14
STACK_FRAMES = 6


class CrashLog:
    """The worker's side."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True)
        self.folder = folder
        self.heartbeat = heartbeat.Heartbeat(folder / HEARTBEAT)
        self._stack = (folder / STACK).open("w")
        faulthandler.enable(self._stack, all_threads=False)
        if hasattr(signal, "SIGUSR1"):  # works even while a C extension holds the interpreter
            faulthandler.register(signal.SIGUSR1, self._stack, all_threads=True)
            (folder / PID).write_text(str(os.getpid()))
        self._next_snapshot = 0.0

    def clear(self) -> None:
        (self.folder / SNAPSHOT).unlink(missing_ok=True)
        self._next_snapshot = 0.0

    def snapshot(self, samples: Samples, now: bool = False) -> None:
        """Keep what was measured so far, at most once a second and in 0.2% of the time."""
        start = time.monotonic()
        if now or start >= self._next_snapshot:
            draft = self.folder / f"{SNAPSHOT}.tmp"
            draft.write_bytes(pickle.dumps(samples))
            draft.replace(self.folder / SNAPSHOT)
            self._next_snapshot = start + max(1.0, 500 * (time.monotonic() - start))


class CrashLogReader:
    """The supervisor's side. On a cluster, one of these runs as an actor on each node."""

    def position(self, folder: Path) -> heartbeat.Position:
        return heartbeat.read_position(folder / HEARTBEAT)

    def stack(self, folder: Path, alive: bool) -> list[str]:
        """The cause of a crash if Python saw one, then the innermost frames."""
        if alive and (folder / PID).exists():
            os.kill(int((folder / PID).read_text()), signal.SIGUSR1)
            time.sleep(0.3)
        text = (folder / STACK).read_text(errors="replace") if (folder / STACK).exists() else ""
        threads = re.split(r"\n\n", text)
        working = next((t for t in threads if "evaluator" in t and "worker.py" in t), "")
        frames = [line for line in working.splitlines() if line.startswith("  File")]
        return re.findall(r"Fatal Python error: (.*)", text)[:1] + frames[:STACK_FRAMES]

    def snapshot(self, folder: Path) -> Samples | None:
        path = folder / SNAPSHOT
        return pickle.loads(path.read_bytes()) if path.exists() else None

    def spool(self, folder: Path, offset: int) -> bytes:
        if not (folder / SPOOL).exists():
            return b""
        with (folder / SPOOL).open("rb") as file:
            file.seek(offset)
            return file.read(SPOOL_CHUNK_BYTES)

    def remove(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
