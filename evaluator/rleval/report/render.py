"""Render results in the format that --format names."""

import json
from collections.abc import Sequence

from rleval.report import side_by_side, views
from rleval.report.document import Block
from rleval.report.formats.csv import to_csv
from rleval.report.formats.latex import to_latex
from rleval.report.formats.markdown import to_markdown
from rleval.report.formats.terminal import to_text
from rleval.report.screen import brief_blocks
from rleval.result.model import Result, to_json

FROM_BLOCKS = {"table": to_text, "markdown": to_markdown, "latex": to_latex}


def render(results: Sequence[Result], name: str, details: bool = False) -> str:
    if name == "json":
        several = len(results) != 1
        return (
            json.dumps([r.to_dict() for r in results], indent=1) + "\n"
            if several
            else to_json(results[0])
        )
    if name == "csv":
        return to_csv(results)
    if name == "html":
        from rleval.report.formats.html import to_html  # matplotlib is slow to import

        return to_html(results)
    if name == "markdown" and not details and all(result.checks for result in results):
        return to_markdown([block for result in results for block in views.summary(result)])
    # Otherwise only a terminal is short of room.
    in_full = details or FROM_BLOCKS[name] is not to_text
    blocks: list[Block] = [*side_by_side.across(results)]
    for result in results:
        blocks += views.blocks(result) if in_full else brief_blocks(result)
        if in_full and result.study_parts and result.study_parts.reopened:
            blocks += [
                block for each in result.study_parts.commands for block in views.blocks(each)
            ]
    return FROM_BLOCKS[name](blocks)
