"""Runs an ONNX model through WebGPU.

The plugin's synchronise returns at once. Only reading a buffer waits for the device, and an extra
read would cost what no deployment pays. So `compute` is the copy in, the work and the copy out.
"""

import time
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from rleval.backends.devices.device import OnnxModel
from rleval.backends.devices.onnx_checks import operators_on_cpu
from rleval.backends.devices.replay_check import first_faithful
from rleval.backends.devices.webgpu.plugin import device_memory
from rleval.backends.engine import DEVICE_BUFFERS, GRAPH_CAPTURE, HALF_WEIGHTS, Engine, Target

#: A recording session plays its first calls plainly. After so many, it replays.
CALLS_TO_RECORD = 3
WEBGPU_MEMORY = "WebGPU_Buf"


def fastest_engine(model: OnnxModel, batch: int, target: Target) -> Engine:
    plain = PlainCallEngine(model, batch)
    if target.precision == "fp16":
        plain.accelerations = [HALF_WEIGHTS]

    def captured() -> Engine:
        engine = BoundEngine(model.recording_session(), model, plain)
        for _ in range(CALLS_TO_RECORD):
            engine.compute()
        engine.accelerations = [*engine.accelerations, GRAPH_CAPTURE]
        return engine

    bound = partial(BoundEngine, model.session, model, plain)
    engine = first_faithful([captured, bound], plain, list(plain.results))
    engine.left_on_cpu = operators_on_cpu(model.session)
    return engine


class PlainCallEngine(Engine):
    """ONNX Runtime makes the device's buffers at each call."""

    def __init__(self, model: OnnxModel, batch: int) -> None:
        super().__init__(model.ports, batch)
        self._session = session = model.session
        # The exporter drops inputs that the graph does not read.
        self._used = {entry.name: self.inputs[entry.name] for entry in session.get_inputs()}
        self._names = [entry.name for entry in session.get_outputs()]
        self.compute = self._call
        start = time.perf_counter_ns()
        self._call()
        self.first_call_ns = time.perf_counter_ns() - start
        self.outputs = {name: self.results[name].copy() for name in model.wanted}

    def _call(self) -> None:
        self.results = dict(zip(self._names, self._session.run(None, self._used), strict=True))
        for name, array in self.outputs.items():
            array[...] = self.results[name]

    def peek(self, name: str) -> np.ndarray:
        return np.array(self.results[name])


class BoundEngine(Engine):
    """The device's buffers are made once. An operator on the CPU uses the host's own."""

    def __init__(self, session: Any, model: OnnxModel, plain: PlainCallEngine) -> None:
        super().__init__(model.ports, plain.batch)
        self.accelerations = [DEVICE_BUFFERS, *plain.accelerations]
        self._results = {name: array.copy() for name, array in plain.results.items()}
        self.outputs = {name: self._results[name] for name in model.wanted}
        binding = session.io_binding()
        inputs = _bind(
            binding.bind_ortvalue_input,
            self.inputs,
            zip(session.get_inputs(), session.get_input_memory_infos(), strict=True),
        )
        self._on_device = outputs = _bind(
            binding.bind_ortvalue_output,
            self._results,
            zip(session.get_outputs(), session.get_output_memory_infos(), strict=True),
        )
        # The device works in order, so reading any of its buffers waits for all of its work.
        read = [outputs[name] for name in model.wanted if name in outputs] or list(outputs.values())
        hosts_in, devices_in = _apart(list(inputs.values()))
        hosts_out, devices_out = _apart(read)

        def compute() -> None:
            if hosts_in:
                ort.copy_tensors(hosts_in, devices_in)
            session.run_with_iobinding(binding)
            if hosts_out:
                ort.copy_tensors(devices_out, hosts_out)

        self.compute = compute

    def peek(self, name: str) -> np.ndarray:
        if name in self._on_device and name not in self.outputs:
            host, device = self._on_device[name]
            ort.copy_tensors([device], [host])
        return self._results[name].copy()


def _apart(pairs: list[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    return [host for host, _ in pairs], [device for _, device in pairs]


def _bind(bind: Any, arrays: dict[str, np.ndarray], places: Any) -> dict[str, tuple[Any, Any]]:
    """Gives each port a buffer where the session wants it.

    Returns the host's and the device's buffer, for those that are on the device.
    """
    pairs = {}
    for port, memory in places:
        array = arrays[port.name]
        value = host = ort.OrtValue.ortvalue_from_numpy(array)
        if memory.name == WEBGPU_MEMORY:
            value = ort.OrtValue.ortvalue_from_shape_and_type(
                list(array.shape), array.dtype, memory_info=device_memory()
            )
            pairs[port.name] = host, value
        bind(port.name, value)
    return pairs
