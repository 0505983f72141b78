"""The errors that rleval raises. Each message names the cause and the fix."""

from contextvars import ContextVar
from typing import Any, Self

#: Messages name flags. Unless the user typed those, the API rewords them as keywords.
TYPED_AS_FLAGS = ContextVar("typed_as_flags", default=False)


class RlevalError(Exception):
    exit_code = 1
    #: The traceback from the process where it happened, shown under --verbose.
    details = ""
    #: What was measured before the error, as a partial Result, if anything had started.
    result: Any = None

    def carrying(self, result: Any) -> Self:
        self.result = result
        return self


class BadInput(RlevalError):
    """A flag, checkpoint, env or device that cannot be used."""

    exit_code = 2


class Unsupported(BadInput):
    """One combination of backend, device and precision cannot run; the others may."""


class NoGpu(BadInput):
    """The GPU that was asked for cannot be used."""


class RunFailed(RlevalError):
    """A measurement started and did not finish."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a measurement. `result` holds what was measured."""

    result: Any = None


def summarize(error: BaseException, limit: int = 400) -> str:
    """Another library's exception, on one line."""
    text = " ".join(str(error).split())
    return f"{type(error).__name__}: {text[:limit]}" if text else type(error).__name__
