"""The object that measures, the same in a child process and in a Ray actor."""

import dataclasses
import gc
import os
import random
import sys
import time
import traceback
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

from evaluator.errors import RlevalError, RunFailed, summarize
from evaluator.machine import page_faults
from evaluator.measure import warmup
from evaluator.measure.heartbeat import MEASURING, WARMING
from evaluator.measure.ledger import Ledger
from evaluator.measure.loops import Loop
from evaluator.measure.samples import Samples, Work
from evaluator.measure.timed_env import NotANumber
from evaluator.pipeline.build import Ready, build, describe, episode_loop
from evaluator.pipeline.steps import Pipeline
from evaluator.result.model import Run
from evaluator.runner.crash_log import SPOOL, CrashLog
from evaluator.runner.requests import Reply, Request
from evaluator.sources.spec import Job, Seat, Setup


class WorkerFault(RunFailed):
    """Its message continues a sentence that starts with the worker's name."""


class Worker:
    """Holds the loops of one Setup, and plays them when asked. Each public method is a request."""

    def __init__(self, job: Job, setup: Setup, folder: Path, seat: Seat) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self.job, self.setup, self._seat = job, setup, seat
        self._crash_log = CrashLog(folder)
        self._heartbeat = self._crash_log.heartbeat
        self._loops: dict[int, Loop] = {}

    def handle(self, request: "Request[Worker, Reply]") -> Reply:
        """The one entry point, so that every failure says where it happened."""
        try:
            return request.answer(self)
        except RlevalError as error:
            error.details = traceback.format_exc()
            raise error from None
        except (Exception, SystemExit) as error:
            raise self._fault(error) from None
        finally:
            self._heartbeat.rest()

    def _fault(self, error: BaseException) -> WorkerFault:
        while error.__cause__ and not error.args:  # RLlib hides an env's error in a blank one
            error = error.__cause__
        cause, fix = summarize(error), "Add --verbose to see the traceback."
        if isinstance(error, NotANumber):
            cause, fix = str(error), "Fix the env: a policy answers NaN with an arbitrary action."
        fault = WorkerFault(f"failed {self._heartbeat.position()}: {cause}\n{fix}")
        fault.details = traceback.format_exc()
        return fault

    def load(self, settings: Run) -> Ready:
        """Check the device, make the env and rebuild the policy."""
        self.pipeline = Pipeline(self.job, self.setup, self._seat, self._heartbeat)
        return describe(self.pipeline, settings)

    def build(self, settings: Run) -> Ready:
        """Export or compile for this run's batch size, and check the agreement."""
        self._loops[settings.batch_size], ready = build(self.pipeline, settings)
        # A full collection walks all of torch and Ray, which stalls one random step for 0.3 s.
        gc.collect()
        gc.freeze()
        return ready

    def apply(self, step: Callable[[Pipeline], Reply]) -> Reply:
        """Untimed work on the loaded policy, such as an export."""
        return step(self.pipeline)

    def warm_up(self, work: Work, limits: warmup.Limits) -> warmup.Warmed:
        work = dataclasses.replace(
            work.unpaced(), episodes=None, steps=limits.steps, seconds=limits.most_seconds
        )
        ledger = Ledger(work, self._heartbeat.cells)
        settling = warmup.Settling(ledger, limits)
        with self._heartbeat.stage(WARMING):
            self._loops[work.envs](ledger)(None)
        samples = ledger.close()
        return warmup.Warmed(samples, settling.settled or samples.steps >= limits.steps * work.envs)

    def arm(self, work: Work, spool: bool) -> None:
        """Everything before the common start."""
        self._ledger = ledger = Ledger(work, self._heartbeat.cells)
        self._crash_log.clear()
        ledger.spool = (self._crash_log.folder / SPOOL).open("wb") if spool else None
        ledger.on_flush = lambda _: self._crash_log.snapshot(ledger.samples)
        _seed_libraries(work.seed + work.worker)
        with self._heartbeat.stage(MEASURING):
            self._play = self._loops[work.envs](ledger)
        ledger.samples.fixed_workload_ns = warmup.fixed_workload_ns()

    def now(self) -> int:
        return time.perf_counter_ns()

    def play(self, start_at: int | None) -> Samples:
        ledger, faults_before = self._ledger, page_faults()
        try:
            with self._heartbeat.stage(MEASURING):
                self._play(start_at)
                samples = ledger.close()
        except BaseException:
            self._crash_log.snapshot(ledger.close(complete=False), now=True)
            raise
        finally:
            if ledger.spool:
                ledger.spool.close()
        samples.page_faults = page_faults() - faults_before
        self._crash_log.snapshot(samples, now=True)  # in case another worker fails
        if self.setup.target.on_gpu:
            from evaluator.backends.gpu import gpu_facts

            samples.gpu = gpu_facts(self.setup.target)
        samples.tracemalloc = tracemalloc.is_tracing()
        return samples

    def whole_episode(self, work: Work) -> Samples | None:
        closed = self.setup.scenario.closed_loop
        loop = self._loops[1] if closed else episode_loop(self.pipeline)
        if loop is None:
            return None
        ledger = Ledger(work, self._heartbeat.cells)
        _seed_libraries(work.seed)
        with self._heartbeat.stage(MEASURING):
            loop(ledger)(None)
            return ledger.close()

    def close(self) -> None:
        self.pipeline.source.close()


def _seed_libraries(seed: int) -> None:
    """For RLlib's sampling, and for envs that draw from the global generators."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
