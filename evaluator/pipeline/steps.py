"""The steps that every kind of loop is built from: load, record and compile."""

import importlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from evaluator.backends.backend import Calibration, Engines, Model
from evaluator.backends.engine import Engine
from evaluator.checkpoint.spec import Checkpoint
from evaluator.errors import BadInput
from evaluator.installation import cannot_import_rllib
from evaluator.measure.agent import Agent
from evaluator.measure.heartbeat import Heartbeat
from evaluator.measure.loops import Loop
from evaluator.measure.replay import ReplayEnv, Tape, TapingEnv
from evaluator.notes import Note
from evaluator.pipeline.sizing import size_of
from evaluator.policy.agreement import CHECK_STEPS, LOW_PRECISION_STEPS, Rollout
from evaluator.policy.recording import Recording
from evaluator.quick_import import without_collecting
from evaluator.result.model import Agreement, ModelSize
from evaluator.sources import caller
from evaluator.sources.bundle import Bundle
from evaluator.sources.bundle_source import BundleSource
from evaluator.sources.onnx_file import OnnxFile
from evaluator.sources.onnx_source import OnnxSource
from evaluator.sources.source import Source
from evaluator.sources.spec import Job, Seat, Setup


class Replayer(NamedTuple):
    """A run's loop while it fills a tape, and its action path alone on that tape."""

    taping: Callable[[Tape], Loop]
    replaying: Callable[[Tape], Loop]


@dataclass
class Built:
    """A loop that is ready to time, and what was learned while building it."""

    loop: Loop
    replayer: Replayer | None = None
    agreement: Agreement | None = None
    first_call_ns: int | None = None
    fused: list[str] = field(default_factory=list)
    env_step_us: float | None = None
    notes: list[Note] = field(default_factory=list)


@without_collecting()
def import_runtimes(job: Job, setup: Setup) -> None:
    """The slow part of start-up that all policies in a process share."""
    if isinstance(job.saved, Checkpoint):
        try:
            importlib.import_module("evaluator.sources.rllib.source")
        except ImportError as error:
            raise cannot_import_rllib(error) from error
    setup.backend.prepare(setup.target)


def load(job: Job, setup: Setup, seat: Seat, heartbeat: Heartbeat) -> Source:
    if isinstance(job.saved, Bundle):
        return BundleSource(job.saved, job, setup, seat, heartbeat)
    if isinstance(job.saved, OnnxFile):
        return OnnxSource(job.saved, job, setup)
    from evaluator.sources.rllib.source import CheckpointSource  # a bundle runs without Ray

    return CheckpointSource(job.saved, job, setup, seat, heartbeat)


class Pipeline:
    """One policy in one worker. It loads and records once, for the loops of all batch sizes."""

    def __init__(self, job: Job, setup: Setup, seat: Seat, heartbeat: Heartbeat) -> None:
        if job.caller:
            code = caller.unpack(job.caller)
            job = replace(job, env=code.env, env_config=code.env_config)
        self.job, self.setup, self.target = job, setup, setup.target
        self.heartbeat = heartbeat
        self.source = load(job, setup, seat, heartbeat)
        #: Start-up seconds by step: for the loop being built, and those that all its loops need.
        self.shared_startup: defaultdict[str, float] = defaultdict(float)
        self.startup: defaultdict[str, float] = defaultdict(float)
        #: Those of each engine that was made for the loop being built.
        self.accelerations: list[set[str]] = []

    @contextmanager
    def timing(self, step: str, shared: bool = False) -> Iterator[None]:
        start = time.perf_counter()
        yield
        (self.shared_startup if shared else self.startup)[step] += time.perf_counter() - start

    @cached_property
    def recordings(self) -> dict[str, Recording]:
        exact = self.target.precision == "fp32"
        with self.timing("recording_s", shared=True):
            return self.source.record(CHECK_STEPS if exact else LOW_PRECISION_STEPS)

    def chosen(self, recordings: dict[str, Recording]) -> Recording:
        policy = self.source.chosen
        if policy not in recordings:
            raise BadInput(f"{policy} never acted in this env.", "Give it an agent with --map.")
        return recordings[policy]

    @cached_property
    def model_size(self) -> ModelSize | None:
        saved, precision = self.job.saved, self.target.precision
        if not self.setup.backend.lean:
            return size_of(self.source.spare_networks, saved, precision)
        acting = list(self.recordings.values())
        if not self.setup.scenario.closed_loop:
            acting = [self.chosen(self.recordings)]
        return size_of(lambda: [recording.network for recording in acting], saved, precision)

    @cached_property
    def calibration(self) -> dict[str, Rollout]:
        """Empty unless the precision needs one."""
        with self.timing("recording_s", shared=True):
            needed = self.source.must_calibrate(self.target)
            return self.source.calibration() if needed else {}

    def compile(self, model: Model, batch: int | None, calibration: Calibration | None) -> Engines:
        backend, target = self.setup.backend, self.target
        if self.source.precision != "fp32":  # it is converted already, and fp32 converts nothing
            target = replace(target, precision="fp32")
        with self.timing(backend.startup_key):
            engines = backend.compile(model, target, batch, calibration)

        def make(size: int) -> Engine:
            with self.timing(backend.startup_key):
                engine = engines(size)
            self.accelerations.append(set(engine.accelerations))
            return engine

        return make

    def closed_loop(self, new_agent: Callable[[], Agent], size: int) -> Built:
        source, agent = self.source, new_agent()
        envs = source.envs(size)
        replayer = Replayer(
            lambda tape: source.loop(agent, [TapingEnv(envs[0], tape)]),
            lambda tape: source.loop(new_agent(), [ReplayEnv(tape)]),
        )
        return Built(source.loop(agent, envs), replayer if self.setup.scenario.serial else None)
