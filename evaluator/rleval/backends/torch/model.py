"""A Model that starts as a torch graph."""

import hashlib

from rleval.backends.backend import ANY_BATCH, Model
from rleval.backends.engine import Target
from rleval.backends.onnx.export_cache import cached
from rleval.backends.torch.graph import Graph

#: Code whose version the cache knows. Any other can change without a trace in the checkpoint.
VERSIONED = ("torch.", "ray.", "rleval.")


class TorchModel(Model):
    is_torch = True

    def __init__(self, graph: Graph, cache_key: str | None) -> None:
        """`cache_key` names the checkpoint and the policy. Without one, no export is cached."""
        self._graph = graph
        self._cache_key = cache_key
        self.ports = graph.ports
        self.output_names = graph.output_names
        self.wanted = graph.wanted

    def as_onnx(self, batch: int | None) -> bytes:
        from rleval.backends.onnx.export import export_onnx

        contents = self._cache_key and _fingerprint(self._graph)
        key = contents and f"{self._cache_key} {contents} {batch}"
        return cached(key, lambda: export_onnx(self._graph, batch or ANY_BATCH))

    def as_torch(self, target: Target) -> Graph:
        return self._graph


def _fingerprint(graph: Graph) -> str | None:
    """Of the graph's layers, their settings and their numbers. None if it has the user's code."""
    digest = hashlib.sha256(repr([(p.name, p.shape, p.dtype) for p in graph.ports]).encode())
    digest.update(repr(graph.output_names).encode())
    for name, module in graph.named_modules():
        attributes = {k: v for k, v in vars(module).items() if k != "training"}
        for code in (type(module), *filter(callable, attributes.values())):
            if not f"{getattr(code, '__module__', None) or 'torch'}.".startswith(VERSIONED):
                return None
        settings = {k: v for k, v in attributes.items() if isinstance(v, int | float | str | None)}
        digest.update(repr((name, type(module), settings)).encode())
    for tensor in (*graph.parameters(), *graph.buffers()):
        digest.update(tensor.detach().cpu().numpy().tobytes())
    return digest.hexdigest()
