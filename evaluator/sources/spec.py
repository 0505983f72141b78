"""What a worker is to load. All of it is picklable, for a child process or a Ray actor."""

from dataclasses import dataclass, field
from typing import Any

from evaluator.backends.backend import Backend
from evaluator.backends.engine import Target
from evaluator.checkpoint.spec import Checkpoint
from evaluator.imports import Import
from evaluator.measure.samples import Work
from evaluator.scenarios import Scenario
from evaluator.sources.bundle import Bundle
from evaluator.sources.logged import Logged
from evaluator.sources.onnx_file import OnnxFile

#: A policy as read from disk, in the user's process.
Saved = Checkpoint | Bundle | OnnxFile


@dataclass(frozen=True)
class Job:
    """One saved policy, and the options that all its runs share."""

    saved: Saved
    label: str = ""
    env: Any = None
    env_config: dict[str, Any] = field(default_factory=dict)
    imports: tuple[Import, ...] = ()
    trust: bool = False
    policy: str | None = None
    patterns: tuple[tuple[str, str], ...] = ()
    explore: bool = False
    #: Act on `logged` if there is one, and otherwise on random observations or a bundle's.
    no_env: bool = False
    logged: Logged | None = None
    fast_env: bool = False
    #: A pickled CallerCode. Its `env` and `env_config` replace these in the worker.
    caller: bytes | None = None
    #: The whole command's work; `steps` is the total over all workers and envs.
    work: Work = field(default_factory=Work)


@dataclass(frozen=True)
class Setup:
    """What a process is set up for. Runs with the same Setup share their workers."""

    scenario: Scenario
    target: Target
    backend: Backend = field(compare=False)
    callbacks: bool = False
    on_ray: bool = False
    #: Set where a policy must have its workers to itself: its callbacks can slow a whole process.
    only_policy: int | None = None


@dataclass(frozen=True)
class Seat:
    """A worker's place among the others, as RLlib counts: from 1, or 0 of 0 without Ray."""

    index: int = 0
    workers: int = 0
