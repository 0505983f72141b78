"""Remove this machine's paths from a checkpoint that RLlib has just written."""

from pathlib import Path


def scrub(folder: Path, library: Path) -> None:
    """`library` is the folder that Ray is installed in, which pickled lambdas mention."""
    for manifest in folder.rglob("*.json"):
        manifest.write_text(manifest.read_text().replace(f"{folder}/", ""))
    path = bytes(library)
    for pickled in folder.rglob("*.pkl"):
        # The same length keeps the pickle's offsets valid.
        pickled.write_bytes(pickled.read_bytes().replace(path, b"_" * len(path)))
