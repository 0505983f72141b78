"""The workers of one Setup, as their supervisor sees them, and the kind that is one child."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from rleval.measure.samples import Samples
from rleval.messages.errors import RlevalError
from rleval.runner.child import PENDING, ChildDied, Workspace
from rleval.runner.crash_log import CrashLogReader
from rleval.runner.repeat import Turn
from rleval.runner.requests import Request, request
from rleval.runner.spec import LoopKey, Plan, Setup
from rleval.runner.supervision import POLL_SECONDS, Watch
from rleval.runner.worker import Worker
from rleval.sources.job import Seat


class WorkerGroup(ABC):
    """Workers that are asked together, and watched while they answer."""

    @abstractmethod
    def send(self, requests: Sequence[Request[Worker, Any]], starting: bool) -> None:
        """One request for each of the first workers. Those that are `starting` get longer."""

    @abstractmethod
    def poll(self) -> list[Any] | None:
        """Wait briefly for their replies. Raises if a worker failed, died or hangs."""

    @abstractmethod
    def play(self, key: LoopKey, turn: Turn, workers: int) -> None:
        """Send an armed repeat's next turn. Its first starts at one moment on all of them."""

    @abstractmethod
    def interrupt(self) -> None:
        """Make the workers that have not replied yet give up their request."""

    @abstractmethod
    def slow_start(self) -> str | None:
        """What a worker has been waiting for, if the user should know."""

    @abstractmethod
    def snapshot(self, worker: int, key: LoopKey) -> Samples | None: ...

    @abstractmethod
    def spool(self, worker: int, key: LoopKey, offset: int) -> bytes: ...

    @abstractmethod
    def nodes(self) -> list[str]: ...


class LocalGroup(WorkerGroup):
    def __init__(self, workspace: Workspace, plan: Plan, setup: Setup, number: int) -> None:
        self._folder = workspace.scratch / f"worker-{number}"
        self._reader = CrashLogReader()
        self._watch = Watch(0, setup, plan.options)
        threads = {"OMP_NUM_THREADS": str(setup.target.threads), "OPENBLAS_NUM_THREADS": "1"}
        self._child = workspace.spawn(Worker, (plan.jobs, setup, self._folder, Seat()), threads)

    def send(self, requests: Sequence[Request[Worker, Any]], starting: bool) -> None:
        self._watch.restart(starting)
        self._child.send(requests[0])

    def play(self, key: LoopKey, turn: Turn, workers: int) -> None:
        self.send([request(Worker.play, key, turn)], starting=False)

    def interrupt(self) -> None:
        if self._child.is_busy:
            self._reader.interrupt(self._folder)

    def slow_start(self) -> str | None:
        return self._watch.slow_start()

    def poll(self) -> list[Any] | None:
        reader = self._reader
        folder = self._folder
        try:
            reply = self._child.receive(POLL_SECONDS)
        except ChildDied as death:
            stack = reader.stack(folder, alive=False)
            raise self._watch.died(reader.position(folder), str(death), stack) from None
        except RlevalError as error:
            raise self._watch.named(error) from None
        if reply is not PENDING:
            return [reply]
        if self._watch.has_stalled(reader.position(folder)):
            raise self._watch.hung(reader.stack(folder, alive=True))
        return None

    def snapshot(self, worker: int, key: LoopKey) -> Samples | None:
        return self._reader.snapshot(self._folder, key)

    def spool(self, worker: int, key: LoopKey, offset: int) -> bytes:
        return self._reader.spool(self._folder, key, offset)

    def nodes(self) -> list[str]:
        return ["local"]
