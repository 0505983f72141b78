"""Blocks for a terminal."""

import textwrap
from collections.abc import Sequence

from tabulate import tabulate

from evaluator.report.document import Block, Bullets, Heading, Table
from evaluator.text import printable

WIDTH = 100


def grid(table: Table, cells: list[list[str]], headers: list[str], style: str) -> str:
    align = ["left" if i < table.labels else "right" for i in range(len(headers))]
    return tabulate(cells, headers, style, disable_numparse=True, colalign=align)


def _wrapped(text: str, first: str = "") -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent="  ",
        break_on_hyphens=False,
        break_long_words=False,
    )


def to_text(blocks: Sequence[Block]) -> str:
    lines = []
    for block in blocks:
        if isinstance(block, Table):
            cells = [[printable(cell) for cell in row] for row in block.rows]
            lines += ["", printable(block.title), grid(block, cells, block.headers, "simple")]
        elif isinstance(block, Bullets):
            lines += ["", block.title, *(_wrapped(item, "- ") for item in block.items)]
        else:
            if isinstance(block, Heading):
                lines.append("")
            lines.append(_wrapped(block.text))
    return "\n".join(lines).strip("\n") + "\n"
