"""Blocks for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence

from rleval.messages.text import printable
from rleval.report.document import Answer, Block, Bullets, Heading, Table
from rleval.report.formats.fitting import Room, column_widths, fitted

WIDTH = 100
GAP = 2
TERMINAL = Room(WIDTH, GAP)


def _wrapped(text: str, first: str = "") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_on_hyphens=False,
        break_long_words=False,
    )


def _table(table: Table) -> Iterator[str]:
    yield _wrapped(table.title)
    widths = column_widths(table)
    for row in (table.headers, ["-" * width for width in widths], *table.rows):
        cells = [
            cell.ljust(width) if i < table.labels else cell.rjust(width)
            for i, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        yield (" " * GAP).join(cells).rstrip()
    yield from (_wrapped(str(note)) for note in table.notes)


def to_text(blocks: Sequence[Block]) -> str:
    # A single result needs no heading, so its answer is the first thing that the user reads.
    with_headings = sum(isinstance(block, Heading) for block in blocks) > 1
    lines = []
    for before, block in zip([None, *blocks], blocks, strict=False):
        if isinstance(block, Table):
            lines += [line for part in fitted(block, TERMINAL) for line in ("", *_table(part))]
        elif isinstance(block, Bullets):
            lines += ["", block.title, *(_wrapped(item, "- ") for item in block.items)]
        elif isinstance(block, Heading):
            if with_headings:
                lines += ["", _wrapped(block.text)]
        else:
            if isinstance(before, Answer | Table | Bullets):
                lines.append("")
            lines.append(_wrapped(block.text))
    return "\n".join(lines).strip("\n") + "\n"
