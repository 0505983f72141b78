"""`rleval.load_policy`."""

import logging
import os
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from rleval.analysis.doubts import refuse_doubts
from rleval.api.keywords import in_keywords
from rleval.backends.backend import find_backend
from rleval.backends.engine import Target
from rleval.deployed.observations import ObservationReader
from rleval.deployed.policy import LoadedPolicy
from rleval.measure.heartbeat import Heartbeat
from rleval.messages.codes import Doubt
from rleval.messages.errors import BadInput, RlevalError
from rleval.options.declarations import Options
from rleval.options.reading import read_options
from rleval.options.types import PathLike
from rleval.policy.acting import GraphAgent
from rleval.policy.agreement import Tally, check_agent
from rleval.sources.bundle.saved import SavedBundle
from rleval.sources.job import Job, Loading, Runtime, Seat, Subject
from rleval.sources.onnx_file.saved import OnnxFile
from rleval.sources.saved import kind_of
from rleval.system.offline import without_telemetry

# Else Python would print the notes that only --verbose shows, in the caller's program.
logging.getLogger("rleval").addHandler(logging.NullHandler())

BACKENDS = ("onnx", "c")
#: The options that a bundle takes. All others are those of `export`.
FOR_BUNDLES = {"accept", "threads"}


def load_policy(
    path: PathLike, backend: str = "onnx", device: str = "cpu", **options: Any
) -> LoadedPolicy:
    """Load a bundle or a checkpoint, to act with it in this process.

    `backend` is "onnx" or "c", and `threads` is 1 unless you give it. A checkpoint is exported
    first, in a process of its own, with any keywords of `export`, such as `env` or `precision`.
    """
    try:
        if backend not in BACKENDS:
            raise BadInput(
                f"A policy cannot be loaded on {backend!r}.", "Use --backend onnx, or c."
            )
        own = {name: options[name] for name in FOR_BUNDLES & options.keys()}
        given = read_options("latency", own | {"device": device})
        if len(given.device) > 1 or len(given.threads) > 1:
            raise BadInput(
                "A policy runs in one way.", "Give one device and one number of threads."
            )
        options.pop("threads", None)
        saved = _as_bundle(path, options)
        with without_telemetry():
            return _loaded(saved, Target(backend, given.device[0], threads=given.threads[0]), given)
    except RlevalError as error:
        error.reword(in_keywords)
        raise


def _as_bundle(path: Any, options: dict[str, Any]) -> SavedBundle:
    """`path` may also be one of RLlib's objects, which `export` takes."""
    kind = kind_of(path, Subject.SERVED_POLICY) if isinstance(path, str | os.PathLike) else None
    if kind is OnnxFile:
        raise BadInput(
            f"{path} is a bare ONNX file, which does not say how its outputs become actions.",
            "Give its checkpoint, or a bundle that `rleval export` wrote.",
        )
    if kind is SavedBundle:
        for name in sorted(options.keys() - FOR_BUNDLES):
            raise BadInput(
                f"{path} is exported already, so {name}= has no effect.", "Leave it out."
            )
        return SavedBundle.open(Path(path).expanduser())
    from rleval import api

    with tempfile.TemporaryDirectory(prefix="rleval-") as scratch:
        api.export(path, Path(scratch, "bundle"), **options)
        return SavedBundle.open(Path(scratch, "bundle"))  # it holds its files' bytes


def _loaded(saved: SavedBundle, target: Target, options: Options) -> LoadedPolicy:
    refuse_doubts(saved.notes, Doubt.ACTIONS, options.accept)
    backend = find_backend(target.backend)
    as_saved = replace(target, precision=saved.precision)
    if why := saved.why_not(saved.path.name, backend, as_saved, 1):
        raise why
    backend.prepare(as_saved)
    runtime = Runtime(Subject.SERVED_POLICY, as_saved, backend)
    source = saved.load(Loading(Job(), runtime, Seat(), Heartbeat()))
    (recording,) = source.record(0).values()
    graph = recording.policy.graph(explore=False)
    graph.model.wanted = graph.model.output_names  # the network's own too, in which a NaN shows
    engines = backend.compile(graph.model, target, 1, None)
    tally = Tally()
    check_agent(GraphAgent(graph, engines(1)), recording, as_saved, tally)
    tally.report(as_saved, recording.rollout.source)
    reader = ObservationReader(source.samples, saved.bundle.observation_space)
    return LoadedPolicy(lambda: GraphAgent(graph, engines(1)), reader, recording.segments)
