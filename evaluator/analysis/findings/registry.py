"""The registry of findings. A finding is one function of a Result, declared with `rule`."""

import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from evaluator.options.declarations import EVERY_SCENARIO
from evaluator.options.scenario_table import SCENARIOS
from evaluator.result.model import Finding, Result, Run
from evaluator.result.names import measured, run_names

#: Scopes: the commands on whose results a rule is run.
MEASURING, DOCTOR, COMPARE = (EVERY_SCENARIO,), ("doctor",), ("compare",)


class Severity(enum.IntEnum):
    """Findings are listed in this order."""

    FAULT = enum.auto()
    LIMIT = enum.auto()
    ADVICE = enum.auto()
    CAVEAT = enum.auto()
    NOTE = enum.auto()


class Found:
    """What a rule yields: its message, and the figures that it rests on."""

    def __init__(self, message: str, **evidence: Any) -> None:
        self.message = message
        self.evidence = evidence

    def coded(self, code: str) -> Finding:
        return Finding(code=code, message=self.message, evidence=self.evidence)


Check = Callable[[Result], Iterable[Found]]


@dataclass(frozen=True)
class Rule:
    code: str
    scope: Sequence[str]
    check: Check
    #: Whether every case is listed. Otherwise the first stands for all.
    each: bool


RULES: list[Rule] = []
SEVERITIES: dict[str, Severity] = {}


def rule(
    code: str, severity: Severity, scope: Sequence[str] = MEASURING + DOCTOR, each: bool = False
) -> Callable[[Check], Check]:
    def register(check: Check) -> Check:
        SEVERITIES[code] = severity
        RULES.append(Rule(code, scope, check, each))
        return check

    return register


def apply_rules(result: Result) -> list[Finding]:
    scope = EVERY_SCENARIO if result.command in SCENARIOS else result.command
    findings = []
    for entry in RULES:
        if scope in entry.scope:
            cases = [case.coded(entry.code) for case in entry.check(result)]
            findings += cases if entry.each else cases[:1]
    return ranked(findings)


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    """The gravest first; within a severity, in the order of declaration."""
    places = {code: (severity, i) for i, (code, severity) in enumerate(SEVERITIES.items())}
    return sorted(findings, key=lambda f: places.get(f.code, (Severity.NOTE, len(places))))


def casts_doubt(finding: Finding) -> bool:
    """Whether a reader of the figures must know of it. The others only explain or advise."""
    is_grave = SEVERITIES.get(finding.code) in (Severity.FAULT, Severity.CAVEAT)
    return is_grave or finding.code == "oversubscribed"


def named_runs(result: Result) -> list[tuple[str, Run]]:
    runs = measured(result)
    return list(zip(run_names(runs), runs, strict=True))
