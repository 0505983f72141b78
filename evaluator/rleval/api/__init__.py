"""The public API: one function per command. Keyword arguments are the flags, with underscores."""

from collections.abc import Callable

from rleval.api import diagnose, exporting, measuring, profiling, reading, verifying
from rleval.api.public import public
from rleval.api.reading import render as render
from rleval.api.result import Result as Result
from rleval.api.studying import command as studies
from rleval.options.scenario_table import SCENARIOS

latency = public(measuring.function_for("latency"))
throughput = public(measuring.function_for("throughput"))
forward = public(measuring.function_for("forward"))
capacity = public(measuring.function_for("capacity"))
delay = public(measuring.function_for("delay"))
study = public(studies.study)
profile = public(profiling.profile)
doctor = public(diagnose.doctor)
export = public(exporting.export)
verify = public(verifying.verify)
inspect = public(reading.inspect)
compare = public(reading.compare)
load = public(reading.load)


def __getattr__(name: str) -> Callable[..., Result]:
    """A scenario has its function even if it is not named above for type checkers."""
    if name not in SCENARIOS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return public(measuring.function_for(name))
