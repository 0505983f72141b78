"""Tables to \\input into a document. They need no package; the prose goes in comments."""

import unicodedata
from collections.abc import Sequence

from evaluator.report.document import Block, Bullets, Heading, Table, printable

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


def _character(character: str) -> str:
    if character.isascii():
        return SPECIAL.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # pdflatex stops at a character that it has no font for


def _escaped(text: str) -> str:
    return "".join(map(_character, printable(text)))


def _table(table: Table, context: str) -> str:
    def row(cells: Sequence[str]) -> str:
        return " & ".join(map(_escaped, cells)) + r" \\"

    columns = "l" * table.labels + "r" * (len(table.headers) - table.labels)
    caption = _escaped(f"{table.title}. {context}".strip()).replace("(us", r"($\mu$s")
    lines = [r"\begin{table}[htbp]", r"\centering\footnotesize", r"\setlength{\tabcolsep}{3pt}"]
    lines += [rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
    lines += [row(table.headers).replace("(us", r"($\mu$s"), r"\hline", *map(row, table.rows)]
    return "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}", ""])


def to_latex(blocks: Sequence[Block]) -> str:
    lines, context = [], ""
    for block in blocks:
        if isinstance(block, Table):
            lines.append(_table(block, context))
            continue
        if isinstance(block, Heading):
            lines += [r"\clearpage"] * bool(context)  # LaTeX holds only so many tables at once
            context = block.text
        elif getattr(block, "text", "").startswith("PARTIAL"):
            context += " (partial result)"
        lines += [
            f"% {_escaped(t)}"
            for t in (block.items if isinstance(block, Bullets) else [block.text])
        ]
    return "\n".join(lines) + "\n"
