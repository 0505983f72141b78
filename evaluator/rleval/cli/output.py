"""Runs one command: its result to stdout, its error to stderr, and the exit code."""

import contextlib
import errno
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

import rleval
from rleval.messages.errors import (
    SEE_TRACEBACK,
    TYPED_AS_FLAGS,
    Interrupted,
    RlevalError,
    RunFailed,
    summarize,
)
from rleval.messages.secrets import without_secrets
from rleval.messages.text import printable
from rleval.system.os_differences import STOP_SIGNALS

INTERRUPTED = 130


class Output(NamedTuple):
    """Where a command's result goes, and how."""

    format: str
    details: bool
    verbose: bool
    file: str | None
    #: The command's other flags. Some name files, which the result must not replace.
    flags: Mapping[str, Any]
    figures: str | None = None


def run(action: Callable[[], Any], output: Output, inputs: Sequence[str] = ()) -> None:
    if threading.current_thread() is threading.main_thread():
        for name in STOP_SIGNALS:
            if signal.getsignal(name) is signal.SIG_IGN and name != signal.SIGINT:
                continue  # under nohup
            signal.signal(name, _interrupt)
    failure: BaseException | None = None
    try:
        with _holding_out(output, inputs):
            try:
                result = _with_flags(action)
            except (RlevalError, Interrupted) as error:
                result = error.result
                failure = error
            if result is not None:
                _ignore_signals()
                _deliver(result, output)
    except (Exception, KeyboardInterrupt) as error:
        failure = error
    if failure is not None:
        sys.exit(_explain(failure, output.verbose))


def _with_flags(action: Callable[[], Any]) -> Any:
    token = TYPED_AS_FLAGS.set(True)
    try:
        return action()
    finally:
        TYPED_AS_FLAGS.reset(token)


def _interrupt(*_: Any) -> None:
    _ignore_signals()
    raise KeyboardInterrupt


def _ignore_signals() -> None:
    """A further signal must not cut short the saving of the result."""
    if threading.current_thread() is threading.main_thread():
        for name in STOP_SIGNALS:
            signal.signal(name, lambda *_: None)


@contextlib.contextmanager
def _holding_out(output: Output, inputs: Sequence[str]) -> Iterator[None]:
    if output.file is None:
        yield
        return
    from rleval.api import outputs

    out, flags = Path(output.file).expanduser(), output.flags
    others = {f"--{name}": Path(flags[name]) for name in outputs.OUTPUTS if flags.get(name)}
    outputs.check_distinct({"--out": out} | others)
    outputs.check_output(out, "--out", outputs.inputs_of(inputs, flags))
    with outputs.claim_outputs([out]):
        yield


def _deliver(result: Any, output: Output) -> None:
    """Each of the two happens even if the other fails."""
    try:
        if output.file is not None:
            if _measured_nothing(result) and Path(output.file).is_file():
                _say(f"Nothing was measured, so {output.file} is left as it was.")
            elif (saved := result.save(output.file)).name != Path(output.file).name:
                _say(f"{output.file} is left as it was. The partial result is in {saved}.")
    except OSError as error:
        raise RunFailed(
            f"Cannot save {output.file}: {error.strerror}.", "The result is on stdout."
        ) from error
    finally:
        text = rleval.render(result, output.format, figures=output.figures, details=output.details)
        with contextlib.suppress(BrokenPipeError), _unless_hung_up():
            click.echo(_for_stdout(text, output.format), nl=False)


def _for_stdout(text: str, format: str) -> str | bytes:
    """A file for other programs is UTF-8, where Windows would take its old code page."""
    if format != "table" and not sys.stdout.isatty():
        return text.encode(errors="backslashreplace")
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _measured_nothing(result: Any) -> bool:
    partial = getattr(result, "status", None) == "partial"
    return partial and not any(run.steps for run in result.runs)


@contextlib.contextmanager
def _unless_hung_up() -> Iterator[None]:
    """After SIGHUP the terminal may be gone."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.EIO:
            raise


def _say(text: str) -> None:
    with _unless_hung_up():
        click.echo(text, err=True)


def _explain(error: BaseException, verbose: bool) -> int:
    if verbose:
        details = getattr(error, "details", "") or "".join(traceback.format_exception(error))
        _say(without_secrets(details))
    if isinstance(error, KeyboardInterrupt):
        _say(str(error) or "Interrupted.")
        return INTERRUPTED
    known = isinstance(error, RlevalError)
    message = str(error) if known else f"{summarize(error)}\n{SEE_TRACEBACK}"
    message = without_secrets(message)
    lines = [line if line.isprintable() else printable(line) for line in message.split("\n")]
    _say("Error: " + "\n".join(lines))
    return error.exit_code if isinstance(error, RlevalError) else 1
