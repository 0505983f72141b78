"""Blocks as Markdown."""

import html
import re
from collections.abc import Sequence

from tabulate import tabulate

from rleval.messages.text import printable
from rleval.report.document import Block, Bullets, Heading, Table


def _escaped(text: str) -> str:
    # A backslash before the colon or dot also keeps an address from becoming a link.
    marked = re.sub(r"([\\`*_\[\]|~$#@]|:(?=//)|(?<=www)\.)", r"\\\1", printable(text))
    return html.escape(marked, quote=False)


def _grid(table: Table) -> str:
    headers, *rows = ([_escaped(cell) for cell in row] for row in (table.headers, *table.rows))
    align = ["left" if i < table.labels else "right" for i in range(len(headers))]
    return tabulate(rows, headers, "pipe", disable_numparse=True, colalign=align)


def to_markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            parts += [f"### {_escaped(block.title)}", _grid(block)]
            parts += [_escaped(str(note)) for note in block.notes]
        elif isinstance(block, Bullets):
            parts += [
                f"### {block.title}",
                "\n".join(f"- {_escaped(item)}" for item in block.items),
            ]
        else:
            parts.append(("## " if isinstance(block, Heading) else "") + _escaped(block.text))
    return "\n\n".join(parts) + "\n"
