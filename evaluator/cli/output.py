"""Runs one command: its result to stdout, its error to stderr, and the exit code."""

import contextlib
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click

import evaluator
from evaluator.errors import BadInput, Interrupted, RlevalError, RunFailed, summarize
from evaluator.files import check_writable, refuse_inside

INTERRUPTED = 130


class Output(NamedTuple):
    """Where a command's result goes, and how."""

    format: str
    verbose: bool
    file: str | None
    figures: str | None = None


def run(action: Callable[[], Any], output: Output, inputs: Sequence[str] = ()) -> None:
    if threading.current_thread() is threading.main_thread():
        for name in (signal.SIGINT, signal.SIGTERM):
            signal.signal(name, _interrupt)
    failure: BaseException | None = None
    try:
        if output.file is not None:
            _check_out(Path(output.file), inputs)
        try:
            result = action()
        except (RunFailed, Interrupted) as error:
            result, failure = error.result, error
        if result is not None:
            _deliver(result, output)
    except (Exception, KeyboardInterrupt) as error:
        failure = error
    if failure is not None:
        sys.exit(_explain(failure, output.verbose))


def _interrupt(*_: Any) -> None:
    # A second Ctrl-C must not cut short the saving of the partial result.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def _check_out(out: Path, inputs: Sequence[str]) -> None:
    from evaluator.checkpoint.locate import locate

    for given in inputs:
        if out.resolve() == Path(given).resolve():
            raise BadInput(f"--out {out} is also an input.\nGive another file name.")
        try:
            checkpoint = locate(given).path
        except BadInput:
            continue  # the command itself explains what is wrong with it
        refuse_inside(out, checkpoint, "--out")
    check_writable(out, "--out")


def _deliver(result: Any, output: Output) -> None:
    """Each of the two happens even if the other fails."""
    try:
        if output.file is not None:
            result.save(output.file)
    except OSError as error:
        raise RunFailed(
            f"Cannot save {output.file}: {error.strerror}.\nThe result is on stdout."
        ) from error
    finally:
        text = evaluator.render(result, output.format, figures=output.figures)
        encoding = sys.stdout.encoding or "utf-8"
        with contextlib.suppress(BrokenPipeError):
            click.echo(text.encode(encoding, "backslashreplace").decode(encoding), nl=False)


def _explain(error: BaseException, verbose: bool) -> int:
    from evaluator.report.document import printable

    if verbose:
        details = getattr(error, "details", "") or "".join(traceback.format_exception(error))
        click.echo(details, err=True)
    if isinstance(error, KeyboardInterrupt):
        click.echo(str(error) or "Interrupted.", err=True)
        return INTERRUPTED
    known = isinstance(error, RlevalError)
    message = str(error) if known else f"{summarize(error)}\nAdd --verbose to see the traceback."
    lines = [line if line.isprintable() else printable(line) for line in message.split("\n")]
    click.echo("Error: " + "\n".join(lines), err=True)
    return error.exit_code if isinstance(error, RlevalError) else 1
