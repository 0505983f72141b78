"""The registry of findings. A finding is one function of a Result, declared with `rule`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from evaluator.messages.codes import CODES, Severity, code_of
from evaluator.options.declarations import EVERY_SCENARIO
from evaluator.options.scenario_table import SCENARIOS
from evaluator.result.model import Finding, Result, Run
from evaluator.result.names import measured, run_names

#: Scopes: the commands on whose results a rule is run.
MEASURING, DOCTOR, COMPARE = (EVERY_SCENARIO,), ("doctor",), ("compare",)


class Found:
    """What a rule yields: its message, and the figures that it rests on."""

    def __init__(self, message: str, **evidence: Any) -> None:
        self.message = message
        self.evidence = evidence

    def coded(self, code: str) -> Finding:
        return Finding(code=code, message=self.message, evidence=self.evidence)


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


def apply_rules(result: Result) -> list[Finding]:
    scope = EVERY_SCENARIO if result.command in SCENARIOS else result.command
    findings = []
    for entry in RULES:
        if scope in entry.scope:
            cases = [case.coded(entry.code) for case in entry.find(result)]
            findings += cases if entry.each else cases[:1]
    return ranked(findings)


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
