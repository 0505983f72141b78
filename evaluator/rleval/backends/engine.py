"""A graph that is ready to run at one batch size, with buffers that are allocated once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

#: The network's own output (logits, Q-values or Gaussian parameters), and its next memory.
OUTPUTS = "outputs"
#: An input whose name starts with STATE gets, at the next step, the output NEXT + its name.
STATE, NEXT = "state.", "next_"
MEMORY = f"{STATE}memory."
PREVIOUS_ACTION = f"{STATE}previous_action"
REWARD, NOISE = "reward", "noise"
#: What can speed a GPU run up. docs/gpu.md explains each.
PINNED_MEMORY, HALF_WEIGHTS, CUDA_GRAPHS = "pinned-memory", "half-weights", "cuda-graphs"
DEVICE_BUFFERS, GRAPH_CAPTURE = "device-buffers", "graph-capture"


@dataclass(frozen=True)
class Target:
    backend: str
    device: str = "cpu"
    precision: str = "fp32"
    threads: int = 1

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"

    @property
    def device_kind(self) -> str:
        """Its key in DEVICES."""
        return self.device.partition(":")[0]

    @property
    def gpu_index(self) -> int:
        return int(self.device.partition(":")[2] or 0)


@dataclass(frozen=True)
class Port:
    """One input of a graph. The shape leaves out the batch dimension."""

    name: str
    shape: tuple[int, ...]
    dtype: str = "float32"
    initial: Any = 0

    def buffer(self, batch: int) -> np.ndarray:
        return np.full((batch, *self.shape), self.initial, self.dtype)

    def by_row(self, buffer: np.ndarray) -> np.ndarray:
        """A view of one of its buffers that has a row for each observation."""
        return buffer


class Engine:
    """Fill `inputs`, then upload, compute and download. Each returns once the device is done."""

    #: None where there is nothing to do, so that the loops can skip the call.
    upload: Callable[[], None] | None = None
    compute: Callable[[], None]
    download: Callable[[], None] | None = None
    #: Those that are in effect, for the run's `accelerations`.
    accelerations: Sequence[str] = ()
    #: Of an engine on a GPU: the operators that the CPU computes for it.
    left_on_cpu: Sequence[str] = ()

    def __init__(
        self,
        ports: Sequence[Port],
        batch: int,
        on_host: Callable[[np.ndarray], np.ndarray] = np.asarray,
    ) -> None:
        """`on_host` puts an array in the kind of host memory that the engine wants."""
        self.batch = batch
        self.inputs = {port.name: on_host(port.buffer(batch)) for port in ports}
        self.outputs: dict[str, np.ndarray] = {}
        self.first_call_ns = 0
        self._buffers = list(self.inputs.values())

    def peek(self, name: str) -> np.ndarray:
        """An output of the last call, even one that `download` leaves on the device."""
        return self.outputs[name]

    def load(self, batch: Sequence[np.ndarray]) -> None:
        for buffer, values in zip(self._buffers, batch):  # noqa: B905  (the keyword costs time)
            buffer[...] = values
        if self.upload:
            self.upload()

    def fetch(self) -> None:
        if self.download:
            self.download()

    def run(self, batch: Sequence[np.ndarray]) -> list[np.ndarray]:
        self.load(batch)
        self.compute()
        self.fetch()
        return [output.copy() for output in self.outputs.values()]
