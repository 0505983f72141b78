"""What a command is to measure."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rleval.measure.samples import Work
from rleval.messages.errors import Unsupported
from rleval.options.declarations import Options
from rleval.result.model import Run
from rleval.scenarios.scenario import Scenario
from rleval.sources.job import Job, Runtime
from rleval.sources.saved import Saved

#: Ray runs its workers at a lower priority than the local ones, unless this variable is 0.
NICENESS = "RAY_worker_niceness"


@dataclass(frozen=True, kw_only=True)
class SavedJob(Job):
    """A job with the policy that it is for."""

    saved: Saved


@dataclass(frozen=True)
class Setup(Runtime):
    """What a process is set up for. Runs with the same Setup share their workers."""

    #: None for a command that times no loop, such as `export`.
    scenario: Scenario | None = None
    on_ray: bool = False
    #: Set where a policy must have its workers to itself: its callbacks can slow a whole process.
    only_policy: int | None = None

    @property
    def is_one_local_thread(self) -> bool:
        """Only such runs can share a core."""
        return self.target.threads == 1 and not (self.on_ray or self.target.on_gpu)


class LoopKey(NamedTuple):
    """Which of a worker's loops."""

    policy: int
    size: int
    workers: int = 0


@dataclass(frozen=True)
class RunSpec:
    """One row of the result, before it is measured."""

    setup: Setup
    workers: int = 0
    #: Envs per worker, or for the network alone the batch size.
    size: int = 1
    #: Also play one episode to its end, apart from the timed repeats.
    whole_episode: bool = False
    #: An index into the plan's jobs.
    policy: int = 0

    @property
    def key(self) -> LoopKey:
        return LoopKey(self.policy, self.size, self.workers)

    @property
    def processes(self) -> int:
        return max(1, self.workers)

    @property
    def slots(self) -> int:
        return self.processes * self.size

    def without_policy(self) -> "RunSpec":
        """Equal for runs that differ in no more than their policy."""
        return dataclasses.replace(self, policy=0)

    def shares(self, work: Work) -> list[Work]:
        """Each worker's part of it."""
        return [
            dataclasses.replace(work, worker=i, workers=self.processes, envs=self.size)
            for i in range(self.processes)
        ]

    def settings(self) -> Run:
        scenario = self.setup.scenario
        return Run(
            **dataclasses.asdict(self.setup.target),
            workers=self.workers,
            envs_per_worker=scenario.envs_per_worker(self.size) if scenario else 0,
            batch_size=self.size,
        )


@dataclass(frozen=True)
class Plan:
    """Several policies, and the runs that time them side by side."""

    jobs: list[SavedJob]
    runs: list[RunSpec]
    options: Options
    #: A whole episode is cut after this long.
    episode_seconds: float = 30.0
    #: Unless --steps says otherwise, a repeat has this many calls, for the percentile that counts.
    least_calls: int = 1
    #: Where envs were in each other's way: how, what this plan does about it, and what it gave up.
    clash: str = ""
    remedies: Sequence[str] = ()
    dropped: dict[RunSpec, Unsupported] = field(default_factory=dict)

    @property
    def closes_envs(self) -> bool:
        """Whether only one run at a time has its envs open."""
        return self.jobs[0].closes_envs

    def settings(self, run: RunSpec) -> Run:
        return run.settings().model_copy(update={"label": self.jobs[run.policy].label})
