"""The steps that every kind of loop is built from: load, record and compile."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

from rleval.backends.backend import Calibration, Engines, Model
from rleval.backends.copies import RenewableEngines
from rleval.backends.devices.device import device_of
from rleval.backends.engine import Engine
from rleval.inputs.inputs import RunEnvs
from rleval.measure.agent import Agent
from rleval.measure.loops import Loop, closed_loop
from rleval.measure.replay import ReplayEnv, Tape, TapingEnv
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note
from rleval.policy.agreement import CHECK_STEPS, LOW_PRECISION_STEPS
from rleval.policy.recording import Recording, Rollout
from rleval.profiling.model_size import size_of
from rleval.result.model import Agreement, ModelSize, Run
from rleval.sources import caller
from rleval.sources.job import Loading, Subject
from rleval.sources.saved import Saved
from rleval.sources.source import RllibCode


class Replayer(NamedTuple):
    """Replaying a run's first observations warms the caches after another run's turn."""

    #: The run's loop, while it also fills a tape.
    taping: Callable[[Tape], Loop]
    #: A second copy of its action path, which plays the tape in place of the env.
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
    #: Whether the replay is timed too, as `action_alone`.
    times_replay: bool = False
    #: Each moves one of its networks to a fresh copy. Empty if the backend cannot.
    renewers: list[Callable[[], None]] = field(default_factory=list)
    #: Those that the loop plays, if it plays any.
    envs: RunEnvs | None = None


class Pipeline:
    """One policy in one worker. It loads and records once, for the loops of all batch sizes."""

    def __init__(self, saved: Saved, loading: Loading) -> None:
        job = loading.job
        if job.caller:
            code = caller.unpack(job.caller)
            job = replace(job, env=code.env, env_config=code.env_config)
        self.saved = saved
        self.job = job
        self.runtime = loading.runtime
        self.target = loading.runtime.target
        self.heartbeat = loading.heartbeat
        self.source = saved.load(replace(loading, job=job))
        self.source.inputs.one_run_at_a_time = job.closes_envs
        #: Start-up seconds by step: those that all loops need, and those of the loop being built.
        self._shared_startup: defaultdict[str, float] = defaultdict(float)
        self._startup: defaultdict[str, float] = defaultdict(float)
        #: The accelerations of each engine that was made for the loop being built.
        self._accelerations: list[set[str]] = []
        self._left_on_cpu: set[str] = set()
        self._renewers: list[Callable[[], None]] = []

    @property
    def rllib(self) -> RllibCode:
        assert self.source.rllib, "planning lets only a policy that runs in RLlib come here"
        return self.source.rllib

    def with_env(self, settings: Run) -> Run:
        """A copy of the run that names the env."""
        run = settings.model_copy(deep=True)
        if env := self.source.inputs.env:
            run.env = env.name
            run.env_settings = env.settings
            run.env_has_time_limit = env.has_time_limit
            run.horizon = env.horizon
            run.env_rate_hz = env.rate_hz
        return run

    def build(self, make: Callable[["Pipeline", int], Built], settings: Run) -> tuple[Built, Run]:
        """Make a run's loop, and fill in what that shows about the run."""
        size = self.model_size  # before a backend moves or converts the network
        self._accelerations.clear()
        self._left_on_cpu.clear()
        self._startup.clear()
        self._renewers = []
        if not (self.runtime.backend.lean or self.target.on_gpu):
            self._renewers.append(self.rllib.renewer())
        built = make(self, settings.batch_size)
        built.renewers = list(self._renewers)
        run = self.with_env(settings)
        is_vector_batch = self.source.inputs.is_vector and run.envs_per_worker > 1
        run.episodes_follow_layout = is_vector_batch or self.source.may_keep_state
        if is_vector_batch:
            run.env_settings = run.env_settings | {"num_envs": run.envs_per_worker}
        run.model = size
        run.gpu = device_of(self.target).facts(self.target)  # a partial result needs them too
        run.agreement = built.agreement
        self.source.describe(run)
        run.fused = built.fused
        run.env_step_us = built.env_step_us
        if built.first_call_ns is not None:
            run.first_call_us = built.first_call_ns / 1e3
        if self.source.rllib:
            run.callbacks = self.source.rllib.callbacks
        if self._accelerations:
            run.accelerations = sorted(set.intersection(*self._accelerations))
        run.left_on_cpu = sorted(self._left_on_cpu)
        run.startup = {**run.startup, **self._shared_startup, **self._startup}
        return built, run

    @contextmanager
    def timing(self, step: str, shared: bool = False) -> Iterator[None]:
        start = time.perf_counter()
        yield
        booked = self._shared_startup if shared else self._startup
        booked[step] += time.perf_counter() - start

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
        if not self.runtime.backend.lean:
            return size_of(self.rllib.spare_networks, self.target.precision)
        acting = list(self.recordings.values())
        if self.runtime.subject is not Subject.ALL_POLICIES:
            acting = [self.chosen(self.recordings)]
        return size_of(lambda: [each.network for each in acting], self.target.precision)

    @cached_property
    def calibration(self) -> dict[str, Rollout]:
        """Empty unless the precision needs one."""
        with self.timing("recording_s", shared=True):
            return self.source.calibration() if self.saved.must_calibrate(self.target) else {}

    def batch_of(self, envs: int) -> int | None:
        """A policy's batch size in so many envs. None where agents come and go, so it varies."""
        return None if self.source.inputs.multi_agent else envs

    def compile(self, model: Model, batch: int | None, calibration: Calibration | None) -> Engines:
        backend = self.runtime.backend
        target = self.target
        if self.saved.precision != "fp32":  # it is converted already, and fp32 converts nothing
            target = replace(target, precision="fp32")
        with self.timing(backend.startup_key):
            engines = backend.compile(model, target, batch, calibration)
        if isinstance(engines, RenewableEngines):
            self._renewers.append(engines.renew)

        def make(size: int) -> Engine:
            with self.timing(backend.startup_key):
                engine = engines(size)
            self._accelerations.append(set(engine.accelerations))
            self._left_on_cpu.update(engine.left_on_cpu)
            return engine

        return make

    def closed_loop(self, new_agent: Callable[[], Agent], size: int) -> Built:
        inputs = self.source.inputs
        agent = new_agent()
        envs = inputs.several(size)

        def loop(acting: Agent, played: RunEnvs) -> Loop:
            return inputs.playing(partial(closed_loop, acting), played)

        if size > 1:  # a tape holds the steps of one env
            return Built(loop(agent, envs), envs=envs)
        replayer = Replayer(
            lambda tape: loop(agent, lambda: [TapingEnv(envs()[0], tape)]),
            lambda tape: loop(new_agent(), lambda: [ReplayEnv(tape)]),
        )
        return Built(loop(agent, envs), replayer, envs=envs)
