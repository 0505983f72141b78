"""Keeps ONNX exports between commands."""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from evaluator.cache import cache_folder
from evaluator.files import write_atomically

MAX_ENTRIES = 64
DIGEST_BYTES = 32


@cache
def _toolchain() -> str:
    """Library versions, and rleval's own source: either can change what an export is."""
    digest = hashlib.sha256(repr([version(name) for name in ("torch", "onnx", "ray")]).encode())
    for source in sorted(Path(__file__).parent.parent.rglob("*.py")):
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
            return stored[DIGEST_BYTES:]
    model = export()
    with contextlib.suppress(OSError):  # a full or shared disk only costs the next command time
        write_atomically(path, hashlib.sha256(model).digest() + model)
        entries = sorted(folder.glob("*.export"), key=lambda entry: entry.stat().st_mtime)
        for stale in entries[:-MAX_ENTRIES]:
            stale.unlink()
    return model
