"""An ONNX file as one kind of saved policy. It names no env, and holds no expected actions."""

import hashlib
import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from rleval.options.declarations import Options
from rleval.options.types import read_axes, read_ports
from rleval.result.fields import Details, OnnxNetwork, PolicyFacts
from rleval.sources.job import Loading, Subject
from rleval.sources.saved import Inspection, NamedCode, Saved
from rleval.sources.source import Source

if TYPE_CHECKING:  # importing onnx takes a moment, which a checkpoint's command need not spend
    from rleval.policy.wiring import Wiring
    from rleval.result.model import Agreement
    from rleval.sources.onnx_file.reading import FileGraph


@dataclass(eq=False)
class OnnxFile(Saved):
    graph: "FileGraph"
    #: The rest comes from a checkpoint that is named beside it. The file plays in that one's env.
    checkpoint: Saved | None = None
    wiring: "Wiring | None" = None

    def __post_init__(self) -> None:
        self.path = self.graph.path
        self.precision = self.graph.precision
        self.batch = self.graph.batch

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
        from rleval.sources.onnx_file.playing import PlayedSource
        from rleval.sources.onnx_file.source import OnnxSource

        if loading.runtime.subject is Subject.ALL_POLICIES and not loading.job.no_env:
            return PlayedSource(self.graph, loading, self.checkpoint, self.wiring)
        return OnnxSource(self.graph, loading, self.must_calibrate(loading.runtime.target))

    def as_file(self) -> "FileGraph":
        return self.graph

    def beside(
        self, checkpoint: Saved, wiring: "Wiring | None", agreement: "Agreement | None"
    ) -> Self:
        graph = replace(self.graph, agreement=agreement)
        return replace(self, graph=graph, checkpoint=checkpoint, wiring=wiring)

    def named_code(self) -> NamedCode:
        return NamedCode(env=self.checkpoint.named_code().env if self.checkpoint else None)

    @property
    def env_config(self) -> dict[str, Any]:
        return self.checkpoint.env_config if self.checkpoint else {}

    def unused_options(self, subject: Subject) -> dict[str, str]:
        unused = super().unused_options(subject)
        if subject is Subject.ALL_POLICIES:  # it can play an env then
            return {name: unused[name] for name in ("map", "policy")}
        return unused

    @property
    def port_names(self) -> list[str]:
        return self.graph.port_names

    @property
    def input_names(self) -> list[str]:
        return [each.name for each in self.graph.inputs]

    @property
    def free_axes(self) -> list[str]:
        from rleval.sources.onnx_file.free_axes import free_names

        return free_names(self.graph.inputs)

    def for_command(self, subject: Subject, options: Options) -> Self:
        graph = self.graph.with_axes(read_axes(options.axis))
        roles = {k: v for k, v in read_ports(options.port).items() if k in graph.port_names}
        graph = replace(graph, roles=graph.roles | roles)
        if subject in (Subject.ALL_POLICIES, Subject.ONE_POLICY):
            graph = graph.read_as_batch_of(1)  # one call is one step, whatever it holds
        elif "batch_size" in options.given and len(options.batch_size) == 1:
            graph = graph.read_as_batch_of(options.batch_size[0])
        return replace(self, graph=graph)
