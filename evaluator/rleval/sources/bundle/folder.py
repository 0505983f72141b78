"""Put a new bundle in its folder, so that a failure leaves an earlier one whole."""

import json
import tempfile
from pathlib import Path

from rleval.messages.errors import BadInput
from rleval.result.fields import Manifest
from rleval.sources.bundle import format as bundle
from rleval.system.files import refuse_if_open
from rleval.system.own_files import (
    CHECKSUM,
    check_ending,
    holds_data,
    not_own,
    own_json,
    sealed_json,
)


def draft_for(folder: Path) -> tempfile.TemporaryDirectory[str]:
    """A place to write the bundle first, on the same disk."""
    check_ending(folder, "--out", "")
    try:
        if folder.exists() and any(folder.iterdir()):
            try:
                bundle.open_bundle(folder)
            except BadInput:
                raise BadInput(
                    f"--out {folder} holds other files.", "Give a new or empty folder, or a bundle."
                ) from None
            _own_files(folder)
        folder.resolve().parent.mkdir(parents=True, exist_ok=True)
        place = folder if folder.exists() else folder.parent
        return tempfile.TemporaryDirectory(prefix=".rleval-", dir=place.resolve())
    except OSError as error:
        raise BadInput(
            f"Cannot write --out {folder}: {error.strerror}.", "Give another folder."
        ) from error


def _own_files(folder: Path) -> list[str]:
    """Those of the earlier bundle. Refuses it if any was changed."""
    earlier = bundle.open_bundle(folder)
    for name in earlier.faults:
        if holds_data(folder / name):
            raise not_own(folder / name)
    if not own_json(folder / bundle.MANIFEST, "bundle_format"):
        raise not_own(folder / bundle.MANIFEST)
    return [name for name in bundle.FILES if earlier.lists(name)]


def write_manifest(draft: Path, manifest: Manifest) -> None:
    manifest["checksum"] = sealed_json(manifest)[CHECKSUM]
    text = json.dumps(manifest, indent=1) + "\n"
    if len(text) > bundle.MAX_MANIFEST_BYTES:
        raise BadInput(
            "With this env config, the manifest is over the limit of 16 MiB.",
            "Keep the env's data in a file, and put the file's path in its config.",
        )
    (draft / bundle.MANIFEST).write_bytes(text.encode())


def move_in(draft: Path, folder: Path, manifest: Manifest) -> None:
    """An earlier bundle's files go, even those that have no successor. Any other file stays."""
    written = list(manifest["sha256"])
    owned = _own_files(folder) if bundle.is_bundle(folder) else []
    for name in written:
        if name not in owned and holds_data(folder / name):
            raise not_own(folder / name)
    refuse_if_open(folder / name for name in (*owned, bundle.MANIFEST))
    folder.mkdir(exist_ok=True)
    for name in (*written, bundle.MANIFEST):
        (draft / name).replace(folder / name)
    for name in set(owned) - set(written):
        (folder / name).unlink(missing_ok=True)
