"""A result for a terminal without --details: the main tables, and one screen if it can be."""

from collections.abc import Iterator, Sequence

from rleval.messages.codes import Severity, code_of
from rleval.report import views
from rleval.report.document import Block, Paragraph
from rleval.report.formats.terminal import to_text
from rleval.result.model import Finding, Result

SCREEN_LINES = 35
#: So many findings are spelled out, however little room there is.
FEWEST_FINDINGS = 1
#: A fault, or a note on how the policy was loaded, is never left out.
ROUTINE = (Severity.LIMIT, Severity.ADVICE, Severity.CAVEAT)


def brief_blocks(result: Result) -> list[Block]:
    """Findings are left out only if that makes it fit: a longer report gains nothing by it."""
    view = views.view_of(result)
    has_more = view.main_tables and views.body(result) != views.body(result, details=False)
    whole = views.blocks(result, details=False)
    if has_more:
        whole.append(Paragraph("--details shows every table."))
    if _fits(whole) or view.findings_first:
        return whole
    for findings, left_out in _shorter(result.findings):
        codes = ", ".join(f"[{finding.code}]" for finding in left_out)
        blocks = views.blocks(result, details=False, listed=findings)
        noun = "findings" if len(left_out) > 1 else "finding"
        blocks.append(Paragraph(f"--details shows every table, and the {noun} {codes}."))
        if _fits(blocks):
            return blocks
    return whole


def _fits(blocks: Sequence[Block]) -> bool:
    return to_text(blocks).count("\n") <= SCREEN_LINES


def _shorter(findings: Sequence[Finding]) -> Iterator[tuple[list[Finding], list[Finding]]]:
    """Ever shorter lists, each with what it leaves out. Routine findings give way, last first."""
    routine = [each for each in findings if code_of(each.code).severity in ROUTINE]
    most = min(len(routine), len(findings) - FEWEST_FINDINGS)
    for count in range(1, most + 1):
        left_out = routine[-count:]
        yield [each for each in findings if each not in left_out], left_out
