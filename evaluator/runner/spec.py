"""What a command is to measure. All of it is picklable, for a child process or a Ray actor."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from evaluator.backends.engine import Target
from evaluator.checkpoint.spec import Checkpoint
from evaluator.imports import Import
from evaluator.measure.samples import Work
from evaluator.sources.bundle import Bundle


@dataclass(frozen=True)
class Job:
    """What every run of a command shares."""

    subject: Checkpoint | Bundle
    env: str | None = None
    env_config: dict[str, Any] = field(default_factory=dict)
    imports: tuple[Import, ...] = ()
    trust: bool = False
    policy: str | None = None
    patterns: tuple[tuple[str, str], ...] = ()
    explore: bool = False
    #: The whole command's work; `steps` is the total over all workers and envs.
    work: Work = field(default_factory=Work)


@dataclass(frozen=True)
class Setup:
    """Runs that differ only in their batch size or worker count take turns in the same hosts."""

    mode: str  # latency, throughput, forward or export
    target: Target
    callbacks: bool = False
    on_ray: bool = False


@dataclass(frozen=True)
class RunSpec:
    host: Setup
    workers: int = 0
    #: Envs per worker, or for `forward` the batch size.
    size: int = 1
    #: Also play one episode to its end, apart from the timed repeats.
    whole_episode: bool = False

    @property
    def slots(self) -> int:
        return max(1, self.workers) * self.size


@dataclass(frozen=True)
class Plan:
    job: Job
    runs: list[RunSpec]
    repeats: int = 5
    stall_timeout: float = 60.0
    episode_seconds: float = 30.0
    address: str | None = None
    oversubscribe: bool = False
    samples: Path | None = None
    verbose: bool = False
