"""Save and open results."""

import json
import os
import tempfile
import uuid
from pathlib import Path

from pydantic import ValidationError

from evaluator.errors import BadInput, summarize
from evaluator.result.model import SCHEMA, Result

MAX_RESULT_BYTES = 2**30
SAVE_AGAIN = "Give a file that rleval wrote with --out or --format json."


def to_json(result: Result) -> str:
    return json.dumps(result.to_dict(), indent=1) + "\n"


def save(result: Result, path: str | os.PathLike[str]) -> None:
    write_atomically(Path(path), to_json(result))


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
    finally:
        draft.unlink(missing_ok=True)


def check_writable(path: Path, flag: str) -> None:
    """Refuse before measuring what could not be saved afterwards."""
    try:
        if path.is_dir():
            raise BadInput(f"{flag} {path} is a folder.\nGive a file name.")
        if path.exists() and not os.access(path, os.W_OK):
            raise BadInput(f"{flag} {path} is read-only.\nGive another file name.")
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise BadInput(
            f"Cannot write {flag} {path}: {error.strerror}.\n"
            "Give a file in a folder that exists and is writable."
        ) from error


def load(path: str | os.PathLike[str]) -> Result:
    """Open a saved result. A BOM, CRLF line ends or UTF-16 make no difference."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_RESULT_BYTES)
        saved = json.loads(data)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.\n{SAVE_AGAIN}") from error
    except (ValueError, RecursionError) as error:
        cause = f"is cut short, damaged or not JSON ({summarize(error)})" if data else "is empty"
        raise BadInput(f"{path} {cause}.\n{SAVE_AGAIN}") from error
    if not isinstance(saved, dict) or not isinstance(saved.get("schema"), int | float):
        raise BadInput(f'{path} is not an rleval result: it has no "schema" number.\n{SAVE_AGAIN}')
    if saved["schema"] > SCHEMA:
        raise BadInput(
            f"{path} has schema {saved['schema']}, from a newer rleval; this one reads {SCHEMA}.\n"
            "Upgrade rleval."
        )
    if "runs" not in saved:
        raise BadInput(f'{path} is damaged: it has no "runs".\n{SAVE_AGAIN}')
    try:
        return Result.model_validate(saved)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise BadInput(f"{path} is damaged at {where}: {first['msg']}.\n{SAVE_AGAIN}") from error
