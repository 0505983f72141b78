"""Carries out a plan: start the workers, warm up, fix the work, and interleave the repeats."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from evaluator.errors import RlevalError, Unsupported
from evaluator.machine import usable_cores
from evaluator.measure import warmup
from evaluator.measure.samples import RunLog, Samples, Work
from evaluator.notes import Note
from evaluator.pipeline.build import Ready
from evaluator.pipeline.steps import Pipeline
from evaluator.result.model import LAYOUT_KEYS, Run
from evaluator.runner.child import Workspace
from evaluator.runner.driver import Driver, DriverConnection, RemoteGroup
from evaluator.runner.groups import LocalGroup, WorkerGroup
from evaluator.runner.requests import Reply, Request, request
from evaluator.runner.sample_file import SampleFile
from evaluator.runner.spec import Plan, RunSpec
from evaluator.runner.worker import Worker
from evaluator.sources.spec import Setup

PILOT_SECONDS = 2.0
#: The largest batch gets at least this many calls per repeat.
MIN_BATCHES = 8
CLOSE_SECONDS = 2.0

#: Told what is under way, how many parts are done, and how many there are.
Progress = Callable[[str, int, int], None]


class Session:
    """The processes of one command. After an error or Ctrl-C, `logs` holds what was measured."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.plan, self._options, self._progress = plan, plan.options, progress
        self.logs = {
            run: RunLog(run.setup.scenario, run.settings(), plan.job.work) for run in plan.runs
        }
        self.skipped: dict[RunSpec, str] = {}
        self.notes: list[Note] = []
        self._groups: dict[Setup, WorkerGroup] = {}
        self._driver: DriverConnection | None = None
        self._samples = SampleFile(Path(plan.options.samples)) if plan.options.samples else None
        self._status, self._done = "starting", 0
        self._parts = 1 + sum(1 + plan.options.repeats + run.whole_episode for run in plan.runs)

    def __enter__(self) -> "Session":
        self._workspace = Workspace(self._options.verbose)
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        try:
            with contextlib.suppress(RlevalError):
                if failure is None:
                    self._close_envs()
            with contextlib.suppress(RlevalError):
                if self._driver and self._options.address:
                    self._driver.ask(request(Driver.disconnect), seconds=5)
        finally:
            self._workspace.close()

    def load(self) -> None:
        """Start every worker and load the policy there, side by side."""
        began, plan = time.monotonic(), self.plan
        cores = dict.fromkeys((False, True), usable_cores())  # by whether a run is on Ray
        self._progress(self._status, 0, self._parts)
        if any(run.workers for run in plan.runs):
            self._driver = DriverConnection(self._workspace, plan)
            cluster_cores = self._driver.ask(request(Driver.connect))
            if self._options.address:
                cores[True] = cluster_cores
        for number, setup in enumerate(dict.fromkeys(run.setup for run in plan.runs)):
            self._groups[setup] = (
                RemoteGroup(self._driver, setup)
                if setup.on_ray and self._driver
                else LocalGroup(self._workspace, plan, setup, number)
            )
        self._prepare(Worker.load, plan.runs)
        for run, log in self.logs.items():
            log.nodes = self._groups[run.setup].nodes()
            log.run.oversubscribed = run.processes * log.run.threads > cores[run.setup.on_ray]
            log.run.startup = {"start_s": time.monotonic() - began}

    def build(self) -> None:
        """Export, compile and check every run. Those that cannot run move to `skipped`."""
        for size in dict.fromkeys(run.size for run in self.plan.runs):
            self._prepare(Worker.build, [run for run in self.logs if run.size == size])
        self._advance()

    def _prepare(self, step: Callable[[Worker, Run], Ready], runs: Sequence[RunSpec]) -> None:
        """Each group takes the step once, for all of these runs that are its own."""
        waiting = {run.setup: self.logs[run].run for run in runs}
        for setup, settings in waiting.items():
            self._groups[setup].send([request(step, settings)] * self._group_size(setup))
        while waiting:
            for setup in list(waiting):
                own = [run for run in runs if run.setup == setup]
                try:
                    replies = self._groups[setup].poll()
                except Unsupported as error:
                    for run in own:
                        self.skipped[run] = str(error)
                        del self.logs[run]
                else:
                    if replies is None:
                        continue
                    self._accept(own, replies[0])
                del waiting[setup]
            self._progress(self._status, self._done, self._parts)

    def _accept(self, runs: Sequence[RunSpec], ready: Ready) -> None:
        self.notes += ready.notes
        for log in (self.logs[run] for run in runs):
            own = log.run.model_dump(include={*LAYOUT_KEYS, "oversubscribed"})
            log.run = ready.run.model_copy(update=own, deep=True)

    def apply(self, run: RunSpec, step: Callable[[Pipeline], Reply]) -> Reply:
        """Have the run's worker do something untimed with its policy."""
        if run in self.skipped:
            raise Unsupported(self.skipped[run])
        return self._ask(run, [request(Worker.apply, step)])[0]

    def measure(self) -> None:
        rates = [self._warm_up(run) for run in self.logs]
        work = self.plan.job.work
        if work.steps is None and work.episodes is None:
            work = dataclasses.replace(work, steps=self._pilot_steps(min(rates)))
        for run, log in self.logs.items():
            per_env = work.steps and math.ceil(work.steps / run.slots)
            log.work = dataclasses.replace(work, steps=per_env)
        for repeat in range(self._options.repeats):
            for run in self.logs:
                self._repeat(run, repeat)
        for run, log in self.logs.items():
            if run.whole_episode:
                self._status = f"{log.run.backend}: one whole episode"
                one = dataclasses.replace(
                    work.unpaced(), episodes=1, steps=None, seconds=self.plan.episode_seconds
                )
                log.whole_episode = self._ask(run, [request(Worker.whole_episode, one)])[0]
                self._advance()

    def _warm_up(self, run: RunSpec) -> float:
        """Returns the run's steps per second."""
        log, limits = self.logs[run], warmup.limits()
        self._status = f"{log.run.backend}: warming up"
        warmed = self._ask(
            run, [request(Worker.warm_up, w, limits) for w in _shares(run, log.work)]
        )
        first = warmed[0].samples
        log.run.startup["warmup_s"] = first.wall_ns / 1e9
        log.run.first_call_us = log.run.first_call_us or (first.first_call_ns or 0) / 1e3
        if not all(each.settled for each in warmed):
            self.notes.append(warmup.unsettled(log.run.backend))
        self._advance()
        return sum(each.steps_per_s for each in warmed)

    def _pilot_steps(self, slowest_rate: float) -> int:
        rate = min(slowest_rate, self.plan.job.work.rate_hz or math.inf)
        slots = [run.slots for run in self.logs]
        steps = max(math.ceil(rate * PILOT_SECONDS), MIN_BATCHES * max(slots))
        # A count that every layout can split evenly, where that is not much more.
        common = math.lcm(*slots)
        return math.ceil(steps / common) * common if common <= steps else steps

    def _repeat(self, run: RunSpec, repeat: int) -> None:
        group, log = self._groups[run.setup], self.logs[run]
        self._status = f"{log.run.backend}: repeat {repeat + 1} of {self._options.repeats}"
        shares = _shares(run, log.work)
        self._ask(run, [request(Worker.arm, work, self._samples is not None) for work in shares])
        try:
            group.start_together(len(shares))
            samples: list[Samples] = self._wait(group)
        except (RlevalError, KeyboardInterrupt):
            with contextlib.suppress(RlevalError):
                snapshots = [group.snapshot(worker) for worker in range(len(shares))]
                if any(snapshots):
                    self._keep(run, [s or Samples() for s in snapshots], complete=False)
            raise
        self._keep(run, samples, complete=True)
        self._advance()

    def _keep(self, run: RunSpec, samples: list[Samples], complete: bool) -> None:
        log = self.logs[run]
        for part in samples:
            part.complete = complete
            if log.repeats:  # every repeat replays the same episodes
                part.episodes = []
        log.repeats.append(samples)
        if self._samples:
            place = list(self.logs).index(run), log.run, len(log.repeats) - 1
            for worker in range(len(samples)):
                read = partial(self._groups[run.setup].spool, worker)
                self._samples.append(*place, worker + 1 if run.workers else 0, read)

    def _ask(self, run: RunSpec, requests: Sequence[Request[Worker, Reply]]) -> list[Reply]:
        self._groups[run.setup].send(requests)
        return self._wait(self._groups[run.setup])

    def _wait(self, group: WorkerGroup) -> list[Any]:
        while (replies := group.poll()) is None:
            self._progress(self._status, self._done, self._parts)
        return replies

    def _group_size(self, setup: Setup) -> int:
        return max(run.processes for run in self.plan.runs if run.setup == setup)

    def _advance(self) -> None:
        self._done += 1
        self._progress(self._status, self._done, self._parts)

    def _close_envs(self) -> None:
        deadline, used = time.monotonic() + CLOSE_SECONDS, {run.setup for run in self.logs}
        for setup in used:
            self._groups[setup].send([request(Worker.close)] * self._group_size(setup))
        for setup in used:
            while self._groups[setup].poll() is None and time.monotonic() < deadline:
                pass


def _shares(run: RunSpec, work: Work) -> list[Work]:
    return [
        dataclasses.replace(work, worker=i, workers=run.processes, envs=run.size)
        for i in range(run.processes)
    ]
