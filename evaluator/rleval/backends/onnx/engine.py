"""Runs an ONNX model on buffers that are bound once."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from rleval.backends.backend import Engines, Model
from rleval.backends.copies import redirect, renewable
from rleval.backends.devices.device import OnnxModel, device_of
from rleval.backends.engine import Engine, Port, Target
from rleval.messages.errors import RlevalError, Unsupported, summarize
from rleval.system.private_names import ONNX_RUNTIME

BATCH_AXIS = "batch"


def open_session(model: bytes, target: Target, batch: int | None, records: bool = False) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = target.threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # Pool threads that spin after a call would be booked as env time.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if batch is not None:
        options.add_free_dimension_override_by_name(BATCH_AXIS, batch)
    return device_of(target).onnx_session(model, options, target, records)


class OnnxEngine(Engine):
    """Runs a session on the same buffers at every call: on a CPU, the arrays themselves."""

    def __init__(
        self, session: Any, ports: Sequence[Port], wanted: Sequence[str], batch: int, target: Target
    ) -> None:
        super().__init__(ports, batch)
        start = time.perf_counter_ns()
        results = session.run(None, self._read_by(session))
        self.first_call_ns = time.perf_counter_ns() - start
        names = [entry.name for entry in session.get_outputs()]
        self.first_results: dict[str, np.ndarray] = dict(zip(names, results, strict=True))
        self.outputs = {name: self.first_results[name] for name in wanted}
        self._bind(session, target)

    def _read_by(self, session: Any) -> dict[str, np.ndarray]:
        """The exporter drops inputs that the graph does not read."""
        return {entry.name: self.inputs[entry.name] for entry in session.get_inputs()}

    def _on_device(self, array: np.ndarray, target: Target) -> Any:
        return ort.OrtValue.ortvalue_from_numpy(array)

    def _bind(self, session: Any, target: Target) -> None:
        self._used = self._read_by(session)
        arrays = self._used | self.first_results
        self._values = {name: self._on_device(array, target) for name, array in arrays.items()}
        self._binding = binding = session.io_binding()
        for name in self._used:
            binding.bind_ortvalue_input(name, self._values[name])
        for name in self.first_results:
            binding.bind_ortvalue_output(name, self._values[name])
        # The public method checks the binding anew at every call, which a small network notices.
        run = ONNX_RUNTIME.get(session, "_sess.run_with_iobinding")
        self.compute = self._launch = partial(run, ONNX_RUNTIME.get(binding, "_iobinding"), None)

    def move_to(self, session: Any, target: Target) -> None:
        """Go on with another session of the same model, on a CPU."""
        held_by_others = self._launch
        self._bind(session, target)
        redirect(held_by_others, self._launch)
        self.compute = self._launch = held_by_others

    def peek(self, name: str) -> np.ndarray:
        return np.array(self._values[name].numpy())


def onnx_engines(data: bytes, model: Model, target: Target, batch: int | None) -> Engines:
    with _runtime_errors():
        first = open_session(data, target, batch)

    def make(session: Any, size: int) -> Engine:
        recording = partial(open_session, data, target, size, True)
        opened = OnnxModel(session, recording, model.ports, model.wanted)
        with _runtime_errors():
            return device_of(target).onnx_engine(opened, size, target)

    if target.on_gpu:
        return partial(make, first)
    fresh = partial(open_session, data, target, batch)
    return renewable(first, fresh, len(data), make, partial(OnnxEngine.move_to, target=target))


@contextlib.contextmanager
def _runtime_errors() -> Iterator[None]:
    try:
        yield
    except RlevalError:
        raise
    except Exception as error:  # its errors share no base class
        raise Unsupported(
            f"ONNX Runtime cannot run this network: {summarize(error)}",
            "Leave onnx out of --backend.",
        ) from error
