"""Tables to \\input into a document. They need no package; the prose goes in comments."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from evaluator.report.document import Block, Bullets, Heading, Table
from evaluator.text import printable

SPECIAL = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    # After a row's \\, these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}
ACCENTS = {"\u0300": "`", "\u0301": "'", "\u0302": "^", "\u0303": "~", "\u0308": '"', "\u0327": "c"}
#: What fits across the text of an article at this font size.
PAGE_CHARACTERS = 74
WITH_INTERVAL = re.compile(r"([-\d,.x]+) (\(.+\))")


def _character(character: str) -> str:
    if character.isascii():
        return SPECIAL.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # pdflatex stops at a character that it has no font for


def _escaped(text: str) -> str:
    return "".join(map(_character, printable(text)))


def _fitted(table: Table) -> Iterator[Sequence[str]]:
    """The rows. In a table too wide for the page, intervals go under their figures."""
    width = sum(max(map(len, cells)) for cells in zip(table.headers, *table.rows, strict=False))
    for cells in table.rows:
        labels, figures = cells[: table.labels], cells[table.labels :]
        matches = [WITH_INTERVAL.fullmatch(figure) for figure in figures]
        if width <= PAGE_CHARACTERS or not any(matches):
            yield cells
            continue
        yield [*labels, *(m[1] if m else f for m, f in zip(matches, figures, strict=True))]
        yield [""] * table.labels + [m[2] if m else "" for m in matches]


def _table(table: Table, context: str) -> str:
    def row(cells: Sequence[str]) -> str:
        return " & ".join(map(_escaped, cells)) + r" \\"

    columns = "l" * table.labels + "r" * (len(table.headers) - table.labels)
    caption = _escaped(f"{table.title}. {context}".strip()).replace("(us", r"($\mu$s")
    lines = [r"\begin{table}[htbp]", r"\centering\footnotesize", r"\setlength{\tabcolsep}{3pt}"]
    lines += [rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
    lines += [row(table.headers).replace("(us", r"($\mu$s"), r"\hline"]
    lines += map(row, _fitted(table))
    return "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def to_latex(blocks: Sequence[Block]) -> str:
    lines, context = [], ""
    for block in blocks:
        if isinstance(block, Table):
            lines.append(_table(block, context))
            continue
        if isinstance(block, Heading):
            if context:  # LaTeX holds only so many tables at once
                lines.append(r"\clearpage")
            context = block.text
        elif getattr(block, "text", "").startswith("PARTIAL"):
            context += " (partial result)"
        lines += [
            f"% {_escaped(t)}"
            for t in (block.items if isinstance(block, Bullets) else [block.text])
        ]
    return "\n".join(lines) + "\n"
