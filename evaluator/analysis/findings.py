"""What a user should know about a result, each with its evidence and what to change."""

# Importing a module of rules registers them.
from evaluator.analysis import (  # noqa: F401
    agreement_rules,
    bottleneck,
    budget,
    comparison,
    diagnosis,
    episode_rules,
    gpu_verdict,
    installation_rules,
    policies,
    run_rules,
)
from evaluator.analysis.rules import apply_rules as findings_for

__all__ = ["findings_for"]
