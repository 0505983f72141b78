"""The parent's side of a spawned child, and the workspace that outlives none of them."""

import contextlib
import os
import pickle
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from rleval.runner.requests import Request
from rleval.system.offline import offline_settings
from rleval.system.os_differences import DETACHED, WORKSPACE, folder_for_scratch, how_it_ended

PENDING = object()


class ChildDied(Exception):
    pass


class Workspace:
    """A scratch folder and the children that use it. Closing it ends them, and removes it."""

    def __init__(self, verbose: bool) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="rleval-", dir=folder_for_scratch()))
        self.verbose = verbose
        self._children: list[Child] = []
        self._janitor = _spawn("janitor", [str(self.scratch)], {}, stdout=subprocess.DEVNULL)

    def spawn(self, cls: type, args: tuple[Any, ...], env: dict[str, str]) -> "Child":
        log = self.scratch / f"child-{len(self._children)}.log"
        with log.open("wb") as file:
            stderr = None if self.verbose else file
            marked = env | {WORKSPACE: str(self.scratch)}
            process = _spawn("serve", [], marked, stdout=subprocess.PIPE, stderr=stderr)
        assert self._janitor.stdin
        self._janitor.stdin.write(b"%d\n" % process.pid)
        self._janitor.stdin.flush()
        self._children.append(Child(process, log, (sys.path, pickle.dumps((cls, args)))))
        return self._children[-1]

    def close(self) -> None:
        self._janitor.communicate()
        for child in self._children:
            child.reap()
        shutil.rmtree(self.scratch, ignore_errors=True)


def _spawn(module: str, args: list[str], env: dict[str, str], **streams: Any) -> Any:
    environment = {**os.environ, **offline_settings(), **env}
    environment.pop("RAY_ADDRESS", None)
    home = str(Path(__file__).parents[2])
    if "-packages" not in home:  # a checkout that is not installed
        paths = [environment.get("PYTHONPATH"), home]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    command = [sys.executable, "-P", "-m", f"rleval.runner.{module}", *args]
    return subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, **DETACHED, **streams)


class Child:
    """A process that serves one object. A request is sent, and its reply polled for."""

    def __init__(self, process: Any, log: Path, greeting: Any) -> None:
        self._process = process
        self._log = log
        self._number = 0
        self._requests: queue.Queue[bytes | None] = queue.Queue()
        self._replies: queue.Queue[Any] = queue.Queue()
        self._answered = 0
        self._requests.put(pickle.dumps(greeting))
        # Threads, because a pipe can block either way, and Windows cannot poll one.
        for pump in (self._write, self._read):
            threading.Thread(target=pump, daemon=True).start()

    def _write(self) -> None:
        with contextlib.suppress(OSError), self._process.stdin as pipe:
            while (request := self._requests.get()) is not None:
                pipe.write(request)
                pipe.flush()

    def _read(self) -> None:
        with contextlib.suppress(EOFError, pickle.UnpicklingError), self._process.stdout as pipe:
            while True:
                self._answered, reply = pickle.load(pipe)
                self._replies.put((self._answered, reply))

    @property
    def is_busy(self) -> bool:
        return self._answered < self._number and self._process.poll() is None

    def send(self, request: Request[Any, Any]) -> None:
        self._number += 1
        self._requests.put(pickle.dumps((self._number, request)))

    def receive(self, timeout: float) -> Any:
        """The reply to the last request, or PENDING. Raises what the child raised."""
        try:
            number, reply = self._replies.get(timeout=timeout)
        except queue.Empty:
            if self._process.poll() is not None:
                raise ChildDied(self._cause()) from None
            return PENDING
        if number != self._number:  # to a request that Ctrl-C abandoned
            return PENDING
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _cause(self) -> str:
        code = self._process.returncode
        if code < 0:
            return how_it_ended(code)
        last_words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"{how_it_ended(code)} {last_words[:300]}".strip()

    def reap(self) -> None:
        self._requests.put(None)
        self._process.kill()
        self._process.wait()
