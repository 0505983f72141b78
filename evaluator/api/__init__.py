"""The public API: one function per command. Keyword arguments are the flags, with underscores."""

from evaluator.api.diagnose import doctor
from evaluator.api.exporting import export
from evaluator.api.measuring import forward, latency, throughput
from evaluator.api.reading import compare, inspect, render
from evaluator.api.studies import study
from evaluator.result.model import Result
from evaluator.result.store import load

__all__ = [
    "Result",
    "compare",
    "doctor",
    "export",
    "forward",
    "inspect",
    "latency",
    "load",
    "render",
    "study",
    "throughput",
]
