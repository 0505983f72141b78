"""Tell the user on stderr how far a command is."""

import sys
from typing import Any


class Progress:
    """A context manager. It draws a bar if one is wanted and stderr is a terminal."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted
        self._bar: Any = None
        self.status = ""
        self.done = 0
        self.parts = 1
        self._said: set[str] = set()

    def __enter__(self) -> "Progress":
        if self.is_drawn:
            from tqdm import tqdm

            style = "{percentage:3.0f}% |{bar:20}| {elapsed} {desc}"
            self._bar = tqdm(leave=False, bar_format=style)
        return self

    def __exit__(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    @property
    def is_drawn(self) -> bool:
        return self._wanted and sys.stderr.isatty()

    def show(self, status: str | None = None) -> None:
        self.status = status or self.status
        if self._bar is not None:
            self._bar.total = self.parts
            self._bar.n = self.done
            self._bar.set_description_str(self.status)

    def advance(self) -> None:
        self.done += 1
        self.show()

    def waiting(self, reason: str | None) -> None:
        """Say once, also without a terminal, why nothing seems to happen."""
        if reason and self._wanted and reason not in self._said:
            self._said.add(reason)
            print(reason if self._bar is None else f"\n{reason}", file=sys.stderr, flush=True)
