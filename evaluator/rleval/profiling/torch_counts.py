"""Count a torch network's parameters and FLOPs, layer by layer, by watching one call."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import flop_registry

from rleval.backends.torch.graph import Graph
from rleval.profiling.layers import Counts
from rleval.profiling.own_time import Method
from rleval.system.private_names import TORCH
from rleval.system.replacing import replaced

TorchDispatchMode: Any = TORCH.imported("torch.utils._python_dispatch", "TorchDispatchMode")
tree_leaves = TORCH.imported("torch.utils._pytree", "tree_leaves")


def modules_of(graph: Graph) -> dict[str, torch.nn.Module]:
    """The model's modules under its own names, as in its state_dict. The model itself is ""."""
    network: Any = graph.network
    (model,) = network.children()  # the network is rleval's adapter around RLlib's model
    modules = model.named_modules()
    # TorchScript runs its modules without Python, so they count for the module around them.
    return {name: m for name, m in modules if not isinstance(m, torch.jit.ScriptModule)}


def count_layers(graph: Graph) -> dict[str, Counts]:
    """Each module that ran, by name, with what it did itself for one observation."""
    parameters = list(graph.parameters())
    device = parameters[0].device if parameters else "cpu"
    inputs = [torch.from_numpy(port.buffer(1)).to(device) for port in graph.ports]
    watcher = _Watcher()
    with ExitStack() as stack:
        for name, module in modules_of(graph).items():
            stack.enter_context(replaced(module, "forward", watcher.around(module.forward, name)))
        with torch.no_grad(), _plain_operators(), watcher:
            outputs = graph(*inputs)
    needed = _needed(watcher.operations, inputs, outputs)
    uncounted: dict[int, list[torch.nn.Parameter]] = {}
    for parameter in parameters:
        uncounted.setdefault(_memory_of(parameter), []).append(parameter)
    for operation in watcher.operations:
        if operation in needed:
            counts = watcher.layers[operation.layer]
            counts.flops += operation.flops
            for memory in operation.reads:
                for parameter in uncounted.pop(memory, ()):
                    counts.parameters += parameter.numel()
                    counts.bytes += parameter.nbytes
    return watcher.layers


@dataclass(eq=False)
class _Operation:
    layer: str
    flops: int
    #: Tensors by the address of their memory, which a view shares with its base.
    reads: set[int]
    writes: set[int]
    #: Held so that no later tensor gets the same address.
    tensors: list[torch.Tensor] = field(default_factory=list)


class _Watcher(TorchDispatchMode):
    """Notes each torch operation, and the module in which it ran."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[_Operation] = []
        self.layers = {"": Counts()}
        self._running = [""]

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise torch imports its compiler, which takes seconds, only to switch it off."""
        return False

    def around(self, forward: Method, name: str) -> Method:
        def watched(*args: Any, **kwargs: Any) -> Any:
            counts = self.layers.setdefault(name, Counts())
            self._running.append(name)
            result = forward(*args, **kwargs)
            self._running.pop()
            if tensors := _tensors(result):
                counts.output_shape = list(tensors[0].shape)
            return result

        return watched

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        formula = flop_registry.get(func.overloadpacket)
        flops = formula(*args, **kwargs, out_val=result) if formula else 0
        read = _tensors((args, kwargs))
        written = _tensors(result)
        reads = set(map(_memory_of, read))
        writes = set(map(_memory_of, written))
        self.operations.append(_Operation(self._running[-1], flops, reads, writes, read + written))
        return result


def _needed(
    operations: Sequence[_Operation], inputs: Sequence[torch.Tensor], outputs: Any
) -> set[_Operation]:
    """Those that the outputs depend on. That leaves out a value head, even one that ran."""
    wanted = set(map(_memory_of, _tensors(outputs)))
    needed = set()
    for operation in reversed(operations):
        # One that gives no tensor gives Python a number, which may steer what follows.
        if not operation.writes or operation.writes & wanted:
            needed.add(operation)
            wanted |= operation.reads
    went_through_numpy = wanted.isdisjoint(map(_memory_of, inputs))
    return set(operations) if went_through_numpy else needed


@contextmanager
def _plain_operators() -> Iterator[None]:
    """torch's FLOP formulas know matrix products, but not the fused LSTM and attention kernels."""
    switches = torch.backends.mkldnn, torch.backends.cudnn
    before = [switch.enabled for switch in switches]
    had_fast_path = torch.backends.mha.get_fastpath_enabled()
    try:
        for switch in switches:
            switch.enabled = False  # type: ignore[attr-defined]
        torch.backends.mha.set_fastpath_enabled(False)
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        for switch, enabled in zip(switches, before, strict=True):
            switch.enabled = enabled  # type: ignore[attr-defined]
        torch.backends.mha.set_fastpath_enabled(had_fast_path)


def _tensors(nested: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def _memory_of(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()
