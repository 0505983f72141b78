"""What a worker is asked to load. All of it is picklable, for a child process or a Ray actor."""

import enum
from dataclasses import dataclass, field
from typing import Any

from rleval.backends.backend import Backend
from rleval.backends.engine import Target
from rleval.inputs.logged import Logged
from rleval.measure.heartbeat import Heartbeat
from rleval.measure.samples import Work
from rleval.user_code.imports import Import


class Subject(enum.Enum):
    """How much of a saved policy a command needs."""

    NETWORK = "one policy's network, without the work before and after it"
    ONE_POLICY = "one policy, from its observation to its action"
    SERVED_POLICY = "the same, on recorded steps in place of an env"
    ALL_POLICIES = "every policy that an agent plays, acting in episodes"


@dataclass(frozen=True)
class Job:
    """The options that all runs of one saved policy share."""

    label: str = ""
    env: Any = None
    env_config: dict[str, Any] = field(default_factory=dict)
    imports: tuple[Import, ...] = ()
    trust: bool = False
    policy: str | None = None
    patterns: tuple[tuple[str, str], ...] = ()
    explore: bool = False
    #: Act on `logged` if there is one, and otherwise on what the source has in an env's place.
    no_env: bool = False
    logged: Logged | None = None
    fast_env: bool = False
    #: Whether other runs may have their envs open while this one's are.
    meets_other_envs: bool = False
    #: Close a run's envs whenever it stops playing, since the simulator serves only one at a time.
    closes_envs: bool = False
    #: A pickled CallerCode. Its `env` and `env_config` replace these in the worker.
    caller: bytes | None = None
    #: The whole command's work; `steps` is the total over all workers and envs.
    work: Work = field(default_factory=Work)


@dataclass(frozen=True)
class Runtime:
    """What a worker's process runs, and on which backend and device."""

    subject: Subject
    target: Target
    backend: Backend = field(compare=False)
    #: Whether RLlib's sampler runs the checkpoint's callbacks.
    callbacks: bool = False


@dataclass(frozen=True)
class Seat:
    """A worker's place among the others, as RLlib counts: from 1, or 0 of 0 without Ray."""

    index: int = 0
    workers: int = 0


@dataclass(frozen=True)
class Loading:
    """All that a source is given when it is loaded in a worker."""

    job: Job
    runtime: Runtime
    seat: Seat
    heartbeat: Heartbeat

    def env_flags(self) -> dict[str, Any]:
        """The arguments of an `EnvChoice` that are the same for every source."""
        return {
            "typed": self.job.env,
            "overrides": self.job.env_config,
            "fast_env": self.job.fast_env,
            "worker_index": self.seat.index,
            "workers": self.seat.workers,
            "heartbeat": self.heartbeat,
        }
