"""Keeps ONNX exports between commands."""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from rleval.messages.errors import FileInUse
from rleval.system.files import cache_folder, write_atomically

#: The exports that were used longest ago make room beyond this.
MAX_BYTES = 512 * 2**20
DIGEST_BYTES = 32


@cache
def _toolchain() -> str:
    """Library versions, and rleval's own source: either can change what an export is."""
    versions = [version(name) for name in ("torch", "onnx", "ray")]
    digest = hashlib.sha256(repr(versions).encode())
    for source in sorted(Path(__file__).parents[2].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def cached(key: str | None, export: Callable[[], bytes]) -> bytes:
    folder = cache_folder() if key else None
    if folder is None:
        return export()
    path = folder / f"{hashlib.sha256(f'{key} {_toolchain()}'.encode()).hexdigest()}.export"
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(stored[DIGEST_BYTES:]).digest() == stored[:DIGEST_BYTES]:
            path.touch()
            return stored[DIGEST_BYTES:]
    model = export()
    # A full or shared disk only costs the next command time.
    with contextlib.suppress(OSError, FileInUse):
        if (room := MAX_BYTES - DIGEST_BYTES - len(model)) >= 0:
            _shrink(folder, room)
            write_atomically(path, hashlib.sha256(model).digest() + model)
    return model


def _shrink(folder: Path, room: int) -> None:
    entries = {entry: entry.stat() for entry in folder.glob("*.export")}
    for entry in sorted(entries, key=lambda entry: -entries[entry].st_mtime_ns):
        room -= entries[entry].st_size
        if room < 0:
            entry.unlink(missing_ok=True)
