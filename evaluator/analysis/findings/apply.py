"""What a user should know about a result, each with its evidence and what to change."""

# Importing a module of rules registers them.
from evaluator.analysis import budget, comparison, groups, policies, precision, return_drops  # noqa: F401
from evaluator.analysis.findings import (  # noqa: F401
    agreement,
    bottleneck,
    capacity,
    doctor,
    episodes,
    gpu,
    installation,
    machine,
    timings,
)
from evaluator.analysis.findings.registry import apply_rules as findings_for

__all__ = ["findings_for"]
