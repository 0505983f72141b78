"""One HTML file that needs no network: the conclusion first, then the evidence."""

import base64
from collections.abc import Iterable, Sequence
from html import escape

from evaluator.report import plots, views
from evaluator.report.document import Block, Bullets, Heading, Paragraph, Table
from evaluator.result.model import Result
from evaluator.text import printable

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc }
h3 { font-size: 1rem; margin: 1.5rem 0 .3rem }
p { margin: .3rem 0 }
img { max-width: 100%; width: 48rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #e2e2e2; text-align: right }
.label { text-align: left }
"""
METHOD = (
    "Every nanosecond of a run's wall time is booked to one phase. An action is preprocess, "
    "forward and postprocess together. Start-up, export, compilation, warm-up and each env's "
    "first reset are left out. All runs of a command play the same seeds, in interleaved repeats. "
    "Brackets and bars are 95% t-intervals on the logarithm of the per-repeat figures; for "
    "returns, over episodes. Outliers (over 10 times the median) are counted and kept."
)


def _text(text: str) -> str:
    return escape(printable(text))


def _html(block: Block) -> str:
    if isinstance(block, Table):
        rows = [("th", block.headers), *(("td", row) for row in block.rows)]
        body = "\n".join(f"<tr>{_cells(tag, row, block.labels)}</tr>" for tag, row in rows)
        return f'<h3>{_text(block.title)}</h3>\n<div class="scroll"><table>\n{body}\n</table></div>'
    if isinstance(block, Bullets):
        items = "".join(f"<li>{_text(item)}</li>" for item in block.items)
        return f"<h3>{_text(block.title)}</h3>\n<ul>{items}</ul>"
    tag = "h2" if isinstance(block, Heading) else "p"
    return f"<{tag}>{_text(block.text)}</{tag}>"


def _cells(tag: str, row: Sequence[str], labels: int) -> str:
    opening = [f'<{tag} class="label">'] * labels + [f"<{tag}>"] * len(row)
    return "".join(
        f"{start}{_text(cell)}</{tag}>" for start, cell in zip(opening, row, strict=False)
    )


def _conclusions(results: Sequence[Result]) -> Iterable[Block]:
    yield Heading("Conclusion")
    for result in results:
        items = [f"FAILED: {result.error}"] if result.status == "partial" else []
        items += filter(None, [views.conclusion(result)])
        items += [f"{c.new}: {c.verdict}" for c in result.comparisons]
        items += [f"[{finding.code}] {finding.message}" for finding in result.findings]
        yield Bullets(views.title(result), items)
    yield from views.overview(results)


def _method(results: Sequence[Result]) -> Iterable[Block]:
    yield Heading("Method and machine")
    yield Paragraph(METHOD)
    seen = []
    for machine in (result.machine for result in results):
        facts = {k: v for k, v in machine.items() if k not in ("versions", "load", "busy_percent")}
        rows = [
            [key, str(value)]
            for key, value in (facts | machine.get("versions", {})).items()
            if value
        ]
        if rows and rows not in seen:
            seen.append(rows)
            yield Table("Machine and versions", ["item", "value"], rows, 2)


def to_html(results: Sequence[Result]) -> str:
    parts = list(map(_html, _conclusions(results)))
    for result in results:
        parts += map(_html, [Heading(views.title(result)), *views.setting(result)])
        for _, caption, files in plots.images(result, ("png",)):
            source = f"data:image/png;base64,{base64.b64encode(files['png']).decode()}"
            parts.append(f'<h3>{caption}</h3>\n<img alt="{caption}" src="{source}">')
        parts += map(_html, views.body(result))
    parts += map(_html, _method(results))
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
