"""What a user should know about a result, each with its evidence and what to change."""

# Importing a module of rules registers them.
from rleval.analysis import groups, outcomes, policies, precision, verdicts  # noqa: F401
from rleval.analysis.findings import (  # noqa: F401
    agreement,
    bottleneck,
    capacity,
    comparing,
    deadlines,
    doctor,
    episodes,
    exports,
    gpu,
    installation,
    machine,
    returns,
    timings,
)
from rleval.analysis.findings.registry import apply_rules as findings_for

__all__ = ["findings_for"]
