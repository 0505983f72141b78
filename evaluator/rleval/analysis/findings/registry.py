"""The registry of findings. A finding is one function of a Result, declared with `rule`."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rleval.messages.codes import CODES, Severity, code_of
from rleval.options.declarations import EVERY_SCENARIO
from rleval.options.scenario_table import SCENARIOS
from rleval.result.model import Finding, Result, Run
from rleval.result.names import measured, run_names, yardstick_of

#: Scopes: the commands on whose results a rule is run.
MEASURING, DOCTOR, COMPARE = (EVERY_SCENARIO,), ("doctor",), ("compare",)


class Found:
    """What a rule yields: its message, and the figures that it rests on."""

    def __init__(self, message: str, **evidence: Any) -> None:
        self._finding = Finding(code="", message=message, evidence=evidence)

    def about(self, *labels: str, harmless: bool = False) -> "Found":
        """For a doubt: the policies that it is about, and whether it does no harm in this case."""
        self._finding.about = list(dict.fromkeys(labels))
        self._finding.harmless = harmless
        return self

    def coded(self, code: str) -> Finding:
        return self._finding.model_copy(update={"code": code})


Finder = Callable[[Result], Iterable[Found]]


@dataclass(frozen=True)
class Rule:
    code: str
    scope: Sequence[str]
    find: Finder
    #: Whether every case is listed. Otherwise the first stands for all.
    each: bool


RULES: list[Rule] = []


def rule(
    code: str, scope: Sequence[str] = MEASURING + DOCTOR, each: bool = False
) -> Callable[[Finder], Finder]:
    def register(find: Finder) -> Finder:
        RULES.append(Rule(code, scope, find, each))
        return find

    return register


def _rules_for(result: Result) -> list[Rule]:
    scope = EVERY_SCENARIO if result.command in SCENARIOS else result.command
    return [entry for entry in RULES if scope in entry.scope]


def apply_rules(result: Result, only: Container[str] = CODES) -> list[Finding]:
    findings = []
    left_out = yardstick_of(result).findings_left_out(result)
    for entry in _rules_for(result):
        if entry.code in only and entry.code not in left_out:
            cases = [case.coded(entry.code) for case in entry.find(result)]
            findings += cases if entry.each else _first_for_all(cases)
    return ranked(findings)


def _first_for_all(cases: Sequence[Finding]) -> list[Finding]:
    """It takes on the doubts of the others."""
    grave = [case for case in cases if not case.harmless] or cases
    labels = list(dict.fromkeys(label for case in grave for label in case.about))
    return [case.model_copy(update={"about": labels}) for case in grave[:1]]


def notes_in(result: Result) -> list[Finding]:
    """The findings that no rule can make again from the runs."""
    by_rules = {entry.code for entry in _rules_for(result)}
    return [finding for finding in result.findings if finding.code not in by_rules]


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """The gravest first; within a severity, in the order of the table."""
    places = {code: place for place, code in enumerate(CODES)}
    return sorted(findings, key=lambda f: (code_of(f.code).severity, places.get(f.code, 0)))


def qualifies_figures(finding: Finding) -> bool:
    """Whether a reader of the figures must know of it. The others only explain or advise."""
    grave = (Severity.FAULT, Severity.CAVEAT, Severity.CHOICE)
    return code_of(finding.code).severity in grave or finding.code == "oversubscribed"


def named_runs(result: Result) -> list[tuple[str, Run]]:
    runs = measured(result)
    return list(zip(run_names(runs), runs, strict=True))
