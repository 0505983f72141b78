"""Runs an ONNX model on buffers of a CUDA GPU, and waits for it after each stage."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from rleval.backends.devices.cuda import driver
from rleval.backends.devices.device import OnnxModel
from rleval.backends.devices.onnx_checks import operators_on_cpu
from rleval.backends.devices.replay_check import first_faithful
from rleval.backends.engine import CUDA_GRAPHS, HALF_WEIGHTS, PINNED_MEMORY, Engine, Port, Target
from rleval.backends.onnx.engine import OnnxEngine


def fastest_engine(model: OnnxModel, batch: int, target: Target) -> Engine:
    plain = CudaOnnxEngine(model.session, model.ports, model.wanted, batch, target)
    if target.precision == "fp16":
        plain.accelerations = [HALF_WEIGHTS]

    def captured() -> Engine:
        # ONNX Runtime refuses to record a branch, or a model with work left on the CPU.
        session = model.recording_session()
        return PinnedOnnxEngine(session, plain, model.ports, target, captured=True)

    pinned = partial(PinnedOnnxEngine, model.session, plain, model.ports, target, captured=False)
    engine = first_faithful([captured, pinned], plain, list(plain.first_results))
    engine.left_on_cpu = operators_on_cpu(model.session)
    return engine


class CudaOnnxEngine(OnnxEngine):
    def _on_device(self, array: np.ndarray, target: Target) -> Any:
        return ort.OrtValue.ortvalue_from_numpy(array, "cuda", target.gpu_index)

    def _bind(self, session: Any, target: Target) -> None:
        super()._bind(session, target)
        self.upload = self._upload
        self.compute = self._compute_and_wait
        self.download = self._download

    def _upload(self) -> None:
        for name, array in self._used.items():
            self._values[name].update_inplace(array)
            # An input whose operator stayed on the CPU is copied there only when it is bound.
            self._binding.bind_ortvalue_input(name, self._values[name])
        self._binding.synchronize_inputs()

    def _compute_and_wait(self) -> None:
        self._launch()
        self._binding.synchronize_outputs()

    def _download(self) -> None:
        for name, array in self.outputs.items():
            array[...] = self._values[name].numpy()


class PinnedOnnxEngine(CudaOnnxEngine):
    """A plain GPU engine's twin with pinned host buffers, and with a CUDA graph if `captured`."""

    def __init__(
        self, session: Any, plain: OnnxEngine, ports: Sequence[Port], target: Target, captured: bool
    ) -> None:
        # A session that records a graph runs only on bound buffers, so the twin gives the shapes.
        Engine.__init__(self, ports, plain.batch, driver.pinned_copy)
        self.first_results = plain.first_results
        self.outputs = {name: driver.pinned_copy(a) for name, a in plain.outputs.items()}
        self._bind(session, target)
        self._copies_out: list[Callable[[], None]] = [
            driver.copier_to_host(array, self._values[name].data_ptr())
            for name, array in self.outputs.items()
        ]
        self.accelerations = [PINNED_MEMORY, *plain.accelerations]
        if captured:
            self.upload = self._upload_in_place
            self.accelerations.append(CUDA_GRAPHS)

    def _upload_in_place(self) -> None:
        for name, array in self._used.items():
            self._values[name].update_inplace(array)
        self._binding.synchronize_inputs()

    def _download(self) -> None:
        for copy in self._copies_out:
            copy()
