"""The public API: one function per command. Keyword arguments are the flags, with underscores."""

from collections.abc import Callable

from evaluator.api import diagnose, exporting, measuring, profiling, reading
from evaluator.api.public import public
from evaluator.api.reading import render as render
from evaluator.api.result import Result as Result
from evaluator.api.studying import command as studies
from evaluator.options.scenario_table import SCENARIOS

latency = public(measuring.function_for("latency"))
throughput = public(measuring.function_for("throughput"))
forward = public(measuring.forward)
capacity = public(measuring.function_for("capacity"))
study = public(studies.study)
profile = public(profiling.profile)
doctor = public(diagnose.doctor)
export = public(exporting.export)
inspect = public(reading.inspect)
compare = public(reading.compare)
load = public(reading.load)


def __getattr__(name: str) -> Callable[..., Result]:
    """A scenario has its function even if it is not named above for type checkers."""
    if name not in SCENARIOS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return public(measuring.function_for(name))
