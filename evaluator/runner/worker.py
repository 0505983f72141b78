"""The object that measures, the same in a child process and in a Ray actor."""

import dataclasses
import gc
import os
import random
import sys
import time
import traceback
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from evaluator.errors import RlevalError, RunFailed, summarize
from evaluator.machine import page_faults
from evaluator.measure import heartbeat, warmup
from evaluator.measure.ledger import Ledger
from evaluator.measure.samples import Samples, Work
from evaluator.measure.timed_env import NotANumber
from evaluator.notes import Note
from evaluator.runner.crash_log import SPOOL, CrashLog
from evaluator.runner.spec import Job, Setup

#: Sets a ledger up (first resets included), and returns what plays it from a given moment.
Player = Callable[[Ledger], Callable[[int | None], None]]


class WorkerFault(RunFailed):
    """Its message continues a sentence that starts with the worker's name."""


class Worker:
    def __init__(self, job: Job, spec: Setup, folder: Path, worker: int, workers: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self.job, self.spec, self.worker, self.workers = job, spec, worker, workers
        self.crash_log = CrashLog(folder)
        self._players: dict[int, Player] = {}

    def handle(self, method: str, *args: Any) -> Any:
        """The one entry point, so that every failure says where it happened."""
        try:
            return getattr(self, method)(*args)
        except RlevalError as error:
            error.details = traceback.format_exc()
            raise error from None
        except (Exception, SystemExit) as error:
            raise self._fault(error) from None
        finally:
            self.crash_log.cells[heartbeat.STAGE] = heartbeat.STARTING

    def _fault(self, error: BaseException) -> WorkerFault:
        while error.__cause__ and not error.args:  # RLlib hides an env's error in a blank one
            error = error.__cause__
        cause, fix = summarize(error), "Add --verbose to see the traceback."
        if isinstance(error, NotANumber):
            cause, fix = str(error), "Fix the env: a policy answers NaN with an arbitrary action."
        fault = WorkerFault(f"failed {heartbeat.Position(*self.crash_log.cells)}: {cause}\n{fix}")
        fault.details = traceback.format_exc()
        return fault

    @contextmanager
    def stage(self, stage: int) -> Iterator[None]:
        """Not restored on an exception, so that the fault can name the stage."""
        cells = self.crash_log.cells
        outer, cells[heartbeat.STAGE] = cells[heartbeat.STAGE], stage
        yield
        cells[heartbeat.STAGE] = outer

    def ledger(self, work: Work) -> Ledger:
        return Ledger(work, self.crash_log.cells)

    def set_up(self) -> tuple[dict[str, Any], list[Note]]:
        """Check the device, make the env and rebuild the policy. Returns facts and notes."""
        from evaluator.backends import runtime
        from evaluator.runner.subjects import make_subject

        runtime.prepare(self.spec.target)
        self._subject = make_subject(self)
        return self._subject.facts, self._subject.notes

    def build(self, size: int) -> dict[str, Any]:
        """Export or compile for this batch size, and check the agreement. Returns facts."""
        self._players[size], facts = self._subject.build(size)
        # A full collection walks all of torch and Ray, which stalls one random step for 0.3 s.
        gc.collect()
        gc.freeze()
        return facts

    def warm_up(self, work: Work) -> tuple[Samples, bool]:
        steps, seconds = warmup.MAX_STEPS, warmup.MAX_SECONDS
        work = dataclasses.replace(work.unpaced(), episodes=None, steps=steps, seconds=seconds)
        ledger = self.ledger(work)
        settling = warmup.Settling(ledger)
        with self.stage(heartbeat.WARMING):
            self._players[work.envs](ledger)(None)
        samples = ledger.close()
        return samples, settling.settled or samples.steps >= steps * work.envs

    def arm(self, work: Work, spool: bool) -> None:
        """Everything before the common start."""
        self._ledger = ledger = self.ledger(work)
        self.crash_log.clear()
        ledger.spool = (self.crash_log.folder / SPOOL).open("wb") if spool else None
        ledger.on_flush = lambda _: self.crash_log.snapshot(ledger.samples)
        _seed_libraries(work.seed + work.worker)
        with self.stage(heartbeat.MEASURING):
            self._play = self._players[work.envs](ledger)
        ledger.samples.fixed_workload_ns = warmup.fixed_workload_ns()

    def now(self) -> int:
        return time.perf_counter_ns()

    def play(self, start_at: int | None) -> Samples:
        ledger, faults_before = self._ledger, page_faults()
        try:
            with self.stage(heartbeat.MEASURING):
                self._play(start_at)
                samples = ledger.close()
        except BaseException:
            self.crash_log.snapshot(ledger.close(complete=False), now=True)
            raise
        finally:
            if ledger.spool:
                ledger.spool.close()
        samples.page_faults = page_faults() - faults_before
        self.crash_log.snapshot(samples, now=True)  # in case another worker fails
        if self.spec.target.on_gpu:
            from evaluator.backends.gpu import gpu_facts

            samples.gpu = gpu_facts(self.spec.target)
        samples.tracemalloc = tracemalloc.is_tracing()
        return samples

    def whole_episode(self, work: Work) -> Samples | None:
        player = self._subject.episode_player() if self.spec.mode == "forward" else self._players[1]
        if player is None:
            return None
        ledger = self.ledger(work)
        _seed_libraries(work.seed)
        with self.stage(heartbeat.MEASURING):
            player(ledger)(None)
            return ledger.close()

    def export(self, folder: Path, facts: dict[str, Any]) -> dict[str, Any]:
        return self._subject.export(folder, facts)

    def close(self) -> None:
        """Let the envs release their simulators."""
        self._subject.close()


def _seed_libraries(seed: int) -> None:
    """For RLlib's sampling, and for envs that draw from the global generators."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
