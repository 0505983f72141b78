"""The object that measures, the same in a child process and in a Ray actor."""

import dataclasses
import gc
import os
import time
import traceback
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from rleval.backends.devices.device import device_of
from rleval.measure import warmup
from rleval.measure.cache_probe import LARGE_NETWORK_BYTES
from rleval.measure.heartbeat import MEASURING, TRACING, WARMING
from rleval.measure.ledger import Ledger
from rleval.measure.loops import Loop
from rleval.measure.observations import EnvFault
from rleval.measure.probe import Probe
from rleval.measure.replay import Tape
from rleval.measure.samples import Samples, Work
from rleval.messages.errors import SEE_TRACEBACK, RlevalError, RunFailed, summarize
from rleval.messages.notes import Note
from rleval.pipeline.steps import Built, Pipeline
from rleval.result.model import Run
from rleval.runner.crash_log import CrashLog, Stopped
from rleval.runner.env_trace import Alone, TracedEnv
from rleval.runner.repeat import RepeatInPlay, Replay, Turn, seed_libraries
from rleval.runner.requests import Reply, Request
from rleval.runner.spec import LoopKey, SavedJob, Setup
from rleval.scenarios.scenario import Scenario
from rleval.sources.job import Loading, Seat
from rleval.system import cores
from rleval.system.installation import fix_for_untested_ray, missing_library
from rleval.system.quick_import import without_collecting

#: A network that takes longer than this to copy keeps the copy that it has.
RENEWAL_SECONDS = 1.0
#: Workers that Ray has just woken may share a core, with each other or with Ray's own processes.
#: So they keep busy for this long before a turn, while the system spreads them out.
SETTLING_SECONDS = 0.012


class WorkerFault(RunFailed):
    """Its cause continues a sentence that starts with the worker's name."""


class Ready(NamedTuple):
    """A run with all that is known of it before it is timed."""

    run: Run
    notes: list[Note]
    #: Whether it plays envs that might share a simulator.
    may_share: bool = False


class Worker:
    """Holds the loops of one Setup, and plays them when asked. Each public method is a request."""

    def __init__(self, jobs: Sequence[SavedJob], setup: Setup, folder: Path, seat: Seat) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self.jobs = jobs
        self.setup = setup
        self._seat = seat
        self._crash_log = CrashLog(folder)
        self._heartbeat = self._crash_log.heartbeat
        #: The seconds that this process took to start. They count for each policy in it.
        self._boot_s = time.process_time()
        self.pipelines: dict[int, Pipeline] = {}
        self._built: dict[LoopKey, Built] = {}
        self._replays: dict[LoopKey, Replay] = {}
        self._repeats: dict[LoopKey, RepeatInPlay] = {}
        #: The samples of repeats that this worker has ended, while others may still play.
        self._ended: dict[LoopKey, Samples] = {}
        self._traces: dict[LoopKey, tuple[TracedEnv, RepeatInPlay]] = {}
        self._episode_loops: dict[LoopKey, Loop | None] = {}
        self._probe: Probe | None = None
        self._copies_bytes = 0
        self._has_subprocesses = False

    def handle(self, request: "Request[Worker, Reply]") -> Reply:
        """The one entry point, so that every failure says where it happened."""
        try:
            with self._crash_log.stoppable():
                reply = request.answer(self)
                if self.jobs[0].closes_envs and not (self._repeats or self._traces):
                    self._close_envs()
                return reply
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
            cause = str(error)
            fix = "Fix the env: with such values, neither an action nor a return means anything."
        fault = WorkerFault(f"failed {self._heartbeat.position()}: {cause}", fix)
        fault.details = traceback.format_exc()
        fault.is_the_envs = self._heartbeat.position().is_in_env and not isinstance(error, EnvFault)
        return fault

    @property
    def _scenario(self) -> Scenario:
        assert self.setup.scenario, "a command without a scenario only loads and applies"
        return self.setup.scenario

    def load(self, key: LoopKey, settings: Run) -> Ready:
        """Check the device, make the env and rebuild the policy."""
        job = self.jobs[key.policy]
        start = time.perf_counter()
        with without_collecting():
            job.saved.import_runtimes()
            self.setup.backend.prepare(self.setup.target)
        imported = time.perf_counter()
        self._boot_s += imported - start
        pipeline = Pipeline(job.saved, Loading(job, self.setup, self._seat, self._heartbeat))
        self.pipelines[key.policy] = pipeline
        run = pipeline.with_env(settings)
        run.startup = {"start_s": self._boot_s + time.perf_counter() - imported}
        return Ready(run, list(pipeline.source.notes))

    def build(self, key: LoopKey, settings: Run) -> Ready:
        """Export or compile for this run's batch size, and check the agreement."""
        pipeline = self.pipelines[key.policy]
        built, run = pipeline.build(self._scenario.build_loop, settings)
        self._built[key] = built
        # A full collection walks all of torch and Ray, which stalls one random step for 0.3 s.
        gc.collect()
        gc.freeze()
        may_share = built.envs is not None and pipeline.source.inputs.may_share
        return Ready(run, [*pipeline.source.notes, *built.notes], may_share)

    def trace(self, key: LoopKey, work: Work, batches: int) -> None:
        """Play on for so many batches, and keep what the first env returns."""
        with self._heartbeat.stage(TRACING):
            if key not in self._traces:
                endless = dataclasses.replace(
                    work.unpaced(), episodes=None, steps=None, seconds=None
                )
                ledger = Ledger(endless, self._heartbeat.cells)
                traced = TracedEnv(work.info_keys)
                ledger.around_first_env = traced.around
                self._traces[key] = traced, RepeatInPlay(self._built[key].loop, ledger)
            self._traces[key][1].take(Turn(batches), None)

    def retrace(self, key: LoopKey, anew: bool) -> Alone:
        """Play those calls again, alone. With `anew`, in an env that is made just before."""
        inputs = self.pipelines[key.policy].source.inputs
        envs = inputs.several(1) if anew else self._built[key].envs
        assert envs, "only a loop with envs is traced"
        with self._heartbeat.stage(TRACING):
            return self._traces[key][0].alone(envs()[0], self._heartbeat.cells)

    def end_trace(self, key: LoopKey) -> None:
        del self._traces[key]

    def apply(self, key: LoopKey, step: Callable[[Pipeline], Reply]) -> Reply:
        """Untimed work on the loaded policy, such as an export."""
        return step(self.pipelines[key.policy])

    def warm_up(self, key: LoopKey, work: Work, limits: warmup.Limits) -> warmup.Warmed:
        """Also keeps the first observations, for the run's replay."""
        built = self._built[key]
        work = dataclasses.replace(
            work.unpaced(), episodes=None, steps=limits.steps, seconds=limits.most_seconds
        )
        ledger = Ledger(work, self._heartbeat.cells)
        settling = warmup.Settling(ledger, limits)
        tape = Tape()
        loop = built.replayer.taping(tape) if built.replayer else built.loop
        with self._heartbeat.stage(WARMING):
            one_thread = cores.OneThread()
            play = loop(ledger)
            play(None)
            samples = ledger.close()
            may_pin = one_thread.held()
            if built.replayer:
                endless = Ledger(Work(envs=work.envs), ledger.cells)
                replay = Replay(built.replayer.replaying(tape), endless)
                replay.run(min(warmup.BLOCK_CALLS, samples.histograms["action"].n))
                replay.book(0, Samples())
                self._replays[key] = replay
        settled = settling.settled or samples.steps >= limits.steps * work.envs
        return warmup.Warmed(samples, settled, may_pin, key in self._replays, built.times_replay)

    def arm(self, key: LoopKey, work: Work, spool: bool, renews: bool = False) -> None:
        """Everything before a repeat's first turn, for which workers must not be late."""
        log = self._crash_log
        ledger = Ledger(work, self._heartbeat.cells)
        log.clear(key)
        self._ended.pop(key, None)
        ledger.spool = log.open_spool(key) if spool else None
        ledger.on_flush = lambda _: log.snapshot(key, ledger.samples)
        if work.is_probed:
            ledger.probe = self._probe = self._probe or Probe()
            size = self.pipelines[key.policy].model_size
            ledger.watches_cache = bool(size and size.bytes >= LARGE_NETWORK_BYTES)
        with self._heartbeat.stage(MEASURING):
            if renews:
                self._renew(self._built[key])
            self._repeats[key] = RepeatInPlay(self._built[key].loop, ledger)

    def now(self) -> int:
        return time.perf_counter_ns()

    def play(self, key: LoopKey, turn: Turn) -> Samples | int:
        """One turn. Returns the samples if the repeat has ended, and else its steps so far."""
        if key in self._ended:
            return self._ended[key]
        repeat = self._repeats[key]
        core = None if self._has_subprocesses else turn.core
        replay = self._replays.get(key) if turn.warming else None
        try:
            with self._heartbeat.stage(MEASURING), cores.pinned(core):
                if turn.is_first:
                    repeat.ledger.samples.fixed_workload_ns = warmup.fixed_workload_ns()
                if turn.renews:
                    self._renew(self._built[key])
                if self._seat.workers > 1 and not turn.is_first:
                    cores.keep_busy(SETTLING_SECONDS)
                repeat.ledger.own_bytes = self._copies_bytes
                ended = repeat.take(turn, replay)
                samples = repeat.ledger.close() if ended else repeat.ledger.samples
        except BaseException:
            self._crash_log.snapshot(key, repeat.ledger.close(complete=False), now=True)
            raise
        self._crash_log.snapshot(key, samples, now=ended)  # in case another worker fails
        if not ended:
            return samples.steps
        del self._repeats[key]
        if self.setup.is_one_local_thread:
            samples.pinned = core is not None
        if core is not None and cores.free_subprocesses():
            self._has_subprocesses = True
        samples.gpu = device_of(self.setup.target).facts(self.setup.target)
        samples.tracemalloc = tracemalloc.is_tracing()
        samples.one_copy = not self._built[key].renewers
        self._ended[key] = samples
        return samples

    def _renew(self, built: Built) -> None:
        start = time.perf_counter()
        memory = psutil.Process().memory_info
        before = memory().rss
        for renew in built.renewers:
            renew()
        self._copies_bytes += memory().rss - before
        if time.perf_counter() - start > RENEWAL_SECONDS * len(built.renewers):
            built.renewers = []

    def whole_episodes(self, key: LoopKey, work: Work) -> Samples | None:
        """Play them in one go, apart from the repeats. None if there is no env to play in."""
        if key not in self._episode_loops:
            pipeline = self.pipelines[key.policy]
            self._episode_loops[key] = self._scenario.episode_loop(pipeline, self._built[key])
        if (loop := self._episode_loops[key]) is None:
            return None
        ledger = Ledger(work, self._heartbeat.cells)
        seed_libraries(work.seed + work.worker)
        with self._heartbeat.stage(MEASURING):
            loop(ledger)(None)
            return ledger.close()

    def close(self) -> None:
        """Save the repeats that were under way, and let the envs release their simulators."""
        for key, repeat in self._repeats.items():
            self._crash_log.snapshot(key, repeat.ledger.close(complete=False), now=True)
        self._close_envs()

    def _close_envs(self) -> None:
        for pipeline in self.pipelines.values():
            pipeline.source.inputs.close()
