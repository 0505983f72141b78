"""One HTML file that needs no network: the conclusion first, then the evidence."""

import base64
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape

from rleval.messages.text import printable
from rleval.report import answers, methods, side_by_side, views
from rleval.report.document import (
    WITH_INTERVAL,
    Answer,
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
)
from rleval.report.view import OVERVIEW
from rleval.result.model import Finding, Result
from rleval.result.names import measured, measuring_command, policy_labels

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
h3 { font-size: 1rem; margin: 1.5rem 0 .3rem }
p { margin: .3rem 0 }
img { max-width: 100%; width: 48rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem .6rem; border-bottom: 1px solid #e2e2e2; text-align: right;
  overflow-wrap: normal }
td span { white-space: nowrap }
.label { text-align: left }
.long { overflow-wrap: anywhere; min-width: 10rem }
.answer { margin: .6rem 0; font-size: 1.05rem }
.note { color: #555; font-size: .9rem }
"""
#: A text with more characters may be broken anywhere, so that its table fits the page.
LONG_TEXT = 24


def _text(text: str) -> str:
    return escape(printable(text))


def _html(block: Block) -> str:
    if isinstance(block, Table):
        rows = [("th", block.headers), *(("td", row) for row in block.rows)]
        body = "\n".join(f"<tr>{_cells(tag, row, block.labels)}</tr>" for tag, row in rows)
        grid = f'<div class="scroll"><table>\n{body}\n</table></div>'
        notes = [f'<p class="note">{_text(str(note))}</p>' for note in block.notes]
        return "\n".join([f"<h3>{_text(block.title)}</h3>", grid, *notes])
    if isinstance(block, Bullets):
        items = "".join(f"<li>{_text(item)}</li>" for item in block.items)
        return f"<h3>{_text(block.title)}</h3>\n<ul>{items}</ul>"
    if isinstance(block, Answer):
        return f'<p class="answer">{_text(block.text)}</p>'
    tag = "h2" if isinstance(block, Heading) else "p"
    return f"<{tag}>{_text(block.text)}</{tag}>"


def _cells(tag: str, row: Sequence[str], labels: int) -> str:
    cells = []
    for column, cell in enumerate(row):
        classes = ["label"] * (column < labels) + ["long"] * (len(cell) > LONG_TEXT)
        text = _text(cell)
        if match := WITH_INTERVAL.fullmatch(cell):  # the only place to break it is between the two
            classes = []
            text = " ".join(f"<span>{part}</span>" for part in match.groups())
        attribute = f' class="{" ".join(classes)}"' if classes else ""
        cells.append(f"<{tag}{attribute}>{text}</{tag}>")
    return "".join(cells)


def to_fragment(result: Result) -> str:
    """The answer, the main tables and the findings, to go inside another page."""
    blocks = views.blocks(result, details=False)
    return "\n".join(["<div>", *(_html(b) for b in blocks if not isinstance(b, Heading)), "</div>"])


def _figures(result: Result, wanted: Callable[[str], bool]) -> Iterator[str]:
    from rleval.report.plots import figures as plots

    for name, figure in plots.figures(result, wanted).items():
        caption = plots.PLOTS[name].caption
        data = base64.b64encode(plots.image(figure, "png"))
        source = f"data:image/png;base64,{data.decode()}"
        yield f'<h3>{caption}</h3>\n<img alt="{caption}" src="{source}">'
        if name in OVERVIEW:
            yield f'<p class="note">{_text(methods.overview_caption(result))}</p>'


def _conclusion(results: Sequence[Result]) -> Iterator[Block]:
    yield Heading("Conclusion")
    for result in results:
        failure = [f"FAILED: {result.error or 'unfinished'}"] if result.status == "partial" else []
        sentences = [*views.view_of(result).answer(result), *answers.doubts(result), *failure]
        if text := " ".join(sentences):
            name = views.title(result).removeprefix("rleval ")
            if len(results) > 1 and len({each.command for each in results}) == len(results):
                name = result.command.title()
            yield Answer(f"{name}: {text}" if len(results) > 1 else text)


def _study_conclusion(study: Result, commands: Sequence[Result]) -> Iterator[Block]:
    yield Heading("Conclusion")
    yield from views.answer(study)
    for result in commands:
        if result.status == "partial":
            yield Answer(f"{result.command.title()}: FAILED: {result.error or 'unfinished'}")


def _section(result: Result, with_overview: bool, said: list[Finding]) -> Iterator[str]:
    """`said` has the findings of earlier sections about the same policies."""
    tables = [table for table in views.body(result) if with_overview or table.name not in OVERVIEW]
    findings = views.findings([finding for finding in result.findings if finding not in said])
    yield from map(_html, [Heading(views.title(result)), *views.setting(result), *findings])
    yield from _figures(result, lambda name: with_overview or name not in OVERVIEW)
    yield from map(_html, views.with_each_note_once(tables))


def _overview(summary: Result, doubts: Sequence[Finding]) -> Iterator[str]:
    first, *others = views.with_each_note_once(side_by_side.opening_tables(summary))
    yield _html(first)
    yield from _figures(summary, lambda name: name == "overview")
    yield from map(_html, [*views.findings(doubts), *others])
    yield from _figures(summary, lambda name: name in OVERVIEW and name != "overview")


def _method(wholes: Sequence[Result], results: Sequence[Result]) -> Iterable[Block]:
    yield Heading("Method and machine")
    texts = (
        text for each in wholes if measuring_command(each) for text in methods.paragraphs(each)
    )
    yield from map(Paragraph, dict.fromkeys(texts))
    seen = []
    for result in results:
        machine = result.machine
        apart = ("versions", "load", "busy_percent", "can_pin")
        facts = {k: v for k, v in machine.items() if k not in apart}
        rows = [
            [key, str(value)]
            for key, value in (facts | machine.get("versions", {})).items()
            if value
        ]
        if rows and rows not in seen:
            seen.append(rows)
            yield Table("Machine and versions", ["item", "value"], rows, 2)


def to_html(results: Sequence[Result]) -> str:
    """A single result with several checkpoints opens with them. A study has all its commands."""
    first = results[0] if len(results) == 1 else None
    summary = first if first and len(policy_labels(first)) > 1 else None
    conclusion = _conclusion(results)
    doubts = []
    if first and first.study_parts:
        summary = first
        results = first.study_parts.commands
        conclusion = _study_conclusion(first, results)
        doubts = first.findings
    parts = list(map(_html, conclusion))
    if summary and measured(summary):
        parts += _overview(summary, doubts)
    parts += map(_html, side_by_side.across(results))
    said: dict[object, list[Finding]] = {}
    for result in results:
        earlier = said.setdefault(result.checkpoint.get("name"), list(doubts))
        parts += _section(result, summary is None, earlier)
        earlier += result.findings
    parts += map(_html, _method([first] if first else results, results))
    page = "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>rleval report</title>\n<style>{STYLE}</style>\n</head>\n<body>",
            "<h1>rleval report</h1>",
            *parts,
            "</body>\n</html>\n",
        ]
    )
    # Pure ASCII survives any shell's redirection.
    return page.encode("ascii", "xmlcharrefreplace").decode()
