"""A result for a terminal without --details: the main tables, and one screen if it can be."""

import re
from collections.abc import Iterator, Sequence

from evaluator.analysis import findings as _rules  # noqa: F401  (registers their severities)
from evaluator.analysis.rules import SEVERITIES, Severity
from evaluator.report import views
from evaluator.report.document import Block, Paragraph
from evaluator.report.text import to_text
from evaluator.result.model import Finding, Result

SCREEN_LINES = 35
#: So many findings are spelled out, however little room there is.
FEWEST_FINDINGS = 3
#: A fault, or a note on how the policy was loaded, is never cut.
ROUTINE = (Severity.LIMIT, Severity.ADVICE, Severity.CAVEAT)


def brief_blocks(result: Result) -> list[Block]:
    """Findings are cut only if that makes it fit: a longer report gains nothing by it."""
    view = views.view_of(result)
    has_more = view.main_tables and views.body(result) != views.body(result, details=False)
    whole = views.blocks(result, details=False)
    if has_more:
        whole.append(Paragraph("--details shows every table."))
    if _fits(whole) or view.findings_first:
        return whole
    for findings, left_out in _shorter(result.findings):
        codes = "".join(f", [{finding.code}]" for finding in left_out)
        blocks = views.blocks(result.model_copy(update={"findings": findings}), details=False)
        blocks.append(Paragraph(f"--details shows every table, the findings in full{codes}."))
        if _fits(blocks):
            return blocks
    return whole


def _fits(blocks: Sequence[Block]) -> bool:
    return to_text(blocks).count("\n") <= SCREEN_LINES


def _shorter(findings: Sequence[Finding]) -> Iterator[tuple[list[Finding], list[Finding]]]:
    """Ever shorter lists, each with what it leaves out. Routine findings give way, last first."""
    kept = list(findings)
    left_out: list[Finding] = []
    places = [i for i, each in enumerate(findings) if SEVERITIES.get(each.code) in ROUTINE][::-1]
    for place in places:
        sentence = re.split(r"(?<=\.) ", kept[place].message, maxsplit=1)[0]
        kept[place] = kept[place].model_copy(update={"message": sentence})
        yield list(kept), []
    for place in places[: max(0, len(findings) - FEWEST_FINDINGS)]:
        left_out.insert(0, kept.pop(place))
        yield list(kept), list(left_out)
