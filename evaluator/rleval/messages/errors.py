"""The errors that rleval raises. Each holds a cause, and a fix that the user can apply."""

import copy
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Self

from rleval.messages.secrets import without_secrets

#: Messages name flags. Unless the user typed those, the API rewords them as keywords.
TYPED_AS_FLAGS = ContextVar("typed_as_flags", default=False)
WITHOUT_ENV = "`rleval latency --no-env` times the policy without its env."
SEE_TRACEBACK = "Add --verbose to see the traceback."


class RlevalError(Exception):
    """Its text is the cause, any listed lines, and the fix, each on a line of its own.

    Code that passes an error on works with these parts, and never with the text.
    """

    exit_code = 1
    #: The label of the policy that it is about, where a command has several.
    policy: str | None = None
    #: The traceback from the process where it happened, shown under --verbose.
    details = ""
    #: Whether it arose in the env's code, so that another open env may be the true cause.
    is_the_envs = False
    #: What was measured before the error, as a partial Result, if anything had started.
    result: Any = None

    def __init__(self, cause: str = "", fix: str = "", listed: Sequence[str] = ()) -> None:
        self.cause = cause
        self.fix = fix
        self.listed = list(listed)
        super().__init__(self._text())

    def _text(self) -> str:
        cause = f"{self.policy}: {self.cause}" if self.policy else str(self.cause)
        return "\n".join(line for line in (cause, *self.listed, self.fix) if line)

    def changed(self, **parts: Any) -> Self:
        """A copy with other attributes, such as `cause`, `fix` or `policy`."""
        other = copy.copy(self)
        vars(other).update(parts)
        other.args = (other._text(),)
        return other.with_traceback(self.__traceback__)

    def reword(self, change: Callable[[str], str]) -> None:
        self.cause = change(self.cause)
        self.fix = change(self.fix)
        self.args = (self._text(),)

    def with_another_fix(self, fix: str) -> Self:
        return self.changed(fix=f"{self.fix} {fix}".strip())

    def on_one_line(self) -> str:
        """The cause and the fix, for a finding."""
        return f"{self.cause} {self.fix}".strip()

    def carrying(self, result: Any) -> Self:
        self.result = result
        return self


class BadInput(RlevalError):
    """A flag, checkpoint, env or device that cannot be used."""

    exit_code = 2


class BadFile(BadInput):
    """A file that cannot be used. Make one with `of`."""

    path: Path
    #: What is wrong with it, in words that follow its name, such as "is empty".
    problem: str

    @classmethod
    def of(cls, path: Path, problem: str, fix: str) -> Self:
        error = cls(f"{path} {problem}.", fix)
        error.path = path
        error.problem = problem
        return error

    @property
    def cause_without_folder(self) -> str:
        """For a result, where a whole path would give away the user's name."""
        return f"{self.path.name} {self.problem}."


class SetupFault(BadInput):
    """An env or code cannot be found. Any checkpoint that names the same would fail alike."""


class Unsupported(BadInput):
    """One combination of backend, device and precision cannot run; the others may."""


class NoGpu(BadInput):
    """The GPU that was asked for cannot be used."""


class RunFailed(RlevalError):
    """A measurement started and did not finish, or a gate or a budget did not hold."""


class FileInUse(RunFailed):
    """A file could not be replaced, so its new contents were saved beside it."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a measurement. `result` holds what was measured."""

    result: Any = None


def summarize(error: BaseException, limit: int = 400) -> str:
    """Another library's exception, on one line."""
    text = " ".join(without_secrets(str(error)).split())
    return f"{type(error).__name__}: {text[:limit]}" if text else type(error).__name__
