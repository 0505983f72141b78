"""What a user should know about a result, each with its evidence and what to change."""

# Importing a module of rules registers them.
from evaluator.analysis import bottleneck, diagnosis, gpu_verdict, run_rules  # noqa: F401
from evaluator.analysis.rules import apply_rules as findings_for

__all__ = ["findings_for"]
