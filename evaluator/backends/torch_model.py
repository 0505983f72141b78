"""A Model that starts as a torch graph."""

from evaluator.backends.backend import ANY_BATCH, Model
from evaluator.backends.engine import Target
from evaluator.backends.export_cache import cached
from evaluator.backends.graph import Graph


class TorchModel(Model):
    def __init__(self, graph: Graph, cache_key: str | None) -> None:
        """`cache_key` names all that shapes the network. Without one, no export is cached."""
        self._graph, self._cache_key = graph, cache_key
        self.ports, self.output_names, self.wanted = graph.ports, graph.output_names, graph.wanted

    def as_onnx(self, batch: int | None) -> bytes:
        from evaluator.backends.onnx_export import export_onnx

        ports = [(port.name, port.shape, port.dtype) for port in self.ports]
        key = self._cache_key and f"{self._cache_key} {ports} {self.output_names} {batch}"
        return cached(key, lambda: export_onnx(self._graph, batch or ANY_BATCH))

    def as_torch(self, target: Target) -> Graph:
        return self._graph
