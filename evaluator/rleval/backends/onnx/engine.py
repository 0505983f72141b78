"""Runs an ONNX model on buffers that are bound once, and refuses any silent CPU fallback."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from rleval.backends.backend import Engines, Model
from rleval.backends.copies import redirect, renewable
from rleval.backends.engine import CUDA_GRAPHS, HALF_WEIGHTS, PINNED_MEMORY, Engine, Port, Target
from rleval.backends.gpu import cuda_driver
from rleval.backends.gpu.replay_check import first_faithful
from rleval.messages.errors import NoGpu, RlevalError, Unsupported, summarize
from rleval.system.private_names import ONNX_RUNTIME

CUDA, BATCH_AXIS = "CUDAExecutionProvider", "batch"
#: ONNX Runtime keeps shape arithmetic on the CPU by design. These must never be there.
HEAVY_OPERATORS = ("Conv", "Gemm", "MatMul", "LSTM", "GRU", "Attention", "Normalization", "Pool")


def no_gpu(target: Target, why: str) -> NoGpu:
    return NoGpu(
        f"--device {target.device} cannot be used with onnx: {why}.",
        "Use --device cpu, or a machine with an NVIDIA GPU, CUDA 13 and cuDNN 9.",
    )


def open_session(model: bytes, target: Target, batch: int | None, capture: bool = False) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = target.threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # Pool threads that spin after a call would be booked as env time.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if batch is not None:
        options.add_free_dimension_override_by_name(BATCH_AXIS, batch)
    if not target.on_gpu:
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings = {"device_id": target.gpu_index, "use_tf32": int(target.precision == "tf32")}
    settings["enable_cuda_graph"] = int(capture)
    session = ort.InferenceSession(model, options, [(CUDA, settings)], enable_fallback=False)
    check_placement(session, target)
    return session


def check_placement(session: Any, target: Target) -> None:
    if CUDA not in session.get_providers():
        raise no_gpu(target, "ONNX Runtime found no usable CUDA GPU and fell back to the CPU")
    on_cpu = {
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != CUDA
        for node in part.get_nodes()
        if any(heavy in node.op_type for heavy in HEAVY_OPERATORS)
    }
    if on_cpu:
        raise no_gpu(target, f"ONNX Runtime put {', '.join(sorted(on_cpu))} on the CPU")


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

    def _bind(self, session: Any, target: Target) -> None:
        self._used = self._read_by(session)
        place = ("cuda", target.gpu_index) if target.on_gpu else ("cpu", 0)
        self._values = {
            name: ort.OrtValue.ortvalue_from_numpy(array, *place)
            for name, array in (self._used | self.first_results).items()
        }
        self._binding = binding = session.io_binding()
        for name in self._used:
            binding.bind_ortvalue_input(name, self._values[name])
        for name in self.first_results:
            binding.bind_ortvalue_output(name, self._values[name])
        # The public method checks the binding anew at every call, which a small network notices.
        run = ONNX_RUNTIME.get(session, "_sess.run_with_iobinding")
        self.compute = self._launch = partial(run, ONNX_RUNTIME.get(binding, "_iobinding"), None)
        if target.on_gpu:
            self.upload = self._upload
            self.download = self._download
            self.compute = self._compute_and_wait

    def move_to(self, session: Any, target: Target) -> None:
        """Go on with another session of the same model, on a CPU."""
        held_by_others = self._launch
        self._bind(session, target)
        redirect(held_by_others, self._launch)
        self.compute = self._launch = held_by_others

    def peek(self, name: str) -> np.ndarray:
        return np.array(self._values[name].numpy())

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


class PinnedOnnxEngine(OnnxEngine):
    """A plain GPU engine's twin with pinned host buffers, and with a CUDA graph if `captured`."""

    def __init__(
        self, session: Any, plain: OnnxEngine, ports: Sequence[Port], target: Target, captured: bool
    ) -> None:
        # A session that records a graph runs only on bound buffers, so the twin gives the shapes.
        Engine.__init__(self, ports, plain.batch, cuda_driver.pinned_copy)
        self.first_results = plain.first_results
        self.outputs = {name: cuda_driver.pinned_copy(a) for name, a in plain.outputs.items()}
        self._bind(session, target)
        self._copies_out: list[Callable[[], None]] = [
            cuda_driver.copier_to_host(array, self._values[name].data_ptr())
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


def onnx_engines(data: bytes, model: Model, target: Target, batch: int | None) -> Engines:
    with _runtime_errors():
        first = open_session(data, target, batch)

    def make(session: Any, size: int) -> Engine:
        with _runtime_errors():
            plain = OnnxEngine(session, model.ports, model.wanted, size, target)
        if not target.on_gpu:
            return plain
        if target.precision == "fp16":
            plain.accelerations = [HALF_WEIGHTS]

        def captured() -> Engine:
            # A graph replays the buffers that it was recorded on, so each gets its own session.
            # ONNX Runtime refuses to record a branch, or a model with work left on the CPU.
            own = open_session(data, target, size, capture=True)
            return PinnedOnnxEngine(own, plain, model.ports, target, captured=True)

        pinned = partial(PinnedOnnxEngine, session, plain, model.ports, target, captured=False)
        return first_faithful([captured, pinned], plain, list(plain.first_results))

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
