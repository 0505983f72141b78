"""Places one Ray actor per worker, and supervises them. It runs in the driver."""

import contextlib
import dataclasses
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

from rleval.backends.devices.device import device_of
from rleval.measure.heartbeat import Position
from rleval.measure.samples import Samples
from rleval.messages.errors import RlevalError, RunFailed, summarize
from rleval.options.declarations import Options
from rleval.runner import cluster
from rleval.runner.crash_log import CrashLogReader
from rleval.runner.groups import WorkerGroup
from rleval.runner.repeat import Turn
from rleval.runner.requests import Request, request
from rleval.runner.spec import LoopKey, Plan, SavedJob, Setup
from rleval.runner.supervision import POLL_SECONDS, Watch
from rleval.runner.worker import Worker
from rleval.sources.job import Seat
from rleval.system.cores import usable_cores
from rleval.user_code import imports

#: Time for the start order to reach every worker.
START_DELAY_NS = 100_000_000
ANSWER_SECONDS = 30


class Actor:
    def open(self, jobs: list[SavedJob], setup: Setup, scratch: Path | None, seat: Seat) -> Path:
        folder = (scratch or Path(tempfile.gettempdir())) / f"rleval-{uuid.uuid4().hex[:12]}"
        self._worker = Worker(jobs, setup, folder, seat)
        return folder

    def settle(self, folder: str, paths: list[str]) -> None:
        """On this machine, find files and modules as a local worker does."""
        os.chdir(folder)
        sys.path += [path for path in paths if path not in sys.path]

    def handle(self, request: Request[Worker, Any]) -> Any:
        try:
            return self._worker.handle(request)
        except RlevalError as error:
            return error  # as a value, because Ray would wrap it in its own traceback


def place_workers(plan: Plan, scratch: Path) -> tuple[dict[Setup, "ActorGroup"], int]:
    """Start or join the cluster. Returns the groups of actors, and the cluster's core count."""
    options = plan.options
    jobs = plan.jobs
    runs = [run for run in plan.runs if run.workers]
    workers = max(run.workers for run in runs)
    threads = max(run.setup.target.threads for run in runs)
    if options.address:
        modules = [Path(__file__).parents[1], *imports.local_sources(jobs[0].imports)]
        connect = partial(cluster.join_ray, options.address, modules, options.verbose)
        jobs = [
            dataclasses.replace(job, imports=tuple(imports.Import(i.module) for i in job.imports))
            for job in jobs
        ]
    else:
        cores = min(usable_cores(), workers * threads)
        connect = partial(cluster.start_local_ray, scratch, cores, options.verbose)
    # Ray puts the driver's current folder first on its workers' path, where a stranger's file could
    # pose as a library. rleval's scratch folder holds no modules.
    with contextlib.chdir(scratch):
        connect()
    setups = list(dict.fromkeys(run.setup for run in runs))
    on_gpu = sum(device_of(setup.target).is_assigned_by_ray for setup in setups)
    room, cores = cluster.reserve(workers, threads, on_gpu > 0, options.oversubscribe)

    nodes = ray.util.placement_group_table(room)["bundles_to_node_id"]
    readers = {node: _reader_on(node) for node in set(nodes.values())}
    bundles = [worker % room.bundle_count for worker in range(workers)]
    # The backends take turns, so they share each worker's bundle. Ray counts in 10,000ths.
    gpu_share = 10_000 // (bundles.count(0) * max(on_gpu, 1)) / 10_000
    shared_jobs = ray.put(jobs)
    shared_scratch = None if options.address else scratch
    groups = {}
    for setup in setups:
        count = max(run.workers for run in runs if run.setup == setup)
        gpus = gpu_share if device_of(setup.target).is_assigned_by_ray else 0
        actors = [_worker_in(room, bundle, gpus) for bundle in bundles[:count]]
        if not options.address:
            for actor in actors:
                actor.settle.remote(os.getcwd(), sys.path)
        folders = [
            actor.open.remote(shared_jobs, setup, shared_scratch, Seat(i + 1, count))
            for i, actor in enumerate(actors)
        ]
        places = [(nodes[bundle], readers[nodes[bundle]]) for bundle in bundles[:count]]
        groups[setup] = ActorGroup(actors, folders, places, setup, options)
    return groups, cores


def dismiss(groups: Iterable["ActorGroup"]) -> None:
    for group in groups:
        group.dismiss()
    ray.shutdown()


def _worker_in(group: Any, bundle: int, gpus: float) -> Any:
    place = PlacementGroupSchedulingStrategy(group, bundle)
    return ray.remote(Actor).options(num_cpus=0, num_gpus=gpus, scheduling_strategy=place).remote()


def _reader_on(node: str) -> Any:
    place = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(CrashLogReader).options(num_cpus=0, scheduling_strategy=place).remote()


class ActorGroup(WorkerGroup):
    def __init__(
        self,
        actors: list[Any],
        folders: list[Any],
        places: list[tuple[str, Any]],
        setup: Setup,
        options: Options,
    ) -> None:
        self._actors = actors
        self._folders = folders
        self._places = places
        self._watches = [Watch(i + 1, setup, options) for i in range(len(actors))]
        self._pending: dict[Any, int] = {}
        self._answers: list[Any] = []

    def send(self, requests: Sequence[Request[Worker, Any]], starting: bool) -> None:
        calls = [self._actors[i].handle.remote(each) for i, each in enumerate(requests)]
        self._pending = {call: worker for worker, call in enumerate(calls)}
        self._answers = [None] * len(calls)
        for watch in self._watches:
            watch.restart(starting)

    def play(self, key: LoopKey, turn: Turn, workers: int) -> None:
        turns = [turn] * workers  # a later turn's clock goes on when the request arrives
        if turn.is_first:
            offsets = [self._clock_offset(worker) for worker in range(workers)]
            moment = time.perf_counter_ns() + START_DELAY_NS
            turns = [turn._replace(start_at=moment + offset) for offset in offsets]
        self.send([request(Worker.play, key, each) for each in turns], starting=False)

    def interrupt(self) -> None:
        for question in [self._read(w, CrashLogReader.interrupt) for w in self._pending.values()]:
            _answer(question, None)

    def slow_start(self) -> str | None:
        return next(filter(None, (watch.slow_start() for watch in self._watches)), None)

    def _clock_offset(self, worker: int) -> int:
        """The worker's clock less this one, from the quickest of a few round trips."""
        trips = []
        for _ in range(3):
            sent = time.perf_counter_ns()
            theirs = self._get(worker, self._actors[worker].handle.remote(request(Worker.now)))
            trip = time.perf_counter_ns() - sent
            trips.append((trip, theirs - sent - trip // 2))
        return int(min(trips)[1])

    def poll(self) -> list[Any] | None:
        calls = list(self._pending)
        for call in ray.wait(calls, num_returns=len(calls), timeout=POLL_SECONDS)[0]:
            worker = self._pending.pop(call)
            self._answers[worker] = self._get(worker, call)
        asked = {
            worker: self._read(worker, CrashLogReader.position) for worker in self._pending.values()
        }
        for worker, question in asked.items():
            if self._watches[worker].has_stalled(_answer(question, Position())):
                raise self._watches[worker].hung(
                    _answer(self._read(worker, CrashLogReader.stack, True), [])
                )
        return None if self._pending else self._answers

    def _get(self, worker: int, call: Any) -> Any:
        watch = self._watches[worker]
        try:
            answer = ray.get(call, timeout=ANSWER_SECONDS)
        except ray.exceptions.RayError as error:
            self._check_started(worker)
            position = _answer(self._read(worker, CrashLogReader.position), Position())
            stack = _answer(self._read(worker, CrashLogReader.stack, False), [])
            plain_death = isinstance(
                error, ray.exceptions.ActorDiedError
            ) and "SYSTEM_ERROR" in str(error)
            lost = isinstance(error, ray.exceptions.ActorUnavailableError)
            raise watch.died(
                position, None if plain_death or lost else summarize(error), stack
            ) from None
        if isinstance(answer, RlevalError):
            raise watch.named(answer)
        return answer

    def _check_started(self, worker: int) -> None:
        try:
            ray.get(self._folders[worker], timeout=ANSWER_SECONDS)
        except ray.exceptions.RayError as error:
            raise RunFailed(
                f"Ray could not start worker {worker + 1}: {str(error).strip()[-400:]}",
                "Every node needs the same Python, and rleval's dependencies.",
            ) from None

    def _read(self, worker: int, method: Callable[..., Any], *args: Any) -> Any:
        """Ask the reader on this worker's node about the worker's crash log."""
        return getattr(self._places[worker][1], method.__name__).remote(
            self._folders[worker], *args
        )

    def snapshot(self, worker: int, key: LoopKey) -> Samples | None:
        return _answer(self._read(worker, CrashLogReader.snapshot, key), None)

    def spool(self, worker: int, key: LoopKey, offset: int) -> bytes:
        return bytes(_answer(self._read(worker, CrashLogReader.spool, key, offset), b""))

    def nodes(self) -> list[str]:
        return [node[:8] for node, _ in self._places]

    def dismiss(self) -> None:
        removals = [
            self._read(worker, CrashLogReader.remove) for worker in range(len(self._actors))
        ]
        ray.wait(removals, num_returns=len(removals), timeout=2)
        for actor in self._actors:
            ray.kill(actor)


def _answer(question: Any, otherwise: Any) -> Any:
    """A node that is gone, or still starting, has nothing to tell."""
    with contextlib.suppress(ray.exceptions.RayError):
        return ray.get(question, timeout=3)
    return otherwise
