"""Makes the engines of one backend, device and precision, and times what that takes."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluator.backends.engine import Engine, Port, Target
from evaluator.errors import RlevalError, Unsupported, summarize

if TYPE_CHECKING:
    from evaluator.backends.graph import Graph

#: Given a maker of fp32 engines, yields inputs to calibrate int8 on.
Calibration = Callable[[Callable[[int], Engine]], Iterable[dict[str, np.ndarray]]]
#: Engines for multi-agent batches, whose size varies, come from one export at this size.
ANY_BATCH = 2


def prepare(target: Target) -> None:
    """Refuse a missing GPU at once. Each backend imports only its own runtime."""
    if target.backend == "onnx":
        from evaluator.backends import onnx_engine

        onnx_engine.prepare(target)
    else:
        try:
            from evaluator.backends import torch_engine
        except ImportError as error:  # a machine that only runs bundles may lack it
            raise Unsupported(
                f"torch cannot be imported ({summarize(error)}).\n"
                "Install it, or use --backend onnx."
            ) from error
        torch_engine.prepare(target)


class Runtime:
    def __init__(self, target: Target) -> None:
        self.target = target
        #: Start-up seconds by step, since they were last taken.
        self.spent: Counter[str] = Counter()

    @contextmanager
    def timing(self, step: str) -> Iterator[None]:
        start, before = time.perf_counter(), self.spent.total()
        yield
        inner = self.spent.total() - before
        self.spent[step] += time.perf_counter() - start - inner  # type: ignore[assignment]

    def engines(
        self,
        graph: "Graph",
        batch: int | None,
        calibration: Calibration | None,
        cache_key: str | None,
    ) -> Callable[[int], Engine]:
        """A maker of engines for this batch size, or for any if it is None."""
        if self.target.backend != "onnx":
            return self._torch_engines(graph, batch)
        from evaluator.backends.export_cache import cached
        from evaluator.backends.onnx_export import export_onnx

        ports = [(port.name, port.shape, port.dtype) for port in graph.ports]
        with self.timing("export_s"):
            model = cached(
                cache_key and f"{cache_key} {ports} {graph.output_names} {batch}",
                lambda: export_onnx(graph, batch or ANY_BATCH),
            )
        return self.onnx_engines(model, graph.ports, graph.wanted, batch, calibration)

    def onnx_engines(
        self,
        model: bytes,
        ports: Sequence[Port],
        wanted: Sequence[str],
        batch: int | None,
        calibration: Calibration | None,
    ) -> Callable[[int], Engine]:
        from evaluator.backends.onnx_engine import OnnxEngine, open_session

        def maker(model: bytes, target: Target, batch: int | None) -> Callable[[int], Engine]:
            with _onnx_errors():
                session = open_session(model, target, batch)

            def make(size: int) -> Engine:
                with _onnx_errors():
                    return OnnxEngine(session, ports, wanted, size, target)

            return make

        with self.timing("export_s"):
            if calibration:
                from evaluator.backends.precision import to_int8

                model = to_int8(model, calibration(maker(model, Target("onnx"), None)))
            elif self.target.precision == "fp16":
                from evaluator.backends.precision import to_fp16

                model = to_fp16(model)
            return maker(model, self.target, batch)

    def _torch_engines(self, graph: "Graph", batch: int | None) -> Callable[[int], Engine]:
        from evaluator.backends import torch_engine

        torch_engine.move(graph.requires_grad_(False), self.target)
        network: Any = None
        if self.target.backend == "torch-compile":
            with self.timing("compile_s"):
                network = torch_engine.compiled(graph.network, self.target, dynamic=batch is None)

        def make(size: int) -> Engine:
            with self.timing("load_s" if network is None else "compile_s"):
                return torch_engine.TorchEngine(graph, size, self.target, network)

        return make


@contextmanager
def _onnx_errors() -> Iterator[None]:
    try:
        yield
    except RlevalError:
        raise
    except Exception as error:  # its errors share no base class
        raise Unsupported(
            f"ONNX Runtime cannot run this network: {summarize(error)}\n"
            "Leave onnx out of --backend."
        ) from error
