"""fp16 in torch: the layers' weights are halved once, and autocast sees to the rest."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from rleval.backends.engine import Target
from rleval.backends.torch.graph import Graph
from rleval.system.private_names import TORCH

#: Autocast runs these in fp16. It would cast their frozen weights again at every call.
LAYERS = {"linear", "conv1d", "conv2d", "conv3d", "lstm", "gru", "lstm_cell", "gru_cell"}


def in_half_precision(network: Callable[..., Any], *inputs: torch.Tensor) -> list[torch.Tensor]:
    # RLlib's networks cast their inputs to float32, so halving the weights alone would fail.
    with torch.autocast(inputs[0].device.type, torch.float16, cache_enabled=False):
        return [output.float() for output in network(*inputs)]


def halve_weights(graph: Graph, target: Target, batch: int) -> None:
    """Change the graph in place. One call shows which of its parameters belong to layers."""
    for module in graph.modules():
        if isinstance(module, torch.fx.GraphModule):
            _drop_type_assertions(module)
    inputs = [torch.from_numpy(port.buffer(batch)).to(target.device) for port in graph.ports]
    arguments, _ = graph.before(inputs)
    with _LayerWatch() as watch:
        in_half_precision(graph.network, *arguments)
    for weight in watch.weights:
        weight.data = weight.data.half()
    graph.to(target.device)  # an LSTM then gathers its weights in one block again, for cuDNN


def _drop_type_assertions(program: torch.fx.GraphModule) -> None:
    """An exported program asserts that its values are float32, as they were at the export."""
    assertion = TORCH.get(torch.ops.aten, "_assert_tensor_metadata.default")
    for node in list(program.graph.nodes):
        if node.target is assertion:
            program.graph.erase_node(node)
    program.recompile()


class _LayerWatch(TorchFunctionMode):
    """Goes by the calls, since an exported program's modules no longer have their classes."""

    def __init__(self) -> None:
        self.weights: list[torch.nn.Parameter] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "").partition(".")[0] in LAYERS:
            for argument in (*args, *kwargs.values()):
                values = argument if isinstance(argument, list | tuple) else [argument]
                self.weights += [value for value in values if isinstance(value, torch.nn.Parameter)]
        return func(*args, **kwargs)
