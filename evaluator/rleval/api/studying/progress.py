"""How far the whole study is, and how long it will still take."""

import sys
import time
from collections.abc import Callable
from typing import Any

from rleval.messages.text import printable
from rleval.runner.progress import Progress

#: Without a terminal, a line is printed at most this often.
LINE_SECONDS = 15.0
#: Before this share of the work, start-up is most of the time, and an estimate would be far off.
LEAST_SHARE = 0.05


class StudyProgress(Progress):
    """Serves every measurement of a study in turn, and counts cells, not a command's parts."""

    def __init__(
        self, wanted: bool, cells: int, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(wanted)
        self._cells = cells
        self._finished = 0
        self._running = 0
        self._clock = clock
        self._what = ""
        self._started = self._last_line = clock()
        self._overall = Progress(wanted)

    def __enter__(self) -> "StudyProgress":
        self._overall = Progress(self._wanted).__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._overall.__exit__(*error)

    def begin(self, command: str, labels: list[str], cells: int) -> None:
        """A measurement of so many cells starts."""
        self.status = ""
        self.done = 0
        self.parts = 1
        self._what = command
        self._running = cells
        self.say(f"[{self._share():.0%}] {command}: {', '.join(labels)}{self._time_left()}")

    def finish(self, cells: int) -> None:
        self._finished += cells
        self._running = 0

    def show(self, status: str | None = None) -> None:
        self.status = status or self.status
        text = f"{self._what}: {self.status}{self._time_left()}"
        if sys.stderr.isatty():
            self._overall.done = round(1000 * self._share())
            self._overall.parts = 1000
            self._overall.show(text)
        elif self._clock() - self._last_line >= LINE_SECONDS:
            self.say(f"[{self._share():.0%}] {text}")

    def say(self, text: str) -> None:
        self._last_line = self._clock()
        if self._wanted:
            print(printable(text), file=sys.stderr, flush=True)

    def _share(self) -> float:
        running = self._running * min(self.done / self.parts, 1)
        return (self._finished + running) / max(self._cells, 1)

    def _time_left(self) -> str:
        if (share := self._share()) < LEAST_SHARE:
            return ""
        seconds = (self._clock() - self._started) * (1 - share) / share
        left = f"{seconds / 60:.0f} min" if seconds > 90 else f"{max(10, round(seconds, -1)):.0f} s"
        return f", about {left} left"
