"""Blocks as Markdown."""

import html
import re
from collections.abc import Sequence

from evaluator.report.document import Block, Bullets, Heading, Table
from evaluator.report.text import grid
from evaluator.text import printable


def _escaped(text: str) -> str:
    # A backslash before the colon or dot also keeps an address from becoming a link.
    marked = re.sub(r"([\\`*_\[\]|~$#@]|:(?=//)|(?<=www)\.)", r"\\\1", printable(text))
    return html.escape(marked, quote=False)


def to_markdown(blocks: Sequence[Block]) -> str:
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            cells = [[_escaped(cell) for cell in row] for row in block.rows]
            parts += [f"### {_escaped(block.title)}", grid(block, cells, block.headers, "pipe")]
        elif isinstance(block, Bullets):
            parts += [
                f"### {block.title}",
                "\n".join(f"- {_escaped(item)}" for item in block.items),
            ]
        else:
            parts.append(("## " if isinstance(block, Heading) else "") + _escaped(block.text))
    return "\n\n".join(parts) + "\n"
