"""Carries out a plan: start the hosts, warm up, fix the work, and interleave the repeats."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from evaluator.errors import RlevalError, Unsupported
from evaluator.machine import usable_cores
from evaluator.measure.samples import RunLog, Samples, Work
from evaluator.measure.warmup import warm_rate
from evaluator.notes import Note
from evaluator.runner.child import Workspace
from evaluator.runner.groups import Arguments, LocalGroup, RayDriver, RemoteGroup, WorkerGroup
from evaluator.runner.sample_file import SampleFile
from evaluator.runner.spec import Plan, RunSpec, Setup

PILOT_SECONDS = 2.0
#: The largest batch gets at least this many calls per repeat.
MIN_BATCHES = 8
CLOSE_SECONDS = 2.0

#: Told what is under way, how many parts are done, and how many there are.
Progress = Callable[[str, int, int], None]


class Session:
    """A context manager. After an error or Ctrl-C, `logs` still holds what was measured."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.plan, self._progress = plan, progress
        self.logs = {run: RunLog(run.host.mode, _settings(run), plan.job.work) for run in plan.runs}
        self.skipped: dict[RunSpec, str] = {}
        self.notes: list[Note] = []
        self._groups: dict[Setup, WorkerGroup] = {}
        self._driver: RayDriver | None = None
        self._samples = SampleFile(plan.samples) if plan.samples else None
        self._status, self._done = "starting", 0
        self._parts = 1 + sum(1 + plan.repeats + run.whole_episode for run in plan.runs)

    def __enter__(self) -> "Session":
        self._workspace = Workspace(self.plan.verbose)
        return self

    def __exit__(self, failure: Any, *_: Any) -> None:
        try:
            with contextlib.suppress(RlevalError):
                if failure is None:
                    self._close_envs()
            with contextlib.suppress(RlevalError):
                if self._driver and self.plan.address:
                    self._driver.call("disconnect", seconds=5)
        finally:
            self._workspace.close()

    def set_up(self) -> None:
        """Start every host, side by side."""
        began, plan, cores = time.monotonic(), self.plan, usable_cores()
        self._progress(self._status, 0, self._parts)
        if any(run.workers for run in plan.runs):
            self._driver = RayDriver(self._workspace, plan)
            cluster_cores = self._driver.call("connect")
            cores = cluster_cores if plan.address else cores
        for number, spec in enumerate(dict.fromkeys(run.host for run in plan.runs)):
            self._groups[spec] = (
                RemoteGroup(self._driver, spec)
                if spec.on_ray and self._driver
                else LocalGroup(self._workspace, plan, spec, number)
            )
        for spec, answers in self._on_all("set_up", dict.fromkeys(self._groups, ())).items():
            if isinstance(answers, Unsupported):
                del self._groups[spec]
                for run in self._runs_of(spec):
                    self._skip(run, answers)
                continue
            facts, notes = answers[0]
            self.notes += notes
            for run in self._runs_of(spec):
                self.logs[run].facts |= facts
                self.logs[run].nodes = self._groups[spec].nodes()
                needed = max(1, run.workers) * spec.target.threads
                self.logs[run].facts["oversubscribed"] = needed > (
                    cores if run.workers else usable_cores()
                )
                self.logs[run].facts["startup"] = {"start_s": time.monotonic() - began}

    def build(self) -> None:
        """Export, compile and check every run. Those that cannot run move to `skipped`."""
        for size in dict.fromkeys(run.size for run in self.plan.runs):
            self._build(size)
        self._advance()

    def _build(self, size: int) -> None:
        runs = [run for run in self.logs if run.size == size]
        for spec, answers in self._on_all("build", {run.host: (size,) for run in runs}).items():
            for run in (run for run in runs if run.host == spec):
                if isinstance(answers, Unsupported):
                    self._skip(run, answers)
                    continue
                facts = dict(answers[0])
                self.notes += facts.pop("notes", [])
                facts["startup"] = self.logs[run].facts["startup"] | facts.get("startup", {})
                self.logs[run].facts |= facts

    def _skip(self, run: RunSpec, why: Unsupported) -> None:
        self.skipped[run] = str(why)
        del self.logs[run]

    def measure(self) -> None:
        rates = [self._warm_up(run) for run in self.logs]
        work = self.plan.job.work
        if work.steps is None and work.episodes is None:
            work = dataclasses.replace(work, steps=self._pilot_steps(min(rates)))
        for run, log in self.logs.items():
            per_env = work.steps and math.ceil(work.steps / run.slots)
            log.work = dataclasses.replace(work, steps=per_env)
        for repeat in range(self.plan.repeats):
            for run in self.logs:
                self._repeat(run, repeat)
        for run, log in self.logs.items():
            if run.whole_episode:
                self._status = f"{run.host.target.backend}: one whole episode"
                one = dataclasses.replace(
                    work.unpaced(), episodes=1, steps=None, seconds=self.plan.episode_seconds
                )
                log.whole_episode = self.call(run, "whole_episode", [(one,)])[0]
                self._advance()

    def _warm_up(self, run: RunSpec) -> float:
        """Returns the run's steps per second."""
        self._status, log = f"{run.host.target.backend}: warming up", self.logs[run]
        answers = self.call(run, "warm_up", [(work,) for work in _shares(run, log.work)])
        first = answers[0][0]
        log.facts["startup"] |= {"warmup_s": first.wall_ns / 1e9}
        log.facts.setdefault("first_call_us", (first.first_call_ns or 0) / 1e3)
        log.settled = all(settled for _, settled in answers)
        self._advance()
        return sum(warm_rate(samples) for samples, _ in answers)

    def _pilot_steps(self, slowest_rate: float) -> int:
        rate = min(slowest_rate, self.plan.job.work.rate_hz or math.inf)
        slots = [run.slots for run in self.logs]
        steps = max(math.ceil(rate * PILOT_SECONDS), MIN_BATCHES * max(slots))
        # A count that every layout can split evenly, where that is not much more.
        common = math.lcm(*slots)
        return math.ceil(steps / common) * common if common <= steps else steps

    def _repeat(self, run: RunSpec, repeat: int) -> None:
        self._status = f"{run.host.target.backend}: repeat {repeat + 1} of {self.plan.repeats}"
        group, log = self._groups[run.host], self.logs[run]
        shares = _shares(run, log.work)
        self.call(run, "arm", [(work, self._samples is not None) for work in shares])
        try:
            group.start_together(len(shares))
            samples: Sequence[Samples | None] = self._wait(group)
        except (RlevalError, KeyboardInterrupt):
            with contextlib.suppress(RlevalError):
                samples = [group.snapshot(worker) for worker in range(len(shares))]
                if any(samples):
                    self._keep(run, [s or Samples() for s in samples], complete=False)
            raise
        self._keep(run, [s for s in samples if s], complete=True)
        self._advance()

    def _keep(self, run: RunSpec, samples: list[Samples], complete: bool) -> None:
        log = self.logs[run]
        for part in samples:
            part.complete = complete
            if log.repeats:  # every repeat replays the same episodes
                part.episodes = []
        log.repeats.append(samples)
        for worker in range(len(samples)) if self._samples else ():
            assert self._samples
            read = partial(self._groups[run.host].spool, worker)
            place = list(self.logs).index(run), log.facts, len(log.repeats) - 1
            self._samples.append(*place, worker + bool(run.workers), read)

    def call(self, run: RunSpec, method: str, arguments: Arguments) -> list[Any]:
        group = self._groups[run.host]
        group.start(method, arguments)
        return self._wait(group)

    def _wait(self, group: WorkerGroup) -> list[Any]:
        while (answers := group.poll()) is None:
            self._progress(self._status, self._done, self._parts)
        return answers

    def _on_all(self, method: str, arguments: dict[Setup, tuple[Any, ...]]) -> dict[Setup, Any]:
        """Each group's answers, or its Unsupported error. Any other error is raised at once."""
        for spec, args in arguments.items():
            workers = max(max(1, run.workers) for run in self._runs_of(spec))
            self._groups[spec].start(method, [args] * workers)
        answers: dict[Setup, Any] = dict.fromkeys(arguments)
        while waiting := [spec for spec, answer in answers.items() if answer is None]:
            for spec in waiting:
                try:
                    answers[spec] = self._groups[spec].poll()
                except Unsupported as error:
                    answers[spec] = error
            self._progress(self._status, self._done, self._parts)
        return answers

    def _runs_of(self, spec: Setup) -> list[RunSpec]:
        return [run for run in self.plan.runs if run.host == spec]

    def _advance(self) -> None:
        self._done += 1
        self._progress(self._status, self._done, self._parts)

    def _close_envs(self) -> None:
        deadline = time.monotonic() + CLOSE_SECONDS
        for spec, group in self._groups.items():
            group.start("close", [()] * max(max(1, run.workers) for run in self._runs_of(spec)))
        for group in self._groups.values():
            while group.poll() is None and time.monotonic() < deadline:
                pass


def _settings(run: RunSpec) -> dict[str, Any]:
    envs = 0 if run.host.mode == "forward" else run.size
    layout = {"workers": run.workers, "envs_per_worker": envs, "batch_size": run.size}
    return dataclasses.asdict(run.host.target) | layout


def _shares(run: RunSpec, work: Work) -> list[Work]:
    workers = max(1, run.workers)
    return [
        dataclasses.replace(work, worker=i, workers=workers, envs=run.size) for i in range(workers)
    ]
