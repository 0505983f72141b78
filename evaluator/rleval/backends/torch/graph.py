"""What an engine runs: a torch network, with any work before and after it."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from rleval.backends.engine import MEMORY, NEXT, OUTPUTS, Port


class Graph(nn.Module):
    ports: list[Port]
    output_names: list[str]
    #: The outputs that must reach the host at every step.
    wanted: list[str]
    #: The action phases besides `forward` that have work in this graph.
    covers: Sequence[str] = ()

    def __init__(self, network: Callable[..., Sequence[Tensor]]) -> None:
        super().__init__()
        self.network = network

    def before(self, inputs: Sequence[Tensor]) -> tuple[Sequence[Tensor], Any]:
        return inputs, None

    def after(self, outputs: Sequence[Tensor], context: Any) -> Sequence[Tensor]:
        return outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        network_inputs, context = self.before(inputs)
        return tuple(self.after(self.network(*network_inputs), context))


class NetworkGraph(Graph):
    def __init__(
        self, network: Callable[..., Sequence[Tensor]], ports: list[Port], memories: int
    ) -> None:
        super().__init__(network)
        self.ports = ports
        self.output_names = [OUTPUTS, *(f"{NEXT}{MEMORY}{i}" for i in range(memories))]
        self.wanted = self.output_names
