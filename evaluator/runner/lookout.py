"""Probes the machine between turns, and waits for a quiet moment where the runs lack one.

This runs in the supervisor, so a policy's threads, garbage and tracing cannot touch the probe.
"""

import contextlib
import hashlib
import platform
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import cycle
from pathlib import Path

import numpy as np

from evaluator.measure.probe import UNDISTURBED, Best, Probe, Reading
from evaluator.messages.errors import RlevalError
from evaluator.system.cores import pinned
from evaluator.system.files import cache_folder, write_atomically

#: Each run should have so many undisturbed turns.
WANTED_TURNS = 12
#: The waiting begins once a run has only so many turns left to get them in.
LAST_TURNS = 3 * WANTED_TURNS
#: Older turns than so many are not looked at again.
MOST_RECALLED = 400
#: A best from the cache counts only if this command's own is slower by this factor. Less than that
#: may be a warmer chip.
OTHER_STATE = 1.25
REMEMBERED_SECONDS = 6 * 3600


class Lookout:
    def __init__(
        self,
        wait_seconds: float,
        probe: Callable[[], Reading] | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        """With no `wait_seconds`, it also keeps to its core: it takes the machine as it comes."""
        self._seeks = wait_seconds > 0
        self._seconds_left = wait_seconds
        self._probe = probe or Probe()
        self._clock = clock
        self._own_best = Best()
        self._remembered = _remembered_piece()
        self._latest: dict[int | None, Reading] = {}
        self._cores: Sequence[int | None] = [None]
        self.core: int | None = None
        #: By run: each turn's part of the repeat, and the readings before and after it.
        self._turns: dict[Hashable, list[tuple[int | None, Reading, Reading]]] = defaultdict(list)

    @property
    def best(self) -> Best:
        own = self._own_best
        is_slow_throughout = own.piece > OTHER_STATE * self._remembered
        return own._replace(piece=self._remembered) if is_slow_throughout else own

    def begin(self, cores: Sequence[int]) -> None:
        """A repeat, which may use any of these cores. Empty where runs cannot be pinned."""
        self._cores = cores or [None]
        self.core = self._cores[0]
        self._latest.clear()

    def before_turn(self, may_pin: bool, starts_round: bool, waits: bool) -> Reading:
        """Afterwards, `core` is the one to play on."""
        core = self.core if may_pin else None
        reading = self._latest.get(core) or self._read(core)
        if not self._seeks or self._is_quiet(reading):
            return reading
        others = [each for each in self._cores if each != core] if may_pin else []
        if waits and self._seconds_left > 0:
            return self._wait([*others, core])
        for other in others[:1] if starts_round else ():
            if self._is_quiet(elsewhere := self._read(other)):
                self.core = other
                return elsewhere
        return reading

    def after_turn(
        self, run: Hashable, part: int | None, before: Reading, may_pin: bool
    ) -> Reading:
        self._latest.clear()
        after = self._read(self.core if may_pin else None)
        self._turns[run].append((part, before, after))
        return after

    def lacks_quiet(self, part: int) -> bool:
        """Whether any run has too few undisturbed turns, or none in this part of its repeat."""
        for turns in self._turns.values():
            quiet = [own for own, *readings in turns[-MOST_RECALLED:] if self._is_quiet(*readings)]
            if len(quiet) < WANTED_TURNS or part not in quiet:
                return True
        return not self._turns

    def _wait(self, cores: Sequence[int | None]) -> Reading:
        end = self._clock() + self._seconds_left
        for core in cycle(cores):
            # Two in a row, since a disturbance may only have paused for a millisecond.
            is_quiet = all(self._is_quiet(self._read(core)) for _ in range(2))
            self._seconds_left = end - self._clock()
            if is_quiet or self._seconds_left <= 0:
                break
        if core is not None:
            self.core = core
        return self._latest[core]

    def _read(self, core: int | None) -> Reading:
        with pinned(core):
            self._latest[core] = reading = self._probe()
        self._own_best = self._own_best.after(reading)
        return reading

    def _is_quiet(self, *readings: Reading) -> bool:
        return self.best.disturbance(*readings) <= UNDISTURBED

    def remember(self) -> None:
        """So that a later command can tell if it falls wholly within a slow spell."""
        if (file := _memory_file()) and self.best == self._own_best and self._turns:
            with contextlib.suppress(OSError, RlevalError):
                write_atomically(file, str(self._own_best.piece))


def _memory_file() -> Path | None:
    """The probe's time depends on the machine, the Python and numpy."""
    folder = cache_folder()
    key = hashlib.sha256(repr([platform.node(), sys.version, np.__version__]).encode())
    return folder / f"probe-{key.hexdigest()[:16]}" if folder else None


def _remembered_piece() -> float:
    with contextlib.suppress(OSError, ValueError):
        if (file := _memory_file()) and time.time() - file.stat().st_mtime < REMEMBERED_SECONDS:
            return max(float(file.read_text()), 1)
    return np.inf
