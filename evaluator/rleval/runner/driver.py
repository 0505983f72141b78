"""Ray's driver is a child process, which keeps Ray out of the user's. Here are both its ends."""

import time
from collections.abc import Mapping, Sequence
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rleval.measure.samples import Samples
from rleval.messages.errors import RunFailed
from rleval.runner.child import PENDING, ChildDied, Workspace
from rleval.runner.groups import WorkerGroup
from rleval.runner.repeat import Turn
from rleval.runner.requests import Reply, Request, request
from rleval.runner.spec import NICENESS, LoopKey, Plan, Setup
from rleval.runner.supervision import POLL_SECONDS
from rleval.runner.worker import Worker
from rleval.system.offline import MULTI_NODE, private_cluster_settings
from rleval.system.quick_import import without_collecting

if TYPE_CHECKING:
    from rleval.runner.actors import ActorGroup

#: The driver answers at once, unless Ray itself is stuck.
DRIVER_SECONDS = 300.0


class Driver:
    """The child's end: it owns the cluster connection and the groups of actors."""

    def __init__(self, plan: Plan, scratch: Path) -> None:
        self._plan = plan
        self._scratch = scratch
        self._groups: Mapping[Setup, ActorGroup] = {}

    def handle(self, request: "Request[Driver, Reply]") -> Reply:
        return request.answer(self)

    def connect(self) -> int:
        """Start or join the cluster, and place the workers. Returns its core count."""
        with without_collecting():
            from rleval.runner.actors import place_workers

        self._groups, cores = place_workers(self._plan, self._scratch)
        return cores

    def on_group(self, setup: Setup, request: Request[WorkerGroup, Reply]) -> Reply:
        # By name, because the request holds the abstract method, not the group's own.
        reply: Reply = methodcaller(request.method.__name__, *request.args)(self._groups[setup])
        return reply

    def disconnect(self) -> None:
        from rleval.runner.actors import dismiss

        dismiss(self._groups.values())


class DriverConnection:
    """The end in the user's process."""

    def __init__(self, workspace: Workspace, plan: Plan) -> None:
        address = plan.options.address or "localhost"
        host = address.rpartition(":")[0] or address
        on_loopback = host == "localhost" or host.startswith("127.")
        variables = {MULTI_NODE: "0" if on_loopback else "1", "OPENBLAS_NUM_THREADS": "1"}
        variables[NICENESS] = "0"
        if not plan.options.address:
            variables |= private_cluster_settings()
        self._child = workspace.spawn(Driver, (plan, workspace.scratch), variables)

    def ask(self, request: Request[Driver, Reply], seconds: float = DRIVER_SECONDS) -> Reply:
        self._child.send(request)
        deadline = time.monotonic() + seconds
        try:
            while (reply := self._child.receive(POLL_SECONDS)) is PENDING:
                if time.monotonic() > deadline:
                    raise ChildDied(f"it did not answer for {seconds:.0f} s")
        except ChildDied as death:
            raise RunFailed(
                f"Ray's driver failed: {death}.", "Check the cluster, or use --workers 0."
            ) from None
        return reply


class RemoteGroup(WorkerGroup):
    """Stands in for a group of actors that lives in the driver."""

    def __init__(self, driver: DriverConnection, setup: Setup) -> None:
        self._driver = driver
        self._setup = setup

    def _ask(self, call: Request[WorkerGroup, Reply], seconds: float = DRIVER_SECONDS) -> Reply:
        return self._driver.ask(request(Driver.on_group, self._setup, call), seconds)

    def send(self, requests: Sequence[Request[Worker, Any]], starting: bool) -> None:
        self._ask(request(WorkerGroup.send, requests, starting))

    def play(self, key: LoopKey, turn: Turn, workers: int) -> None:
        self._ask(request(WorkerGroup.play, key, turn, workers))

    def interrupt(self) -> None:
        self._ask(request(WorkerGroup.interrupt), seconds=5)

    def slow_start(self) -> str | None:
        return self._ask(request(WorkerGroup.slow_start))

    def poll(self) -> list[Any] | None:
        return self._ask(request(WorkerGroup.poll))

    def snapshot(self, worker: int, key: LoopKey) -> Samples | None:
        return self._ask(request(WorkerGroup.snapshot, worker, key), seconds=5)

    def spool(self, worker: int, key: LoopKey, offset: int) -> bytes:
        return self._ask(request(WorkerGroup.spool, worker, key, offset), seconds=30)

    def nodes(self) -> list[str]:
        return self._ask(request(WorkerGroup.nodes))
