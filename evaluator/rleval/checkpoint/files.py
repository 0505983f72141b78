"""Read a checkpoint's files as data, and turn every way that can fail into a named error."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgpack

from rleval.checkpoint import arrays, limits, unpickle
from rleval.messages.errors import BadFile, BadInput, summarize
from rleval.system.files import read_file

STATE_SUFFIXES = (".pkl", ".pt", ".msgpack", ".msgpck")
COPY_AGAIN = "Copy the whole checkpoint again from where it was written."
SAVE_LESS = "Save the policy or RLModule alone, without a replay buffer."


class OverLimit(BadFile):
    """Reading on would take more memory than any real checkpoint does."""


def over_limit(path: Path, error: limits.LimitExceeded) -> OverLimit:
    return OverLimit.of(path, f"is refused: {error}", SAVE_LESS)


def unknown_layout(path: Path, error: Exception) -> BadFile:
    return BadFile.of(
        path,
        f"is complete, but not in a layout that rleval knows ({summarize(error, 120)})",
        "Give a checkpoint as `algorithm.save()` wrote it; docs/checkpoints.md lists what loads.",
    )


def read_bytes(path: Path) -> bytes:
    return read_file(path, limits.MAX_FILE_BYTES, COPY_AGAIN, SAVE_LESS)


def find_state(folder: Path, stem: str) -> Path | None:
    paths = (folder / f"{stem}{suffix}" for suffix in STATE_SUFFIXES)
    return next((path for path in paths if path.exists()), None)


def is_ignored(name: str) -> bool:
    """Hidden folders, and the shadow tree that macOS puts into zip files."""
    return name.startswith(".") or name == "__MACOSX"


def subfolders(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if path.is_dir() and not is_ignored(path.name))


def _from_msgpack(data: bytes) -> Any:
    left = limits.allowance()

    def counted(container: Any) -> Any:
        left.spend_values(1 + len(container))
        return arrays.from_msgpack(container) if isinstance(container, dict) else container

    value = msgpack.unpackb(
        data,
        strict_map_key=False,
        object_hook=counted,
        list_hook=counted,
        max_array_len=min(len(data), limits.MAX_VALUES),
        max_map_len=min(len(data), limits.MAX_VALUES),
    )
    unpickle.check_nesting(value)
    return value


def _from_json(data: bytes) -> Any:
    # Every value but the first follows one of these marks.
    limits.allowance().spend_values(sum(map(data.count, (b",", b":", b"["))))
    value = json.loads(data)
    unpickle.check_nesting(value)
    return value


def _parse_file(path: Path, data: bytes) -> Any:
    limits.allowance().allow_for_file(len(data))
    if path.suffix == ".json":
        return parse(path, _from_json, data)
    return parse(path, _from_msgpack if path.suffix.startswith(".msgp") else unpickle.loads, data)


class Files:
    """Reads files and hashes what it read, so the hash covers exactly what the policy is."""

    def __init__(self) -> None:
        self._digest = hashlib.sha256()
        self.last: Path | None = None

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def load(self, path: Path) -> Any:
        data = read_bytes(path)
        self._digest.update(data)
        self.last = path
        return _parse_file(path, data)

    def state(self, folder: Path, stem: str) -> Any:
        return self.load(find_state(folder, stem) or folder / f"{stem}.pkl")


def glance(path: Path | None) -> dict[Any, Any]:
    """A file that only adds detail: it is left out of the hash, and is empty if unreadable."""
    try:
        found = _parse_file(path, read_bytes(path)) if path else {}
    except OverLimit:
        raise
    except BadInput:
        return {}
    return found if isinstance(found, dict) else {}


def parse(path: Path, parser: Callable[[bytes], Any], data: bytes) -> Any:
    try:
        return parser(data)
    except limits.LimitExceeded as error:
        raise over_limit(path, error) from error
    except Exception as error:  # a parser fed arbitrary bytes can raise anything
        if data.startswith(b"\x80") and unpickle.is_complete(data):
            raise unknown_layout(path, error) from error
        raise BadFile.of(
            path, f"is truncated or damaged ({summarize(error, 120)})", COPY_AGAIN
        ) from error
