"""The one way out of a command that judges: its JUnit file, and then its result or its error."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from rleval.analysis.checks.outcome import failure_of
from rleval.checkpoint.plain import plain
from rleval.messages.errors import Interrupted, RlevalError, RunFailed
from rleval.messages.secrets import without_secrets
from rleval.options.declarations import Options
from rleval.options.types import PathLike
from rleval.report.formats.junit import to_junit
from rleval.result.model import Result
from rleval.system.files import write_atomically
from rleval.system.own_files import is_own_xml

Failure = RlevalError | Interrupted


def concluded(result: Result, options: Options, failure: Failure | None = None) -> Result:
    """Raises what cut the command short, or else any check that did not pass, with the result."""
    failure = failure or failure_of(result)
    try:
        save_junit([result], options)
    except RlevalError as error:
        failure = failure or error
    if failure:
        failure.result = result
        raise failure
    return result


def void_junit(file: PathLike, command: str, error: RlevalError) -> None:
    """After bad input. CI would publish an earlier report in that file as this command's."""
    with contextlib.suppress(OSError, RlevalError):
        if Path(file).is_file() and is_own_xml(Path(file)):
            refused = Result(
                command=command, status="partial", error=plain(without_secrets(error.cause))
            )
            write_atomically(Path(file), to_junit([refused]))


def save_junit(results: Sequence[Result], options: Options) -> None:
    try:
        if options.junit:
            write_atomically(Path(options.junit), to_junit(results))
    except OSError as error:
        raise RunFailed(f"Cannot save {options.junit}: {error.strerror}.") from error
