"""Put a new bundle in its folder, so that a failure leaves an earlier one whole."""

import json
import tempfile
from pathlib import Path

from evaluator.messages.errors import BadInput
from evaluator.result.fields import Manifest
from evaluator.sources.bundle import format as bundle
from evaluator.system.files import refuse_if_open


def draft_for(folder: Path) -> tempfile.TemporaryDirectory[str]:
    """A place to write the bundle first, on the same disk."""
    try:
        if folder.exists() and any(folder.iterdir()):
            try:
                bundle.open_bundle(folder)
            except BadInput:
                raise BadInput(
                    f"--out {folder} holds other files.", "Give a new or empty folder, or a bundle."
                ) from None
        folder.resolve().parent.mkdir(parents=True, exist_ok=True)
        place = folder if folder.exists() else folder.parent
        return tempfile.TemporaryDirectory(prefix=".rleval-", dir=place.resolve())
    except OSError as error:
        raise BadInput(
            f"Cannot write --out {folder}: {error.strerror}.", "Give another folder."
        ) from error


def write_manifest(draft: Path, manifest: Manifest) -> None:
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
    earlier = bundle.open_bundle(folder) if bundle.is_bundle(folder) else None
    owned = [name for name in bundle.FILES if earlier and earlier.lists(name)]
    if others := [name for name in written if name not in owned and (folder / name).exists()]:
        raise BadInput(
            f"{folder / others[0]} is not the earlier bundle's, and would be replaced.",
            "Move it away, or give --out another folder.",
        )
    refuse_if_open(folder / name for name in (*owned, bundle.MANIFEST))
    folder.mkdir(exist_ok=True)
    for name in (*written, bundle.MANIFEST):
        (draft / name).replace(folder / name)
    for name in set(owned) - set(written):
        (folder / name).unlink(missing_ok=True)
