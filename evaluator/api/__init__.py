"""The public API: one function per command. Keyword arguments are the flags, with underscores."""

from evaluator.api import diagnose, exporting, measuring, profiling, reading, studies
from evaluator.api.public import public
from evaluator.api.reading import render as render
from evaluator.api.result import Result as Result
from evaluator.result import store

latency = public(measuring.latency)
throughput = public(measuring.throughput)
forward = public(measuring.forward)
study = public(studies.study)
profile = public(profiling.profile)
doctor = public(diagnose.doctor)
export = public(exporting.export)
inspect = public(reading.inspect)
compare = public(reading.compare)
load = public(store.load)
