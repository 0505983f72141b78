"""Tables to \\input into a document. They need no package; the prose goes in comments."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rleval.messages.text import printable
from rleval.report.document import Block, Bullets, Heading, Table, slug
from rleval.report.formats.fitting import Room, continued, fitted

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
#: What fits on the A4 page of an 11pt article: by font size the digits across, and rows down.
PAGE_DIGITS = {"footnotesize": 76, "scriptsize": 83}
PAGE_ROWS = 40
#: The characters whose width is far from a digit's.
NARROW, WIDE = " (),.-:'ijlftr", "mw%=+&"
#: LaTeX stops if more tables than it can hold are waiting for a place.
MOST_WAITING = 16
BRACKETS = "Brackets hold 95% confidence intervals."


def _character(character: str) -> str:
    if character.isascii():
        return SPECIAL.get(character, character)
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(marks) == 1 and marks[0] in ACCENTS:
        return f"\\{ACCENTS[marks[0]]}{{{letter}}}"
    return f"(U+{ord(character):04X})"  # pdflatex stops at a character that it has no font for


def _escaped(text: str) -> str:
    return "".join(map(_character, printable(text)))


def _with_units(text: str) -> str:
    return re.sub(r"(?<=\()us\b|(?<=, )us(?=\))", r"$\\mu$s", _escaped(text))


def _text_width(text: str) -> float:
    """In the widths of a digit. A character without a glyph is spelled out as (U+XXXX)."""
    return sum(map(_character_width, text))


def _character_width(character: str) -> float:
    if not character.isascii():
        return 8
    if character in NARROW:
        return 0.7
    return 1.5 if character in WIDE or character.isupper() else 1


def _parts(table: Table, size: str) -> list[Table]:
    return fitted(table, Room(PAGE_DIGITS[size], 1.4, _text_width))


def _pages(table: Table, size: str) -> Iterator[Table]:
    for part in _parts(table, size):
        pages: list[list[list[str]]] = [[]]
        for row in part.rows:
            goes_on = all(cell[:1] in ("", "(") for cell in row[1:])  # the row above
            if len(pages[-1]) >= PAGE_ROWS and not goes_on:
                pages.append([])
            pages[-1].append(row)
        yield from continued([replace(part, rows=rows) for rows in pages])


def _float(table: Table, caption: str, label: str, size: str) -> str:
    columns = "l" * table.labels + "r" * (len(table.headers) - table.labels)
    lines = [r"\begin{table}[htbp]", rf"\centering\{size}", r"\setlength{\tabcolsep}{3pt}"]
    lines += [rf"\caption{{{_with_units(caption)}}}", rf"\label{{tab:{label}}}", r"\smallskip"]
    lines += [rf"\begin{{tabular}}{{{columns}}}", r"\hline"]
    lines += [" & ".join(map(_with_units, table.headers)) + r" \\", r"\hline"]
    lines += [" & ".join(map(_escaped, row)) + r" \\" for row in table.rows]
    # In text, LaTeX would join the two hyphens of a flag to one dash.
    text = "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}", ""])
    return text.replace("--", "-{}-")


def to_floats(table: Table, context: str, label: str) -> list[str]:
    """One table environment, or several if it is too large for a page."""
    floats = []
    # A smaller size is taken only if that keeps the table in fewer parts.
    size = min(PAGE_DIGITS, key=lambda size: len(_parts(table, size)))
    for number, part in enumerate(_pages(table, size), start=1):
        sentences = [f"{part.title}.", f"{context}." if context else ""]
        sentences += [BRACKETS if table.has_intervals() else ""]
        sentences += [note.text for note in part.notes]
        caption = " ".join(filter(None, sentences))
        own_label = label if number == 1 else f"{label}-part{number}"
        floats.append(_float(part, caption, own_label, size))
    return floats


def to_latex(blocks: Sequence[Block]) -> str:
    lines = []
    context = ""
    labels = []
    waiting = 0
    for block in blocks:
        if isinstance(block, Table):
            label = "-".join(filter(None, [slug(context), slug(block.name or block.title)])).lower()
            labels.append(label)
            if labels.count(label) > 1:
                label += f"-{labels.count(label)}"
            for text in to_floats(block, context, label):
                waiting += 1
                lines.append(text)
                if waiting % MOST_WAITING == 0:
                    lines.append(r"\clearpage")
            continue
        if isinstance(block, Heading):
            context = block.text
        texts = block.items if isinstance(block, Bullets) else [block.text]
        lines += [f"% {_escaped(text)}" for text in texts]
    return "\n".join(lines) + "\n"


def to_prose(paragraphs: Sequence[str]) -> str:
    texts = (re.sub(r"(?<=[\d)]) us\b", r"~$\\mu$s", _escaped(each)) for each in paragraphs if each)
    return "\n\n".join(texts).replace("--", "-{}-") + "\n"


def to_figure(file: str, caption: str, label: str) -> str:
    """It needs the package graphicx."""
    lines = [r"\begin{figure}[htbp]", r"\centering"]
    lines += [
        rf"\includegraphics[width=\linewidth,height=0.8\textheight,keepaspectratio]{{{file}}}"
    ]
    lines += [rf"\caption{{{_escaped(caption)}}}", rf"\label{{fig:{label}}}", r"\end{figure}"]
    return "\n".join(lines) + "\n"
