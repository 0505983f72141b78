"""Runs a graph in torch, eager or compiled, on a CPU or GPU."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from evaluator.backends.engine import Engine, Target
from evaluator.backends.graph import Graph
from evaluator.errors import NoGpu, RunFailed, Unsupported, summarize


def prepare(target: Target) -> None:
    """Set torch up for this process, and refuse a GPU that is not there."""
    torch.set_num_threads(target.threads)
    if not target.on_gpu:
        return
    if not torch.cuda.is_available():
        why = (
            f"torch {torch.__version__} is a CPU-only build"
            if torch.version.cuda is None
            else "torch finds no CUDA GPU or driver"
        )
        raise NoGpu(
            f"--device {target.device} cannot be used: {why}.\n"
            "Use --device cpu, or a machine with an NVIDIA GPU and a CUDA build of torch."
        )
    if target.gpu_index >= (count := torch.cuda.device_count()):
        raise NoGpu(f"There is no {target.device}: torch sees {count} GPUs.\nUse cuda:0.")
    torch.cuda.set_device(target.gpu_index)
    # cuDNN uses TF32 by default, which would make fp32 mean less here than in ONNX Runtime.
    torch.backends.cuda.matmul.allow_tf32 = target.precision == "tf32"
    torch.backends.cudnn.allow_tf32 = target.precision == "tf32"


def synchronizer(target: Target) -> Callable[[], None] | None:
    return torch.cuda.synchronize if target.on_gpu else None


def move(module: torch.nn.Module, target: Target) -> None:
    """Move the module, and prove the device from where its parameters then are."""
    module.to(target.device)
    kind = torch.device(target.device).type
    if stray := [name for name, p in module.named_parameters() if p.device.type != kind]:
        raise RunFailed(
            f"The parameter {stray[0]} did not move to {target.device}, so this would not be a "
            "GPU timing.\nRemove the model's own device handling, or use --device cpu."
        )


def compiled(network: Any, target: Target, dynamic: bool) -> Callable[..., Any]:
    default = {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
    compiler = os.environ.get("CXX", default)
    if not shutil.which(compiler):
        raise Unsupported(
            f"torch-compile needs a C++ compiler, and {compiler} is not on the PATH.\n"
            "Install one, or name it in the CXX environment variable."
        )
    # Past its limit of variants, torch would fall back to eager without a word.
    torch._dynamo.config.recompile_limit = 256
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    return torch.compile(
        network, dynamic=dynamic, mode="reduce-overhead" if target.on_gpu else None
    )


class TorchEngine(Engine):
    def __init__(
        self,
        graph: Graph,
        batch: int,
        target: Target,
        network: Callable[..., Any] | None = None,
        synchronize: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(graph.ports, batch)
        self._graph, self._network = graph, graph.network if network is None else network
        if target.precision == "fp16":
            self._network = partial(_in_half_precision, self._network)
        self._synchronize = synchronize or synchronizer(target)
        self._host = [torch.from_numpy(buffer) for buffer in self.inputs.values()]
        self._placed = [tensor.to(target.device) for tensor in self._host]
        self._copies = list(zip(self._placed, self._host, strict=True)) if target.on_gpu else []
        self._fetches: list[tuple[torch.Tensor, int]] = []
        self._results: Sequence[torch.Tensor] = ()
        self.upload, self.compute, self.download = self._upload, self._compute, self._download

        start = time.perf_counter_ns()
        try:
            self.run(list(self.inputs.values()))
        except Exception as error:  # the user's network or the compiler can raise anything
            raise Unsupported(
                f"{target.backend} cannot run this network at batch size {batch}: "
                f"{summarize(error)}\nLeave {target.backend} out of --backend."
            ) from error
        self.first_call_ns = time.perf_counter_ns() - start
        for name in graph.wanted:
            self.outputs[name] = self.peek(name).copy()
            position = graph.output_names.index(name)
            self._fetches.append((torch.from_numpy(self.outputs[name]), position))

    def peek(self, name: str) -> np.ndarray:
        return self._results[self._graph.output_names.index(name)].detach().cpu().numpy()

    def _upload(self) -> None:
        for placed, host in self._copies:
            placed.copy_(host)
        self._arguments, self._context = self._graph.before(self._placed)
        if self._synchronize:
            self._synchronize()

    def _compute(self) -> None:
        self._computed = self._network(*self._arguments)
        if self._synchronize:
            self._synchronize()

    def _download(self) -> None:
        self._results = results = self._graph.after(self._computed, self._context)
        for host, position in self._fetches:
            host.copy_(results[position])
        if self._synchronize:
            self._synchronize()


def _in_half_precision(network: Callable[..., Any], *inputs: torch.Tensor) -> list[torch.Tensor]:
    # RLlib's networks cast their inputs to float32, so halving the weights alone would fail.
    with torch.autocast(inputs[0].device.type, torch.float16):
        return [output.float() for output in network(*inputs)]
