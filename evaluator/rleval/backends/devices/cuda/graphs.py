"""Records a torch engine's work as CUDA graphs, which then launch it in one call per phase."""

import contextlib
import gc
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch

from rleval.backends.engine import CUDA_GRAPHS, Target
from rleval.backends.torch.engine import TorchEngine
from rleval.backends.torch.graph import Graph

Launch = Callable[[], None]
#: Every CUDA graph of this process. None is ever freed: all are recorded on one stream, and
#: freeing one can free that stream's workspace, which the others still use (pytorch issue 193402).
_GRAPHS: list[torch.cuda.CUDAGraph] = []


class CapturedEngine(TorchEngine):
    """Each graph has memory of its own, so no other engine's call can overwrite its outputs."""

    def __init__(
        self, graph: Graph, batch: int, target: Target, network: Callable[..., Any] | None
    ) -> None:
        super().__init__(graph, batch, target, network)
        # A CUDA graph holds only addresses, and moving an LSTM again gives it new memory.
        self._weights = [tensor.detach() for tensor in (*graph.parameters(), *graph.buffers())]
        steps = (self._before, self._forward, self._after)
        with torch.cuda.stream(_recording_stream()):
            for step in steps:  # libraries set themselves up at their first call on a stream
                step()
            # A failed recording can leave CUDA in a bad state, so find its usual cause first.
            with _waiting_forbidden():
                for step in steps:
                    step()
            torch.cuda.synchronize()
            before, forward, after = map(self._record, steps)

        def upload() -> None:
            self._copy_in()
            before()
            torch.cuda.synchronize()

        def compute() -> None:
            forward()
            torch.cuda.synchronize()

        def download() -> None:
            after()
            self._copy_out()
            torch.cuda.synchronize()

        self.upload = upload
        self.compute = compute
        self.download = download
        self.accelerations = [*self.accelerations, CUDA_GRAPHS]

    def _before(self) -> None:
        self._arguments, self._context = self._graph.before(self._placed)

    def _forward(self) -> None:
        self._computed = self._network(*self._arguments)

    def _after(self) -> None:
        self._results = self._graph.after(self._computed, self._context)

    def _record(self, step: Launch) -> Launch:
        recorded = torch.cuda.CUDAGraph()
        _GRAPHS.append(recorded)
        with _nothing_freed(), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            # torch.cuda.graph would stay on the recording stream after a failure.
            recorded.capture_begin(capture_error_mode="thread_local")
            try:
                step()
            finally:
                recorded.capture_end()
        is_empty = any("Graph is empty" in str(warning.message) for warning in caught)
        return (lambda: None) if is_empty else recorded.replay


@cache
def _recording_stream() -> torch.cuda.Stream:
    """CUDA cannot record the default stream. One serves all, since each takes a workspace."""
    return torch.cuda.Stream()


@contextlib.contextmanager
def _nothing_freed() -> Iterator[None]:
    """Freeing a discarded engine's memory would break the recording that is under way."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_collecting:
            gc.enable()


@contextlib.contextmanager
def _waiting_forbidden() -> Iterator[None]:
    """Makes an error of each call in which the host waits for the GPU, such as `.item()`."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
