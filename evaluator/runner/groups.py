"""The workers of one host spec, as the user's process sees them: a child, or Ray actors."""

import time
from collections.abc import Sequence
from typing import Any, Protocol

from evaluator.errors import RlevalError, RunFailed
from evaluator.measure.samples import Samples
from evaluator.offline import MULTI_NODE
from evaluator.runner.child import PENDING, Child, ChildDied, Workspace
from evaluator.runner.crash_log import CrashLogReader
from evaluator.runner.spec import Plan, Setup
from evaluator.runner.supervision import POLL_SECONDS, Watch

Arguments = Sequence[tuple[Any, ...]]
#: The driver answers at once, unless Ray itself is stuck.
DRIVER_SECONDS = 300.0


class WorkerGroup(Protocol):
    def start(self, method: str, arguments: Arguments) -> None:
        """Call a Worker method on the first workers, one tuple of arguments each."""

    def poll(self) -> list[Any] | None:
        """Wait briefly for their answers. Raises if a worker failed, died or hangs."""

    def start_together(self, workers: int) -> None:
        """Start the armed repeat at one moment on all of them."""

    def snapshot(self, worker: int) -> Samples | None: ...

    def spool(self, worker: int, offset: int) -> bytes: ...

    def nodes(self) -> list[str]: ...


class LocalGroup:
    def __init__(self, workspace: Workspace, plan: Plan, spec: Setup, number: int) -> None:
        self._folder, self._traces = workspace.scratch / f"host-{number}", CrashLogReader()
        self._watch = Watch(0, spec, plan.stall_timeout)
        threads = {"OMP_NUM_THREADS": str(spec.target.threads), "OPENBLAS_NUM_THREADS": "1"}
        self._child = workspace.spawn(
            ("evaluator.runner.worker", "Worker"), (plan.job, spec, self._folder, 0, 0), threads
        )

    def start(self, method: str, arguments: Arguments) -> None:
        self._watch.restart()
        self._child.send(method, *arguments[0])

    def start_together(self, workers: int) -> None:
        self.start("play", [(None,)])

    def poll(self) -> list[Any] | None:
        traces, folder = self._traces, self._folder
        try:
            reply = self._child.receive(POLL_SECONDS)
        except ChildDied as death:
            stack = traces.stack(folder, alive=False)
            raise self._watch.died(traces.position(folder), str(death), stack) from None
        except RlevalError as error:
            raise self._watch.named(error) from None
        if reply is not PENDING:
            return [reply]
        if self._watch.has_stalled(traces.position(folder)):
            raise self._watch.hung(traces.stack(folder, alive=True))
        return None

    def snapshot(self, worker: int) -> Samples | None:
        return self._traces.snapshot(self._folder)

    def spool(self, worker: int, offset: int) -> bytes:
        return self._traces.spool(self._folder, offset)

    def nodes(self) -> list[str]:
        return ["local"]


class RayDriver:
    """The child that is Ray's driver, which keeps Ray out of the user's process."""

    def __init__(self, workspace: Workspace, plan: Plan) -> None:
        host = (plan.address or "localhost").rpartition(":")[0] or plan.address or "localhost"
        on_loopback = host == "localhost" or host.startswith("127.")
        self._child: Child = workspace.spawn(
            ("evaluator.runner.driver", "Driver"),
            (plan, workspace.scratch),
            {MULTI_NODE: "0" if on_loopback else "1", "OPENBLAS_NUM_THREADS": "1"},
        )

    def call(self, *request: Any, seconds: float = DRIVER_SECONDS) -> Any:
        self._child.send(*request)
        deadline = time.monotonic() + seconds
        try:
            while (reply := self._child.receive(POLL_SECONDS)) is PENDING:
                if time.monotonic() > deadline:
                    raise ChildDied(f"it did not answer for {seconds:.0f} s")
        except ChildDied as death:
            raise RunFailed(
                f"Ray's driver failed: {death}.\nCheck the cluster, or use --workers 0."
            ) from None
        return reply


class RemoteGroup:
    def __init__(self, driver: RayDriver, spec: Setup) -> None:
        self._driver, self._spec = driver, spec

    def start(self, method: str, arguments: Arguments) -> None:
        self._driver.call("group", self._spec, "start", method, arguments)

    def start_together(self, workers: int) -> None:
        self._driver.call("group", self._spec, "start_together", workers)

    def poll(self) -> list[Any] | None:
        return self._driver.call("group", self._spec, "poll")

    def snapshot(self, worker: int) -> Samples | None:
        return self._driver.call("group", self._spec, "snapshot", worker, seconds=5)

    def spool(self, worker: int, offset: int) -> bytes:
        return bytes(self._driver.call("group", self._spec, "spool", worker, offset, seconds=30))

    def nodes(self) -> list[str]:
        return list(self._driver.call("group", self._spec, "nodes"))
