"""Read a checkpoint's files as data, and turn every way that can fail into a named error."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgpack

from evaluator.checkpoint import arrays, unpickle
from evaluator.errors import BadInput, summarize

MAX_FILE_BYTES = 2 * 2**30
STATE_SUFFIXES = (".pkl", ".pt", ".msgpack", ".msgpck")
COPY_AGAIN = "Copy the whole checkpoint again from where it was written."


def read_bytes(path: Path) -> bytes:
    try:
        if not path.is_file():
            raise BadInput(f"{path} is missing.\n{COPY_AGAIN}")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise BadInput(
                f"{path} is {size / 2**30:.1f} GiB, over the limit of 2 GiB per file.\n"
                "Save the policy or RLModule alone, without a replay buffer."
            )
        data = path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.\nCheck its permissions.") from error
    if not data:
        raise BadInput(f"{path} is empty.\n{COPY_AGAIN}")
    if data.startswith(b"version https://git-lfs"):
        raise BadInput(
            f"{path} is a Git LFS pointer, not the file itself.\n"
            "Run `git lfs install && git lfs pull` in its repository."
        )
    return data


def find_state(folder: Path, stem: str) -> Path | None:
    return next((p for s in STATE_SUFFIXES if (p := folder / f"{stem}{s}").exists()), None)


def _unpack(data: bytes) -> Any:
    value = msgpack.unpackb(data, strict_map_key=False, object_hook=arrays.from_msgpack)
    unpickle.check_nesting(value)
    return value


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
        if path.suffix == ".json":
            return parse(path, json.loads, data)
        return parse(path, _unpack if path.suffix.startswith(".msgp") else unpickle.loads, data)

    def state(self, folder: Path, stem: str) -> Any:
        return self.load(find_state(folder, stem) or folder / f"{stem}.pkl")


def parse(path: Path, parser: Callable[[bytes], Any], data: bytes) -> Any:
    try:
        return parser(data)
    except unpickle.LimitExceeded as error:
        raise BadInput(
            f"{path} is refused: {error}.\nRLlib's files stay far below that. {COPY_AGAIN}"
        ) from error
    except Exception as error:  # a parser fed arbitrary bytes can raise anything
        raise BadInput(
            f"{path} is truncated or damaged ({summarize(error, 120)}).\n{COPY_AGAIN}"
        ) from error
