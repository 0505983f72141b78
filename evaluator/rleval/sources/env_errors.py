"""What to say when an exported policy's env cannot be made. This imports no Gymnasium."""

from collections.abc import Iterator
from contextlib import contextmanager

from rleval.messages.errors import WITHOUT_ENV, BadInput, summarize
from rleval.sources.job import Job
from rleval.system.installation import missing_library


@contextmanager
def opening_an_env(job: Job) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        cause = f"Playing an env needs a package that is not installed ({summarize(error)})."
        missing = missing_library(error) or BadInput(cause, "Install it.")
        raise missing.with_another_fix(WITHOUT_ENV) from error
    except BadInput as error:
        if job.env:
            raise
        raise error.with_another_fix(WITHOUT_ENV) from error
