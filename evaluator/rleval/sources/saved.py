"""A policy as it was read from disk, in the user's process. Each kind answers for itself."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from rleval.backends.backend import Backend
from rleval.backends.engine import Target
from rleval.messages.errors import Unsupported
from rleval.messages.notes import Note
from rleval.options.declarations import NEED_ENV, Options
from rleval.options.types import PathLike
from rleval.result.fields import Details, PolicyFacts
from rleval.sources import DEFAULT_SOURCE, SOURCES
from rleval.sources.job import Loading, Subject
from rleval.sources.source import Source
from rleval.system.files import refuse_inside

if TYPE_CHECKING:  # they need onnx or Gymnasium
    from rleval.inputs.env_choice import SavedEnv
    from rleval.policy.wiring import Wiring
    from rleval.result.model import Agreement
    from rleval.sources.onnx_file.reading import FileGraph


class Inspection(NamedTuple):
    """What `rleval inspect` says of a saved policy."""

    facts: PolicyFacts
    details: Details
    notes: Sequence[Note] = ()


@dataclass(frozen=True)
class NamedCode:
    """The code that a saved policy names, and does not hold. The caller's process may have it."""

    #: The env's name or class, which --env replaces.
    env: Any = None
    #: Names that were registered with RLlib, and classes as stubs.
    models: Sequence[Any] = ()
    distributions: Sequence[Any] = ()
    classes: Sequence[Any] = ()
    #: The modules that are imported for it, once the user allows their code to run.
    modules: Sequence[str] = field(default_factory=list)


class Saved(ABC):
    """The defaults are those of one exported policy, which runs in the form that it was saved in.

    It goes to the workers as a pickle, so it holds all that they need of its files.
    """

    path: Path
    #: The precision of its weights. Only an fp32 policy can be converted to another.
    precision = "fp32"
    #: The one batch size at which it runs, or None if any will do.
    batch: int | None = None
    #: Whether RLlib's own code can run it, which exploring and exporting need.
    runs_in_rllib = False
    #: A hash of its contents, if `open` made one. `files` can then be empty.
    digest = ""
    #: That of the checkpoint which it was exported from, if it says so.
    origin_digest = ""

    @classmethod
    @abstractmethod
    def claims(cls, path: Path, subject: Subject) -> bool:
        """Whether the path is of this kind. Any damage is for `open` to report."""

    @classmethod
    @abstractmethod
    def open(cls, path: Path) -> Self: ...

    @abstractmethod
    def facts(self) -> PolicyFacts:
        """What a result says about it."""

    @abstractmethod
    def load(self, loading: Loading) -> Source:
        """Make it ready to run. This is called in a worker."""

    def import_runtimes(self) -> None:  # noqa: B027  (most kinds import nothing slow)
        """In a worker, before `load`: the slow imports, whose time all policies there share."""

    @classmethod
    def inspect(cls, path: Path) -> Inspection:
        return Inspection(cls.open(path).facts(), {})

    @classmethod
    def members(cls, path: Path) -> list[Path]:
        """The paths of the policies that this path stands for."""
        return [path]

    @classmethod
    def folders(cls, path: Path) -> list[Path]:
        """Its own folders, even if it is damaged. No study may be written into them."""
        return [path] if path.is_dir() else []

    @classmethod
    def check_output(cls, path: Path, output: Path, flag: str) -> None:
        """Refuse an output file that would change it."""
        for folder in cls.folders(path):
            refuse_inside(output, folder, flag)

    @property
    def notes(self) -> list[Note]:
        """What the user should know about how it was read."""
        return []

    @property
    def scripted_ids(self) -> list[str]:
        """The policies that have no network. They can only play beside the others."""
        return []

    @property
    def policy_ids(self) -> list[str]:
        """The names that --policy and --map can choose from. Empty if they do not apply."""
        return []

    @property
    def training_config(self) -> dict[str, Any]:
        return {}

    @property
    def weight_shapes(self) -> list[tuple[int, ...]]:
        """Replicates have the same. Empty if they are not known."""
        return []

    @property
    def env_config(self) -> dict[str, Any]:
        return dict(self.training_config.get("env_config") or {})

    @property
    def input_names(self) -> list[str]:
        """The arrays that --observations may hold for it, beside the usual ones."""
        return []

    @property
    def free_axes(self) -> list[str]:
        """The names that --axis can give a length."""
        return []

    @property
    def port_names(self) -> list[str]:
        """The names that --port can give a role."""
        return []

    def named_code(self) -> NamedCode:
        return NamedCode()

    def saved_env(self) -> "SavedEnv | None":
        """In a worker: the env that it lends to a file which names none."""
        return None

    def matrices(self, policy: str) -> list[np.ndarray]:
        """The weights of one of its `policy_ids`, by which an export of it is known."""
        return []

    def as_file(self) -> "FileGraph | None":
        """The ONNX file that a program would play, if it is or has one."""
        return None

    def beside(
        self, checkpoint: "Saved", wiring: "Wiring | None", agreement: "Agreement | None"
    ) -> Self:
        """This export, with what it lacks and a check against a checkpoint has shown."""
        return self

    def files(self) -> list[Path]:
        """The files that a study's fingerprint reads, so that it changes with the policy."""
        files = sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]
        return [file for file in files if file.is_file() and not file.name.startswith(".")]

    def for_command(self, subject: Subject, options: Options) -> Self:
        """This policy as the command is to read it. Raises BadInput if the command cannot."""
        return self

    def default_backends(self, subject: Subject) -> tuple[str, ...] | None:
        """The default of --backend, or None if the scenario's own default can run it."""
        return ("onnx",)

    def unused_options(self, subject: Subject) -> dict[str, str]:
        """The options that have no effect on it, each with a reason to follow its name."""
        about_env = dict.fromkeys(NEED_ENV, "is timed without an env")
        return dict.fromkeys(("map", "policy"), "holds one policy") | about_env

    def why_not(
        self, label: str, backend: Backend, target: Target, size: int
    ) -> Unsupported | None:
        """Why it cannot run on this backend and device, in batches of this size."""
        if not (backend.lean or self.runs_in_rllib):
            cause = f"{label} is no checkpoint, so RLlib cannot run it."
            return Unsupported(cause, "Use --backend onnx.")
        if self.precision not in ("fp32", target.precision):
            return Unsupported(
                f"{label} was saved as {self.precision}, and runs only as that.",
                f"Leave out --precision, or give the checkpoint for {target.precision}.",
            )
        if self.batch not in (None, size):
            return Unsupported(
                f"{label} has a fixed batch size of {self.batch}, and this run's is {size}.",
                "`rleval forward` times it at its own size. Or export it with a free batch axis.",
            )
        if self.precision == "fp16":  # a CPU gains nothing by such weights, but runs them
            target = replace(target, precision="fp32")
        return backend.why_not(target)

    def must_calibrate(self, target: Target) -> bool:
        return target.precision == "int8" and self.precision != "int8"


def kind_of(given: PathLike, subject: Subject) -> type[Saved]:
    path = Path(given).expanduser()
    kinds: Iterator[type[Saved]] = map(pkgutil.resolve_name, [*SOURCES, DEFAULT_SOURCE])
    return next(kind for kind in kinds if kind.claims(path, subject))


def open_saved(path: PathLike, subject: Subject) -> Saved:
    return kind_of(path, subject).open(Path(path).expanduser())
