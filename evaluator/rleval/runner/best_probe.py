"""A probe's best time on this machine. The cache keeps it for later commands, so that one which
falls wholly within a slow spell can tell."""

import contextlib
import hashlib
import math
import platform
import sys
import time
from collections.abc import Hashable
from pathlib import Path

from rleval.messages.errors import RlevalError
from rleval.system.files import cache_folder, write_atomically

#: After that, the same name may be that of another machine, or the machine may be set up otherwise.
REMEMBERED_SECONDS = 6 * 3600
#: A core can lower its clock rate for heavy work, so the probe's best beside one run may be up to
#: this factor above the machine's. Beside torch's convolutions, 1.06 was measured.
OWN_LOAD = 1.12


class BestProbe:
    def __init__(self, name: str, usual_change: float) -> None:
        """An undisturbed command's best is within `usual_change` times the remembered one."""
        self._usual_change = usual_change
        folder = cache_folder()
        key = hashlib.sha256(repr([platform.node(), sys.version]).encode()).hexdigest()
        self._file = folder / f"{name}-{key[:16]}" if folder else None
        self._remembered = _read(self._file)
        self._own = math.inf
        self._by_run: dict[Hashable, float] = {}

    def see(self, ns: float, run: Hashable = None) -> None:
        self._own = min(self._own, ns)
        self._by_run[run] = min(self._by_run.get(run, math.inf), ns)

    @property
    def ns(self) -> float | None:
        """This command's own, unless that was disturbed itself. A small change is a warmer chip."""
        if math.isinf(self._own):
            return None
        return self._remembered if self._own > self._usual_change * self._remembered else self._own

    def ns_beside(self, run: Hashable) -> float | None:
        """What a run's readings are held against, so that its own load is no disturbance."""
        best, beside = self.ns, self._by_run.get(run, math.inf)
        return beside if best and beside <= OWN_LOAD * best else best

    def remember(self) -> None:
        if self._file and self.ns == self._own:
            with contextlib.suppress(OSError, RlevalError):
                write_atomically(self._file, str(self._own))


def _read(file: Path | None) -> float:
    with contextlib.suppress(OSError, ValueError):
        if file and time.time() - file.stat().st_mtime < REMEMBERED_SECONDS:
            return max(float(file.read_text()), 1)
    return math.inf
