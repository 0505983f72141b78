"""Measure a session's runs: warm each up, then have them play their repeats in turns."""

import contextlib
import dataclasses
from functools import partial
from itertools import count
from pathlib import Path

from evaluator.measure import warmup
from evaluator.measure.samples import Samples, Work
from evaluator.messages.errors import RlevalError
from evaluator.runner.requests import request
from evaluator.runner.sample_file import SampleFile
from evaluator.runner.schedule import Pace, Schedule, balanced
from evaluator.runner.session import Session
from evaluator.runner.spec import RunSpec
from evaluator.runner.worker import Worker
from evaluator.system.cores import quietest_core


class Measurement:
    """Fills the session's logs. After a failure or Ctrl-C, they hold what was played until then."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._logs = session.logs
        self._progress = session.progress
        self._options = options = session.plan.options
        self._samples = SampleFile(Path(options.samples)) if options.samples else None
        runs = session.plan.runs
        self._progress.parts = 1 + sum(1 + options.repeats + run.whole_episode for run in runs)

    def run(self) -> None:
        schedule = Schedule(self._session.plan, {run: self._warm_up(run) for run in self._logs})
        for run, log in self._logs.items():
            log.work = schedule.work(run)
        for repeat in range(self._options.repeats):
            self._progress.show(f"repeat {repeat + 1} of {self._options.repeats}")
            self._repeat(schedule, repeat)
        for run in self._logs:
            if run.whole_episode:
                self._whole_episode(run)

    def _warm_up(self, run: RunSpec) -> Pace:
        log = self._logs[run]
        limits = warmup.limits()
        self._progress.show(f"{log.run.backend}: warming up")
        requests = [request(Worker.warm_up, run.key, w, limits) for w in _shares(run, log.work)]
        warmed = self._session.ask(run, requests, starting=True)
        first = warmed[0].samples
        log.run.startup["warmup_s"] = first.wall_ns / 1e9
        log.run.first_call_us = log.run.first_call_us or (first.first_call_ns or 0) / 1e3
        log.settled = all(each.settled for each in warmed)
        self._progress.advance()
        target = run.setup.target
        is_one_cpu_thread = target.threads == 1 and not (run.workers or target.on_gpu)
        return Pace(
            steps_per_s=sum(each.steps_per_s for each in warmed),
            action_s=first.histograms["action"].percentile(50) / 1e9,
            may_pin=warmed[0].may_pin and is_one_cpu_thread,
            has_replay=warmed[0].has_replay,
            times_replay=warmed[0].times_replay,
        )

    def _repeat(self, schedule: Schedule, repeat: int) -> None:
        runs = list(self._logs)
        core = quietest_core()
        armed: list[RunSpec] = []
        try:
            for number in count():
                playing = [run for run in runs if len(self._logs[run].repeats) == repeat]
                if not playing:
                    return
                # Runs with long turns may share their envs, so they are armed one by one below.
                if number == 0 and schedule.has_short_turns:
                    for run in playing:
                        self._arm(run, armed)
                for run in balanced(playing, repeat + number):
                    self._arm(run, armed)
                    turn = schedule.turn(run, number, core)
                    self._session.groups[run.setup].play(run.key, turn, run.processes)
                    samples = self._session.wait(run)
                    if all(samples):
                        armed.remove(run)
                        self._keep(run, samples, complete=True)
                        self._progress.advance()
        except (RlevalError, KeyboardInterrupt):
            self._session.close_workers()
            for run in armed:
                self._rescue(run)
            raise

    def _arm(self, run: RunSpec, armed: list[RunSpec]) -> None:
        if run not in armed:
            log = self._logs[run]
            spool = self._samples is not None
            shares = _shares(run, dataclasses.replace(log.work, keep_actions=not log.repeats))
            self._session.ask(run, [request(Worker.arm, run.key, work, spool) for work in shares])
            armed.append(run)

    def _rescue(self, run: RunSpec) -> None:
        with contextlib.suppress(RlevalError):
            group = self._session.groups[run.setup]
            snapshots = [group.snapshot(worker, run.key) for worker in range(run.processes)]
            if any(snapshots):
                self._keep(run, [s or Samples() for s in snapshots], complete=False)

    def _keep(self, run: RunSpec, samples: list[Samples], complete: bool) -> None:
        log = self._logs[run]
        for part in samples:
            part.complete = complete
            if log.repeats:  # every repeat replays the same episodes
                part.episodes = []
        log.repeats.append(samples)
        if self._samples:
            place = list(self._logs).index(run)
            for worker in range(len(samples)):
                read = partial(self._session.groups[run.setup].spool, worker, run.key)
                number = worker + 1 if run.workers else 0
                self._samples.append(place, log.run, len(log.repeats) - 1, number, read)

    def _whole_episode(self, run: RunSpec) -> None:
        log = self._logs[run]
        seconds = self._session.plan.episode_seconds
        self._progress.show(f"{log.run.backend}: one whole episode")
        one = dataclasses.replace(
            log.work.unpaced(), episodes=1, steps=None, seconds=seconds, keep_actions=True
        )
        # A scenario may have to build a loop for it first, which counts as start-up.
        call = request(Worker.whole_episode, run.key, one)
        log.whole_episode = self._session.ask(run, [call], starting=True)[0]
        self._progress.advance()


def _shares(run: RunSpec, work: Work) -> list[Work]:
    return [
        dataclasses.replace(work, worker=i, workers=run.processes, envs=run.size)
        for i in range(run.processes)
    ]
