"""The object that measures, the same in a child process and in a Ray actor."""

import dataclasses
import gc
import os
import time
import traceback
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path

from evaluator.errors import SEE_TRACEBACK, RlevalError, RunFailed, summarize
from evaluator.installation import fix_for_untested_ray, missing_library
from evaluator.measure import warmup
from evaluator.measure.heartbeat import MEASURING, WARMING
from evaluator.measure.ledger import Ledger
from evaluator.measure.observations import EnvFault
from evaluator.measure.replay import Tape
from evaluator.measure.samples import Samples, Work
from evaluator.pipeline.build import Ready, build, describe, episode_loop
from evaluator.pipeline.steps import Built, Pipeline, import_runtimes
from evaluator.result.histogram import Histogram
from evaluator.result.model import Run
from evaluator.runner import cores
from evaluator.runner.crash_log import CrashLog, Stopped
from evaluator.runner.repeat import Repeat, Replay, Turn, seed_libraries
from evaluator.runner.requests import Reply, Request
from evaluator.runner.spec import LoopKey
from evaluator.sources.spec import Job, Seat, Setup


class WorkerFault(RunFailed):
    """Its cause continues a sentence that starts with the worker's name."""


class Worker:
    """Holds the loops of one Setup, and plays them when asked. Each public method is a request."""

    def __init__(self, jobs: Sequence[Job], setup: Setup, folder: Path, seat: Seat) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self.jobs, self.setup, self._seat = jobs, setup, seat
        self._crash_log = CrashLog(folder)
        self._heartbeat = self._crash_log.heartbeat
        #: What it takes to start such a process. Every policy in it would pay that alone.
        self._boot_s = time.process_time()
        self.pipelines: dict[int, Pipeline] = {}
        self._built: dict[LoopKey, Built] = {}
        self._replays: dict[LoopKey, Replay] = {}
        self._repeats: dict[LoopKey, Repeat] = {}
        self._has_subprocesses = False

    def handle(self, request: "Request[Worker, Reply]") -> Reply:
        """The one entry point, so that every failure says where it happened."""
        try:
            with self._crash_log.stoppable():
                return request.answer(self)
        except RlevalError as error:
            error.details = traceback.format_exc()
            raise error from None
        except (Exception, SystemExit, KeyboardInterrupt, Stopped) as error:
            raise missing_library(error) or self._fault(error) from None
        finally:
            self._heartbeat.rest()

    def _fault(self, error: BaseException) -> WorkerFault:
        while error.__cause__ and not error.args:  # RLlib hides an env's error in a blank one
            error = error.__cause__
        cause = summarize(error)
        fix = fix_for_untested_ray() or SEE_TRACEBACK
        if isinstance(error, EnvFault):
            cause, fix = str(error), "Fix the env: a policy answers that with an arbitrary action."
        fault = WorkerFault(f"failed {self._heartbeat.position()}: {cause}", fix)
        fault.details = traceback.format_exc()
        return fault

    def load(self, key: LoopKey, settings: Run) -> Ready:
        """Check the device, make the env and rebuild the policy."""
        start = time.perf_counter()
        import_runtimes(self.jobs[key.policy], self.setup)
        loading = time.perf_counter()
        self._boot_s += loading - start
        pipeline = Pipeline(self.jobs[key.policy], self.setup, self._seat, self._heartbeat)
        self.pipelines[key.policy] = pipeline
        ready = describe(pipeline, settings)
        ready.run.startup = {"start_s": self._boot_s + time.perf_counter() - loading}
        return ready

    def build(self, key: LoopKey, settings: Run) -> Ready:
        """Export or compile for this run's batch size, and check the agreement."""
        self._built[key], ready = build(self.pipelines[key.policy], settings)
        # A full collection walks all of torch and Ray, which stalls one random step for 0.3 s.
        gc.collect()
        gc.freeze()
        return ready

    def apply(self, key: LoopKey, step: Callable[[Pipeline], Reply]) -> Reply:
        """Untimed work on the loaded policy, such as an export."""
        return step(self.pipelines[key.policy])

    def warm_up(self, key: LoopKey, work: Work, limits: warmup.Limits) -> warmup.Warmed:
        """Also keeps the first observations, for the run's replay."""
        built, endless = self._built[key], Work(envs=work.envs)
        work = dataclasses.replace(
            work.unpaced(), episodes=None, steps=limits.steps, seconds=limits.most_seconds
        )
        ledger, tape = Ledger(work, self._heartbeat.cells), Tape()
        settling = warmup.Settling(ledger, limits)
        with self._heartbeat.stage(WARMING):
            one_thread = cores.OneThread()
            (built.replayer.taping(tape) if built.replayer else built.loop)(ledger)(None)
            samples, may_pin = ledger.close(), one_thread.held()
            if built.replayer:
                replay = Replay(built.replayer.replaying(tape), Ledger(endless, ledger.cells))
                replay.run(min(warmup.BLOCK_CALLS, samples.histograms["action"].n))
                replay.book(0, Histogram())
                self._replays[key] = replay
        settled = settling.settled or samples.steps >= limits.steps * work.envs
        return warmup.Warmed(samples, settled, may_pin)

    def arm(self, key: LoopKey, work: Work, spool: bool) -> None:
        """Everything before a repeat's first turn."""
        log, ledger = self._crash_log, Ledger(work, self._heartbeat.cells)
        log.clear(key)
        ledger.spool = log.open_spool(key) if spool else None
        ledger.on_flush = lambda _: log.snapshot(key, ledger.samples)
        with self._heartbeat.stage(MEASURING):
            self._repeats[key] = Repeat(self._built[key].loop, ledger)
        ledger.samples.fixed_workload_ns = warmup.fixed_workload_ns()

    def now(self) -> int:
        return time.perf_counter_ns()

    def play(self, key: LoopKey, turn: Turn) -> Samples | None:
        """One turn. Returns the samples if the repeat has ended."""
        repeat, core = self._repeats[key], None if self._has_subprocesses else turn.core
        replay = self._replays.get(key) if turn.warming else None
        try:
            with self._heartbeat.stage(MEASURING), cores.pinned(core):
                ended = repeat.take(turn, replay)
                samples = repeat.ledger.close() if ended else repeat.ledger.samples
        except BaseException:
            self._crash_log.snapshot(key, repeat.ledger.close(complete=False), now=True)
            raise
        self._crash_log.snapshot(key, samples, now=ended)  # in case another worker fails
        if not ended:
            return None
        del self._repeats[key]
        self._has_subprocesses |= core is not None and cores.free_subprocesses()
        if self.setup.target.on_gpu:
            from evaluator.backends.gpu import gpu_facts

            samples.gpu = gpu_facts(self.setup.target)
        samples.tracemalloc = tracemalloc.is_tracing()
        return samples

    def whole_episode(self, key: LoopKey, work: Work) -> Samples | None:
        closed = self.setup.scenario.closed_loop
        loop = self._built[key].loop if closed else episode_loop(self.pipelines[key.policy])
        if loop is None:
            return None
        ledger = Ledger(work, self._heartbeat.cells)
        seed_libraries(work.seed)
        with self._heartbeat.stage(MEASURING):
            loop(ledger)(None)
            return ledger.close()

    def close(self) -> None:
        """Save the repeats that were under way, and let the envs release their simulators."""
        for key, repeat in self._repeats.items():
            self._crash_log.snapshot(key, repeat.ledger.close(complete=False), now=True)
        for pipeline in self.pipelines.values():
            pipeline.source.close()
