"""Read files with clear errors, and write them so that nothing is lost."""

import os
import tempfile
import uuid
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from rleval.messages.errors import BadFile, BadInput, FileInUse, RunFailed
from rleval.system.os_differences import is_open_elsewhere, is_users_own, user_id

IN_USE = "is open in another program, such as Excel or a PDF viewer"


def read_file(path: Path, most_bytes: int, if_damaged: str, if_too_large: str) -> bytes:
    """The last two are the fixes to advise, which depend on what the file belongs to."""
    try:
        if not path.is_file():
            raise BadFile.of(path, "is missing", if_damaged)
        if (size := path.stat().st_size) > most_bytes:
            problem = f"is {size / 2**30:.1f} GiB, over the limit of 2 GiB per file"
            raise BadFile.of(path, problem, if_too_large)
        data = path.read_bytes()
    except OSError as error:
        problem = f"cannot be read: {error.strerror}"
        raise BadFile.of(path, problem, "Check its permissions.") from error
    if not data:
        raise BadFile.of(path, "is empty", if_damaged)
    if data.startswith(b"version https://git-lfs"):
        raise BadFile.of(
            path,
            "is a Git LFS pointer, not the file itself",
            "Run `git lfs install` and `git lfs pull` in its repository.",
        )
    return data


def write_atomically(path: Path, content: str | bytes) -> None:
    data = content.encode() if isinstance(content, str) else content
    if path.exists() and not path.is_file():  # a device or pipe must not be replaced
        path.write_bytes(data)
        return
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except PermissionError:
        if not (draft.exists() and is_open_elsewhere(path)):
            raise
        spare = draft.rename(_free_name_beside(path))
        raise FileInUse(
            f"{path} {IN_USE}, so the new one is saved as {spare.name}.",
            "Close it, and rename the new one.",
        ) from None
    finally:
        draft.unlink(missing_ok=True)


def _free_name_beside(path: Path) -> Path:
    names = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(name for name in names if not name.exists())


def refuse_if_open(files: Iterable[Path]) -> None:
    """Before the first of several files is replaced."""
    for file in filter(is_open_elsewhere, files):
        raise BadInput(f"{file} {IN_USE}.", "Close it, and run the same command again.")


def check_writable(path: Path, flag: str) -> None:
    """Refuse before measuring what could not be saved afterwards."""
    try:
        if path.is_dir():
            raise BadInput(f"{flag} {path} is a folder.", "Give a file name.")
        if path.exists() and not os.access(path, os.W_OK):
            raise BadInput(f"{flag} {path} is read-only.", "Give another file name.")
        refuse_if_open([path])
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise BadInput(
            f"Cannot write {flag} {path}: {error.strerror}.",
            "Give a file in a folder that exists and is writable.",
        ) from error


def cannot_write(path: Path, error: OSError) -> RunFailed:
    return RunFailed(
        f"Cannot write {path}: {error.strerror}.",
        "Remove the cause, and run the same command again.",
    )


def refuse_inside(output: Path, checkpoint: Path, flag: str) -> None:
    folder = checkpoint if checkpoint.is_dir() else checkpoint.parent
    if output.resolve().is_relative_to(folder.resolve()):
        raise BadInput(
            f"{flag} {output} lies inside the checkpoint, which rleval never writes to.",
            "Give a path outside it.",
        )


def cache_folder() -> Path | None:
    """A cache outside the home folder. None unless this user alone can write to it."""
    try:
        default = Path(tempfile.gettempdir(), f"rleval-cache-{user_id()}")
        folder = Path(os.environ.get("RLEVAL_CACHE") or default)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return folder if is_users_own(folder) else None
    except OSError:
        return None
