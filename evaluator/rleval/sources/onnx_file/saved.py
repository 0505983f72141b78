"""An ONNX file as one kind of saved policy: a network without an env or expected actions."""

import hashlib
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Self

from rleval.messages.errors import BadInput
from rleval.options.declarations import Options
from rleval.options.types import read_axes
from rleval.result.fields import Details, OnnxNetwork, PolicyFacts
from rleval.sources.job import Loading, Subject
from rleval.sources.saved import Inspection, Saved
from rleval.sources.source import Source

if TYPE_CHECKING:  # importing onnx takes a moment, which a checkpoint's command need not spend
    from rleval.sources.onnx_file.reading import FileGraph


class OnnxFile(Saved):
    def __init__(self, graph: "FileGraph") -> None:
        self.graph = graph
        self.path = graph.path
        self.precision = graph.precision
        self.batch = graph.batch

    @classmethod
    def claims(cls, path: Path, subject: Subject) -> bool:
        return path.suffix.lower() == ".onnx" and not os.path.isdir(path)

    @classmethod
    def open(cls, path: Path) -> Self:
        from rleval.sources.onnx_file.reading import read_graph

        return cls(read_graph(path))

    @classmethod
    def inspect(cls, path: Path) -> Inspection:
        saved = cls.open(path)
        graph = saved.graph
        network = OnnxNetwork(
            inputs=[each.as_json() for each in graph.inputs],
            outputs=[each.as_json() for each in graph.outputs],
            batch_size=graph.batch,
            parameters=sum(map(math.prod, graph.weights.values())),
            layers=graph.weights,
        )
        return Inspection(saved.facts(), Details(network=network))

    def facts(self) -> PolicyFacts:
        digest = hashlib.sha256(self.graph.data).hexdigest()
        return PolicyFacts(sha256=digest, saved_as="onnx", precision=self.precision)

    def load(self, loading: Loading) -> Source:
        from rleval.sources.onnx_file.source import OnnxSource

        return OnnxSource(self.graph, loading, self.must_calibrate(loading.runtime.target))

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self.graph.inputs]

    @property
    def free_axes(self) -> list[str]:
        from rleval.sources.onnx_file.free_axes import free_names

        return free_names(self.graph.inputs)

    def for_command(self, subject: Subject, options: Options) -> Self:
        graph = self.graph.with_axes(read_axes(options.axis))
        if subject is Subject.ALL_POLICIES:
            if not options.without_env:
                raise BadInput(
                    f"{self.path} is a bare ONNX file, which does not say how its outputs become "
                    "an env's actions.",
                    "Time it with `rleval latency --no-env` or `rleval forward`, or give a "
                    "checkpoint or a bundle.",
                )
            graph = graph.read_as_batch_of(1)  # one call is one step, whatever it holds
        elif "batch_size" in options.given and len(options.batch_size) == 1:
            graph = graph.read_as_batch_of(options.batch_size[0])
        return type(self)(graph)
