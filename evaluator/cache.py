"""A cache outside the home folder, private to this user."""

import getpass
import os
import tempfile
from pathlib import Path


def cache_folder() -> Path | None:
    """None if there is no folder that this user alone can write to."""
    try:
        owner = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
        default = Path(tempfile.gettempdir(), f"rleval-cache-{owner}")
        folder = Path(os.environ.get("RLEVAL_CACHE") or default)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        owned = not hasattr(os, "getuid") or folder.lstat().st_uid == owner
        return folder if owned else None
    except OSError:
        return None
