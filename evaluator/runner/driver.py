"""Ray's driver: it places one Worker actor per worker, and supervises them."""

import contextlib
import dataclasses
import tempfile
import time
import uuid
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import (
    NodeAffinitySchedulingStrategy,
    PlacementGroupSchedulingStrategy,
)

import evaluator
from evaluator import imports
from evaluator.errors import RlevalError, RunFailed, summarize
from evaluator.machine import usable_cores
from evaluator.measure.heartbeat import Position
from evaluator.measure.samples import Samples
from evaluator.runner import cluster
from evaluator.runner.crash_log import CrashLogReader
from evaluator.runner.groups import Arguments
from evaluator.runner.spec import Job, Plan, Setup
from evaluator.runner.supervision import POLL_SECONDS, Watch
from evaluator.runner.worker import Worker

#: Time for the start order to reach every worker.
START_DELAY_NS = 100_000_000
ANSWER_SECONDS = 30


class Actor:
    def open(self, job: Job, spec: Setup, scratch: Path | None, worker: int, workers: int) -> Path:
        folder = (scratch or Path(tempfile.gettempdir())) / f"rleval-{uuid.uuid4().hex[:12]}"
        self._host = Worker(job, spec, folder, worker, workers)
        return folder

    def handle(self, *request: Any) -> Any:
        try:
            return self._host.handle(*request)
        except RlevalError as error:
            return error  # as a value, because Ray would wrap it in its own traceback


class Driver:
    def __init__(self, plan: Plan, scratch: Path) -> None:
        self._plan, self._scratch = plan, scratch
        self._groups: dict[Setup, ActorGroup] = {}

    def handle(self, method: str, *args: Any) -> Any:
        return getattr(self, method)(*args)

    def group(self, spec: Setup, method: str, *args: Any) -> Any:
        return getattr(self._groups[spec], method)(*args)

    def connect(self) -> int:
        """Start or join the cluster, and place the workers. Returns its core count."""
        plan, job = self._plan, self._plan.job
        runs = [run for run in plan.runs if run.workers]
        workers = max(run.workers for run in runs)
        threads = max(run.host.target.threads for run in runs)
        if plan.address:
            modules = [Path(evaluator.__file__).parent, *imports.local_sources(job.imports)]
            cluster.join_ray(plan.address, modules, plan.verbose)
            shipped = tuple(imports.Import(entry.module) for entry in job.imports)
            job = dataclasses.replace(job, imports=shipped)
        else:
            cores = min(usable_cores(), workers * threads)
            cluster.start_local_ray(self._scratch, cores, plan.verbose)
        specs = list(dict.fromkeys(run.host for run in runs))
        on_gpu = sum(spec.target.on_gpu for spec in specs)
        group, cores = cluster.reserve(workers, threads, on_gpu > 0, plan.oversubscribe)

        nodes = ray.util.placement_group_table(group)["bundles_to_node_id"]
        traces = {node: _traces_on(node) for node in set(nodes.values())}
        # The backends take turns, so they share each worker's bundle.
        gpu_share = int(group.bundle_specs[0].get("GPU", 0) * 1e4) // max(on_gpu, 1) / 1e4
        shared_job, scratch = ray.put(job), None if plan.address else self._scratch
        for spec in specs:
            count = max(run.workers for run in runs if run.host == spec)
            actors = [_worker_in(group, i, gpu_share * spec.target.on_gpu) for i in range(count)]
            folders = [
                a.open.remote(shared_job, spec, scratch, i + 1, count) for i, a in enumerate(actors)
            ]
            places = [(nodes[i], traces[nodes[i]]) for i in range(count)]
            self._groups[spec] = ActorGroup(actors, folders, places, spec, plan.stall_timeout)
        return cores

    def disconnect(self) -> None:
        for group in self._groups.values():
            group.dismiss()
        ray.shutdown()


def _worker_in(group: Any, bundle: int, gpus: float) -> Any:
    place = PlacementGroupSchedulingStrategy(group, bundle)
    return ray.remote(Actor).options(num_cpus=0, num_gpus=gpus, scheduling_strategy=place).remote()


def _traces_on(node: str) -> Any:
    place = NodeAffinitySchedulingStrategy(node, soft=False)
    return ray.remote(CrashLogReader).options(num_cpus=0, scheduling_strategy=place).remote()


class ActorGroup:
    def __init__(
        self,
        actors: list[Any],
        folders: list[Any],
        places: list[tuple[str, Any]],
        spec: Setup,
        stall_timeout: float,
    ) -> None:
        self._actors, self._folders, self._places = actors, folders, places
        self._watches = [Watch(i + 1, spec, stall_timeout) for i in range(len(actors))]
        self._pending: dict[Any, int] = {}
        self._answers: list[Any] = []

    def start(self, method: str, arguments: Arguments) -> None:
        calls = [self._actors[i].handle.remote(method, *args) for i, args in enumerate(arguments)]
        self._pending = {call: worker for worker, call in enumerate(calls)}
        self._answers = [None] * len(calls)
        for watch in self._watches:
            watch.restart()

    def start_together(self, workers: int) -> None:
        offsets = [self._clock_offset(worker) for worker in range(workers)]
        moment = time.perf_counter_ns() + START_DELAY_NS
        self.start("play", [(moment + offset,) for offset in offsets])

    def _clock_offset(self, worker: int) -> int:
        """The worker's clock less this one, from the quickest of a few round trips."""
        trips = []
        for _ in range(3):
            sent = time.perf_counter_ns()
            theirs = self._get(worker, self._actors[worker].handle.remote("now"))
            trip = time.perf_counter_ns() - sent
            trips.append((trip, theirs - sent - trip // 2))
        return int(min(trips)[1])

    def poll(self) -> list[Any] | None:
        calls = list(self._pending)
        for call in ray.wait(calls, num_returns=len(calls), timeout=POLL_SECONDS)[0]:
            worker = self._pending.pop(call)
            self._answers[worker] = self._get(worker, call)
        asked = {worker: self._ask(worker, "position") for worker in self._pending.values()}
        for worker, question in asked.items():
            if self._watches[worker].has_stalled(_answer(question, Position())):
                raise self._watches[worker].hung(_answer(self._ask(worker, "stack", True), []))
        return None if self._pending else self._answers

    def _get(self, worker: int, call: Any) -> Any:
        watch = self._watches[worker]
        try:
            answer = ray.get(call, timeout=ANSWER_SECONDS)
        except ray.exceptions.RayError as error:
            self._check_started(worker)
            position = _answer(self._ask(worker, "position"), Position())
            stack = _answer(self._ask(worker, "stack", False), [])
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
                f"Ray could not start worker {worker + 1}: {str(error).strip()[-400:]}\n"
                "Every node needs the same Python, and rleval's dependencies."
            ) from None

    def _ask(self, worker: int, method: str, *args: Any) -> Any:
        return getattr(self._places[worker][1], method).remote(self._folders[worker], *args)

    def snapshot(self, worker: int) -> Samples | None:
        return _answer(self._ask(worker, "snapshot"), None)

    def spool(self, worker: int, offset: int) -> bytes:
        return bytes(_answer(self._ask(worker, "spool", offset), b""))

    def nodes(self) -> list[str]:
        return [node[:8] for node, _ in self._places]

    def dismiss(self) -> None:
        removals = [self._ask(worker, "remove") for worker in range(len(self._actors))]
        ray.wait(removals, num_returns=len(removals), timeout=2)
        for actor in self._actors:
            ray.kill(actor)


def _answer(question: Any, otherwise: Any) -> Any:
    """A node that is gone, or still starting, has nothing to tell."""
    with contextlib.suppress(ray.exceptions.RayError):
        return ray.get(question, timeout=3)
    return otherwise
