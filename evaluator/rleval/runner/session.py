"""The processes of one command: it starts them, has them build the runs, and ends them."""

import contextlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

from rleval.analysis.stats import import_statistics
from rleval.measure.samples import RunLog
from rleval.messages.errors import RlevalError, RunFailed, Unsupported
from rleval.messages.notes import Note
from rleval.pipeline.steps import Pipeline
from rleval.result.model import LAYOUT_KEYS, Run
from rleval.runner.child import Workspace
from rleval.runner.driver import Driver, DriverConnection, RemoteGroup
from rleval.runner.groups import LocalGroup, WorkerGroup
from rleval.runner.progress import Progress
from rleval.runner.requests import Reply, Request, request
from rleval.runner.spec import LoopKey, Plan, RunSpec, Setup
from rleval.runner.worker import Ready, Worker
from rleval.system.cores import usable_cores

CLOSE_SECONDS = 2.0
#: A further env may take this many times as long to open as the first policy took to load.
SECOND_ENV_FACTOR = 4


class Session:
    """A context manager. After an error or Ctrl-C, `logs` still holds what was measured."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.plan = plan
        self._options = plan.options
        self.progress = progress
        self.logs = {
            run: RunLog(
                plan.settings(run),
                plan.jobs[run.policy].work,
                greedy=not plan.options.explore,
            )
            for run in plan.runs
        }
        self.skipped: dict[RunSpec, Unsupported] = {}
        #: By the policy that they are about.
        self.notes: list[list[Note]] = [[] for _ in plan.jobs]
        self.groups: dict[Setup, WorkerGroup] = {}
        self._driver: DriverConnection | None = None
        self._closed = False
        #: The runs that play envs which might share a simulator.
        self.may_share: set[RunSpec] = set()
        #: The seconds until the first policy was loaded with its env.
        self._first_load_s: float | None = None
        self._asked_at = time.monotonic()

    def __enter__(self) -> "Session":
        self._workspace = Workspace(self._options.verbose)
        return self

    def __exit__(self, *_: Any) -> None:
        try:
            self.close_workers()
            with contextlib.suppress(RlevalError):
                if self._driver and self._options.address:
                    self._driver.ask(request(Driver.disconnect), seconds=5)
        finally:
            self._workspace.close()

    def load(self) -> None:
        """Start every worker and load the policies there, side by side."""
        plan = self.plan
        cores = dict.fromkeys((False, True), usable_cores())  # by whether a run is on Ray
        self.progress.show("starting")
        if any(run.workers for run in plan.runs):
            self._driver = DriverConnection(self._workspace, plan)
            cluster_cores = self._driver.ask(request(Driver.connect))
            if self._options.address:
                cores[True] = cluster_cores
        for number, setup in enumerate(dict.fromkeys(run.setup for run in plan.runs)):
            if setup.on_ray and self._driver:
                self.groups[setup] = RemoteGroup(self._driver, setup)
            else:
                self.groups[setup] = LocalGroup(self._workspace, plan, setup, number)
        self._prepare(Worker.load, lambda run: run.policy)
        for run, log in self.logs.items():
            log.nodes = self.groups[run.setup].nodes()
            log.run.oversubscribed = run.processes * log.run.threads > cores[run.setup.on_ray]

    def build(self) -> None:
        """Export, compile and check every run. Those that cannot run move to `skipped`."""
        self._prepare(Worker.build, lambda run: run.key, meanwhile=import_statistics)
        self.progress.advance()

    def _prepare(
        self,
        step: Callable[[Worker, LoopKey, Run], Ready],
        shared: Callable[[RunSpec], object],
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        """Each group takes the step once for all of its runs that have the same `shared`."""
        queues: dict[Setup, dict[object, list[RunSpec]]] = {}
        for run in self.logs:
            queues.setdefault(run.setup, {}).setdefault(shared(run), []).append(run)
        rounds: Iterable[Sequence[Any]] = zip_longest(*(each.values() for each in queues.values()))
        if self.plan.closes_envs:
            rounds = [[runs] for queue in queues.values() for runs in queue.values()]
        for side_by_side in rounds:
            self._asked_at = time.monotonic()
            waiting = [runs for runs in side_by_side if runs]
            for runs in waiting:
                first = runs[0]
                call = request(step, first.key, self.logs[first].run)
                workers = max(run.processes for run in runs)
                self.groups[first.setup].send([call] * workers, starting=True)
            meanwhile()
            while waiting:
                waiting = [runs for runs in waiting if not self._prepared(runs)]

    def _prepared(self, runs: Sequence[RunSpec]) -> bool:
        try:
            replies = self._poll(runs[0])
        except Unsupported as error:
            for run in runs:
                self.skipped[run] = error
                del self.logs[run]
            return True
        if replies is None:
            self._wait_for_env(self.groups[runs[0].setup].slow_start())
            return False
        if self._first_load_s is None and replies[0].run.env:
            self._first_load_s = time.monotonic() - self._asked_at
        if replies[0].may_share:
            self.may_share.update(runs)
        self.notes[runs[0].policy] += replies[0].notes
        for run in runs:
            log = self.logs[run]
            own = log.run.model_dump(include={*LAYOUT_KEYS, "oversubscribed"})
            log.run = replies[0].run.model_copy(update=own, deep=True)
        return True

    def _wait_for_env(self, slow_start: str | None) -> None:
        """A simulator that serves one client may let a second one wait for ever."""
        self.progress.waiting(slow_start)
        waited = time.monotonic() - self._asked_at
        if not (slow_start and self._first_load_s) or self.plan.closes_envs:
            return
        if waited > SECOND_ENV_FACTOR * self._first_load_s:
            cause = f"a second env had not opened after {waited:.0f} s"
            raise RunFailed(cause).changed(is_the_envs=True)

    def apply(self, run: RunSpec, step: Callable[[Pipeline], Reply]) -> Reply:
        """Have the run's worker do something untimed with its policy."""
        if run in self.skipped:
            raise self.skipped[run]
        self.groups[run.setup].send([request(Worker.apply, run.key, step)], starting=True)
        reply: Reply = self.wait(run)[0]
        return reply

    def ask(
        self, run: RunSpec, requests: Sequence[Request[Worker, Reply]], starting: bool = False
    ) -> list[Reply]:
        self.groups[run.setup].send(requests, starting)
        return self.wait(run)

    def ask_side_by_side(self, requests: Mapping[RunSpec, Sequence[Request[Worker, None]]]) -> None:
        """Runs that have workers of their own are asked at the same time."""
        queues: dict[Setup, list[RunSpec]] = {}
        for run in requests:
            queues.setdefault(run.setup, []).append(run)
        for together in zip_longest(*queues.values()):
            for run in filter(None, together):
                self.groups[run.setup].send(requests[run], starting=self.plan.closes_envs)
            for run in filter(None, together):
                self.wait(run)

    def wait(self, run: RunSpec) -> list[Any]:
        while (replies := self._poll(run)) is None:
            pass
        return replies

    def _poll(self, run: RunSpec) -> list[Any] | None:
        try:
            replies = self.groups[run.setup].poll()
        except RlevalError as error:
            if len(self.plan.jobs) > 1 and not isinstance(error, Unsupported):
                raise error.changed(policy=self.plan.jobs[run.policy].label) from None
            raise
        if replies is None:
            self.progress.show()
        return replies

    def _group_size(self, setup: Setup) -> int:
        return max(run.processes for run in self.plan.runs if run.setup == setup)

    def close_workers(self) -> None:
        """Stop what they are doing, and have them save their samples and close their envs."""
        if self._closed:
            return
        self._closed = True
        deadline = time.monotonic() + CLOSE_SECONDS
        for setup, group in self.groups.items():
            with contextlib.suppress(RlevalError):
                group.interrupt()
                group.send([request(Worker.close)] * self._group_size(setup), starting=True)
        for group in self.groups.values():
            with contextlib.suppress(RlevalError):
                while group.poll() is None and time.monotonic() < deadline:
                    pass
