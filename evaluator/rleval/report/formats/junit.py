"""The checks as JUnit XML, which CI systems show as tests."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rleval.analysis.checks.outcome import title_of
from rleval.messages.text import printable
from rleval.result.model import Result
from rleval.system.own_files import sealed_xml

TAGS = {"failed": "failure", "cannot judge": "error"}


def to_junit(results: Sequence[Result]) -> bytes:
    root = Element("testsuites", name="rleval")
    root.extend(map(_suite, results))
    _count(root)
    indent(root)
    return sealed_xml(bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n")


def _suite(result: Result) -> Element:
    suite = Element("testsuite", name=printable(f"rleval {result.command}"))
    for check in result.checks:
        name = f"{check.subject} ({check.metric})" if check.metric else check.subject
        case = SubElement(suite, "testcase", classname=f"rleval.{check.kind}", name=printable(name))
        message = printable(f"{title_of(check.kind, result)}: {check.reason}.")
        if check.passed:
            SubElement(case, "system-out").text = message
        else:
            problem = SubElement(case, TAGS[check.outcome], type=check.outcome, message=message)
            problem.text = f"{message} {printable(check.fix)}".strip()
    if result.status == "partial" and not result.checks:  # an empty suite would look like a pass
        case = SubElement(suite, "testcase", classname="rleval", name="the measurement")
        SubElement(case, "error", type="unfinished", message=printable(result.error_cause))
    _count(suite)
    return suite


def _count(element: Element) -> None:
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        element.set(name, str(sum(1 for _ in element.iter(tag))))
