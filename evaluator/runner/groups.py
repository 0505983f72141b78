"""The workers of one Setup, as their supervisor sees them, and the kind that is one child."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from evaluator.errors import RlevalError
from evaluator.measure.samples import Samples
from evaluator.runner.child import PENDING, ChildDied, Workspace
from evaluator.runner.crash_log import CrashLogReader
from evaluator.runner.requests import Request, request
from evaluator.runner.spec import Plan
from evaluator.runner.supervision import POLL_SECONDS, Watch
from evaluator.runner.worker import Worker
from evaluator.sources.spec import Seat, Setup


class WorkerGroup(ABC):
    """Workers that are asked together, and watched while they answer."""

    @abstractmethod
    def send(self, requests: Sequence[Request[Worker, Any]]) -> None:
        """One request for each of the first workers."""

    @abstractmethod
    def poll(self) -> list[Any] | None:
        """Wait briefly for their replies. Raises if a worker failed, died or hangs."""

    @abstractmethod
    def start_together(self, workers: int) -> None:
        """Start the armed repeat at one moment on all of them."""

    @abstractmethod
    def snapshot(self, worker: int) -> Samples | None: ...

    @abstractmethod
    def spool(self, worker: int, offset: int) -> bytes: ...

    @abstractmethod
    def nodes(self) -> list[str]: ...


class LocalGroup(WorkerGroup):
    def __init__(self, workspace: Workspace, plan: Plan, setup: Setup, number: int) -> None:
        self._folder, self._reader = workspace.scratch / f"worker-{number}", CrashLogReader()
        self._watch = Watch(0, setup, plan.options.stall_timeout)
        threads = {"OMP_NUM_THREADS": str(setup.target.threads), "OPENBLAS_NUM_THREADS": "1"}
        self._child = workspace.spawn(Worker, (plan.job, setup, self._folder, Seat()), threads)

    def send(self, requests: Sequence[Request[Worker, Any]]) -> None:
        self._watch.restart()
        self._child.send(requests[0])

    def start_together(self, workers: int) -> None:
        self.send([request(Worker.play, None)])

    def poll(self) -> list[Any] | None:
        reader, folder = self._reader, self._folder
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

    def snapshot(self, worker: int) -> Samples | None:
        return self._reader.snapshot(self._folder)

    def spool(self, worker: int, offset: int) -> bytes:
        return self._reader.spool(self._folder, offset)

    def nodes(self) -> list[str]:
        return ["local"]
