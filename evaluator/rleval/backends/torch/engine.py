"""Runs a graph in torch, eager or compiled, on a CPU or GPU."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from rleval.backends.copies import Copies
from rleval.backends.devices.device import device_of
from rleval.backends.devices.replay_check import first_faithful
from rleval.backends.engine import HALF_WEIGHTS, PINNED_MEMORY, Engine, Target
from rleval.backends.torch.graph import Graph
from rleval.backends.torch.half_precision import in_half_precision
from rleval.messages.errors import RunFailed, Unsupported, summarize
from rleval.system import os_differences
from rleval.system.private_names import TORCH


def prepare(target: Target) -> None:
    """Set torch up for this process, and refuse a GPU that is not there."""
    torch.set_num_threads(target.threads)
    device_of(target).prepare_torch(target)


def synchronizer(target: Target) -> Callable[[], None] | None:
    return device_of(target).torch_synchronizer()


def move(module: torch.nn.Module, target: Target) -> None:
    """Move the module, and prove the device from where its parameters then are."""
    module.to(target.device)
    kind = torch.device(target.device).type
    if stray := [name for name, p in module.named_parameters() if p.device.type != kind]:
        raise RunFailed(
            f"The parameter {stray[0]} did not move to {target.device}, so this would not be a "
            "GPU timing.",
            "Remove the model's own device handling, or use --device cpu.",
        )


class WeightCopies(Copies[list[torch.Tensor]]):
    """Copies of some modules' weights, on a CPU. The modules themselves stay the same objects."""

    def __init__(self, modules: Iterable[torch.nn.Module]) -> None:
        self._weights = [weight for module in modules for weight in module.parameters()]
        size = sum(weight.nbytes for weight in self._weights)
        super().__init__(self._clone, self._put_in, size)

    def _clone(self) -> list[torch.Tensor]:
        return [weight.data.clone() for weight in self._weights]

    def _put_in(self, copies: list[torch.Tensor]) -> None:
        for weight, copy in zip(self._weights, copies, strict=True):
            weight.data = copy


def compiled(network: Any, dynamic: bool) -> Callable[..., Any]:
    compiler = os.environ.get("CXX", os_differences.CXX_COMPILER)
    if not shutil.which(compiler):
        raise Unsupported(
            f"torch-compile needs a C++ compiler, and {compiler} is not on the PATH.",
            "Install one, or name it in the CXX environment variable.",
        )
    # Past its limit of variants, torch would fall back to eager without a word.
    config = TORCH.imported("torch._dynamo", "config")
    TORCH.set(config, "recompile_limit", 256)
    TORCH.set(config, "fail_on_recompile_limit_hit", True)
    # Not "reduce-overhead": its CUDA graphs share their memory, so one policy's call would
    # overwrite another's outputs. devices/cuda/graphs.py records the compiled network instead.
    return torch.compile(network, dynamic=dynamic)


@contextmanager
def network_errors(target: Target, batch: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the user's network or the compiler can raise anything
        raise Unsupported(
            f"{target.backend} cannot run this network at batch size {batch}: {summarize(error)}",
            f"Leave {target.backend} out of --backend.",
        ) from error


def fastest_engine(
    graph: Graph, batch: int, target: Target, network: Callable[..., Any] | None
) -> Engine:
    faster = device_of(target).faster_torch_engines(graph, batch, target, network)
    return first_faithful(faster, TorchEngine(graph, batch, target, network), graph.output_names)


class TorchEngine(Engine):
    """Calls the graph's parts one by one. On a GPU, its host buffers are pinned."""

    def __init__(
        self,
        graph: Graph,
        batch: int,
        target: Target,
        network: Callable[..., Any] | None = None,
        synchronize: Callable[[], None] | None = None,
    ) -> None:
        on_host = device_of(target).torch_host_buffer
        super().__init__(graph.ports, batch, on_host)
        if target.on_gpu:
            halved = any(weight.dtype == torch.float16 for weight in graph.parameters())
            self.accelerations = [PINNED_MEMORY, HALF_WEIGHTS] if halved else [PINNED_MEMORY]
        self._graph = graph
        self._network = graph.network if network is None else network
        if target.precision == "fp16":
            self._network = partial(in_half_precision, self._network)
        self._synchronize = synchronize or synchronizer(target)
        self._host = [torch.from_numpy(buffer) for buffer in self.inputs.values()]
        self._placed = [tensor.to(target.device) for tensor in self._host]
        self._copies = list(zip(self._placed, self._host, strict=True)) if target.on_gpu else []
        self._fetches: list[tuple[torch.Tensor, int]] = []
        self._results: Sequence[torch.Tensor] = ()
        self.upload = self._upload
        self.compute = self._compute
        self.download = self._download

        start = time.perf_counter_ns()
        with network_errors(target, batch):
            self.run(list(self.inputs.values()))
        self.first_call_ns = time.perf_counter_ns() - start
        for name in graph.wanted:
            self.outputs[name] = on_host(self.peek(name).copy())
            position = graph.output_names.index(name)
            self._fetches.append((torch.from_numpy(self.outputs[name]), position))

    def peek(self, name: str) -> np.ndarray:
        return self._results[self._graph.output_names.index(name)].detach().cpu().numpy()

    def _copy_in(self) -> None:
        for placed, host in self._copies:
            placed.copy_(host, non_blocking=True)

    def _copy_out(self) -> None:
        for host, position in self._fetches:
            host.copy_(self._results[position], non_blocking=True)

    def _upload(self) -> None:
        if self._copies:
            self._copy_in()
        self._arguments, self._context = self._graph.before(self._placed)
        if self._synchronize:
            self._synchronize()

    def _compute(self) -> None:
        self._computed = self._network(*self._arguments)
        if self._synchronize:
            self._synchronize()

    def _download(self) -> None:
        self._results = self._graph.after(self._computed, self._context)
        self._copy_out()
        if self._synchronize:
            self._synchronize()
