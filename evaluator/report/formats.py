"""Render results in the format that --format names."""

import json
from collections.abc import Sequence

from evaluator.report import views
from evaluator.report.latex import to_latex
from evaluator.report.markdown import to_markdown
from evaluator.report.text import to_text
from evaluator.report.tidy import to_csv
from evaluator.result.model import Result

FROM_BLOCKS = {"table": to_text, "markdown": to_markdown, "latex": to_latex}


def render(results: Sequence[Result], name: str, details: bool = False) -> str:
    if name == "json":
        several = len(results) != 1
        return (
            json.dumps([r.to_dict() for r in results], indent=1) + "\n"
            if several
            else results[0].to_json()
        )
    if name == "csv":
        return to_csv(results)
    if name == "html":
        from evaluator.report.page import to_html  # matplotlib is slow to import

        return to_html(results)
    blocks = [*views.overview(results), *(b for result in results for b in views.blocks(result))]
    return FROM_BLOCKS[name](blocks)
