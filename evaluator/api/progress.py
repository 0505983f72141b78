"""A progress bar on stderr, if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(wanted: bool) -> Iterator[Callable[[str, int, int], None]]:
    if not (wanted and sys.stderr.isatty()):
        yield lambda status, done, parts: None
        return
    from tqdm import tqdm

    with tqdm(leave=False, bar_format="{percentage:3.0f}% |{bar:20}| {elapsed} {desc}") as bar:

        def show(status: str, done: int, parts: int) -> None:
            bar.total, bar.n = parts, done
            bar.set_description_str(status)

        yield show
