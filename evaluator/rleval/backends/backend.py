"""What a backend is given, and what it must do."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from rleval.backends import BACKENDS
from rleval.backends.devices import GPUS
from rleval.backends.devices.device import device_of
from rleval.backends.engine import Engine, Port, Target
from rleval.messages.errors import Unsupported

if TYPE_CHECKING:
    from rleval.backends.torch.graph import Graph

#: Makes an engine for a batch size.
Engines = Callable[[int], Engine]
#: Given fp32 engines, yields the inputs to calibrate int8 on. They come in batches of ANY_BATCH,
#: so that every batch size gets the same model.
Calibration = Callable[[Engines], Iterable[dict[str, np.ndarray]]]
#: Multi-agent batches vary in size. Their engines come from one export, made at this size.
ANY_BATCH = 2


class Model(ABC):
    """A network or a whole policy, which each backend takes in the form that it can run."""

    ports: Sequence[Port]
    output_names: Sequence[str]
    #: The outputs that must reach the host at every step.
    wanted: Sequence[str]
    smallest_batch = 1
    #: Whether torch is its own form, and ONNX an export that may fail.
    is_torch = False

    @abstractmethod
    def as_onnx(self, batch: int | None) -> bytes: ...

    def as_torch(self, target: Target) -> "Graph":
        raise Unsupported("This policy exists only as ONNX.", "Use --backend onnx.")


class Backend(ABC):
    """One runtime. The user's process asks `why_not`, so import the runtime inside the methods."""

    cpu_precisions: Sequence[str] = ("fp32",)
    gpu_precisions: Sequence[str] = ()
    #: Set if this backend times RLlib's own code: the one that runs the same network alone.
    lean_twin: str | None = None
    #: Whether the work before and after the network runs in the same call, under `forward`.
    fuses = False
    #: Whether it takes a fresh copy of its network for each turn, and not only for each block.
    renews_each_turn = False
    #: The entry of a run's `startup` that `compile` is booked to.
    startup_key = "compile_s"

    @property
    def lean(self) -> bool:
        return self.lean_twin is None

    def why_not(self, target: Target) -> Unsupported | None:
        """Why this device and precision cannot run, if so."""
        precision = target.precision
        own = self.gpu_precisions if target.on_gpu else self.cpu_precisions
        if precision in own and precision in device_of(target).precisions:
            return None
        if precision in self.gpu_precisions:
            able = [gpu for gpu in GPUS if precision in device_of(Target("", gpu)).precisions]
            cause = f"{target.device_kind} has no {precision}."
            return Unsupported(
                cause if target.on_gpu else f"{precision} needs a GPU.",
                f"Use --device {', or '.join(able)}.",
            )
        if precision in self.cpu_precisions:
            return Unsupported(
                f"{target.backend} runs {precision} on a CPU only.", "Use --device cpu."
            )
        return Unsupported(f"{target.backend} does not run in {precision}.", "Use --backend onnx.")

    def prepare(self, target: Target) -> None:  # noqa: B027  (most backends need nothing)
        """Set the worker's process up, and refuse a missing device before any slow work."""

    @abstractmethod
    def compile(
        self, model: Model, target: Target, batch: int | None, calibration: Calibration | None
    ) -> Engines:
        """Engines for this batch size, or for any if it is None. Only int8 has a calibration.

        Return `RenewableEngines` if the network can be copied, so that ratios cover several copies.
        """


def find_backend(name: str) -> Backend:
    backend: Backend = pkgutil.resolve_name(BACKENDS[name])()
    return backend
