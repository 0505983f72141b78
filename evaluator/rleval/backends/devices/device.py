"""What a device must know: how it is found, named, given buffers and waited for."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rleval.backends.devices import DEVICES
from rleval.backends.engine import Engine, Port, Target

if TYPE_CHECKING:
    from rleval.backends.torch.graph import Graph


class OnnxModel(NamedTuple):
    """A model that ONNX Runtime has opened on a device."""

    session: Any
    #: Opens it anew, in a session that records its work. A recording keeps its buffers, so each
    #: engine needs its own.
    recording_session: Callable[[], Any]
    ports: Sequence[Port]
    #: The outputs that must reach the host at every step.
    wanted: Sequence[str]


class Device(ABC):
    """The user's process reads its attributes, so import a runtime only inside the methods."""

    precisions: Sequence[str]
    runs_torch = True
    #: Whether Ray counts such devices, and gives each worker its own.
    is_assigned_by_ray = False

    def facts(self, target: Target) -> dict[str, Any] | None:
        """For a run's `gpu`."""
        return None

    @abstractmethod
    def prepare_onnx(self, target: Target) -> None:
        """Refuse a device that ONNX Runtime cannot use, before any network is blamed for that."""

    @abstractmethod
    def onnx_session(self, data: bytes, options: Any, target: Target, records: bool) -> Any: ...

    @abstractmethod
    def onnx_engine(self, model: OnnxModel, batch: int, target: Target) -> Engine:
        """The fastest that gives a plain call's outputs."""

    def prepare_torch(self, target: Target) -> None:  # noqa: B027  (a CPU needs nothing)
        """Set torch up for it, or refuse it."""

    def torch_synchronizer(self) -> Callable[[], None] | None:
        """What waits until the device is done, if torch's calls return before that."""
        return None

    def torch_host_buffer(self, array: np.ndarray) -> np.ndarray:
        """The array, in the kind of host memory that the device copies best."""
        return array

    def faster_torch_engines(
        self, graph: "Graph", batch: int, target: Target, network: Callable[..., Any] | None
    ) -> list[Callable[[], Engine]]:
        """Those to try before the plain one."""
        return []


def device_of(target: Target) -> Device:
    device: Device = pkgutil.resolve_name(DEVICES[target.device_kind])()
    return device
