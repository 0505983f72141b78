"""Runs an ONNX model on buffers that are bound once, and refuses any silent CPU fallback."""

import contextlib
import io
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort

from evaluator.backends.backend import Engines, Model
from evaluator.backends.engine import Engine, Port, Target
from evaluator.errors import NoGpu, RlevalError, Unsupported, summarize

CUDA, BATCH_AXIS = "CUDAExecutionProvider", "batch"
#: ONNX Runtime keeps shape arithmetic on the CPU by design. These must never be there.
HEAVY_OPERATORS = ("Conv", "Gemm", "MatMul", "LSTM", "GRU", "Attention", "Normalization", "Pool")


def prepare(target: Target) -> None:
    """Refuse a GPU that is not there, before any slow work."""
    if not target.on_gpu:
        return
    if CUDA not in ort.get_available_providers():
        raise _no_gpu(target, "this onnxruntime is the CPU build; install onnxruntime-gpu instead")
    with contextlib.redirect_stdout(io.StringIO()):  # it prints its failures
        ort.preload_dlls()
    open_session(_smallest_model(), target, None)


def _smallest_model() -> bytes:
    from onnx import TensorProto, helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1]) for name in "xy")
    graph = helper.make_graph([helper.make_node("MatMul", ["x", "x"], ["y"])], "probe", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def _no_gpu(target: Target, why: str) -> NoGpu:
    return NoGpu(
        f"--device {target.device} cannot be used with onnx: {why}.\n"
        "Use --device cpu, or a machine with an NVIDIA GPU, CUDA 13 and cuDNN 9."
    )


def open_session(model: bytes, target: Target, batch: int | None) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = target.threads, 1
    options.log_severity_level = 4
    # Pool threads that spin after a call would be booked as env time.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if batch is not None:
        options.add_free_dimension_override_by_name(BATCH_AXIS, batch)
    if not target.on_gpu:
        return ort.InferenceSession(model, options, ["CPUExecutionProvider"])
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings = {"device_id": target.gpu_index, "use_tf32": int(target.precision == "tf32")}
    try:
        session = ort.InferenceSession(model, options, [(CUDA, settings)], enable_fallback=False)
    except Exception as error:  # its errors share no base class
        raise _no_gpu(target, f"CUDA did not start ({summarize(error, 160)})") from error
    check_placement(session, target)
    return session


def check_placement(session: Any, target: Target) -> None:
    if CUDA not in session.get_providers():
        raise _no_gpu(target, "ONNX Runtime found no usable CUDA GPU and fell back to the CPU")
    on_cpu = {
        node.op_type
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != CUDA
        for node in part.get_nodes()
        if any(heavy in node.op_type for heavy in HEAVY_OPERATORS)
    }
    if on_cpu:
        raise _no_gpu(target, f"ONNX Runtime put {', '.join(sorted(on_cpu))} on the CPU")


class OnnxEngine(Engine):
    def __init__(
        self, session: Any, ports: Sequence[Port], wanted: Sequence[str], batch: int, target: Target
    ) -> None:
        super().__init__(ports, batch)
        # The exporter drops inputs that the graph does not read.
        used = {entry.name: self.inputs[entry.name] for entry in session.get_inputs()}
        names = [entry.name for entry in session.get_outputs()]
        start = time.perf_counter_ns()
        first = dict(zip(names, session.run(None, used), strict=True))
        self.first_call_ns = time.perf_counter_ns() - start
        self.outputs = {name: first[name] for name in wanted}

        # On the CPU these share the arrays' memory; on a GPU they are device buffers.
        place = ("cuda", target.gpu_index) if target.on_gpu else ("cpu", 0)
        self._values = {
            name: ort.OrtValue.ortvalue_from_numpy(array, *place)
            for name, array in (used | first).items()
        }
        self._binding = binding = session.io_binding()
        for name in used:
            binding.bind_ortvalue_input(name, self._values[name])
        for name in names:
            binding.bind_ortvalue_output(name, self._values[name])
        self._used, self._first = used, first
        # The public method checks the binding anew at every call, which a small network notices.
        self.compute = self._launch = partial(
            session._sess.run_with_iobinding, binding._iobinding, None
        )
        if target.on_gpu:
            self.upload, self.download = self._upload, self._download
            self.compute = self._compute_and_wait

    def peek(self, name: str) -> np.ndarray:
        return np.array(self._values[name].numpy())

    def _upload(self) -> None:
        for name, array in self._used.items():
            self._values[name].update_inplace(array)
        self._binding.synchronize_inputs()

    def _compute_and_wait(self) -> None:
        self._launch()
        self._binding.synchronize_outputs()

    def _download(self) -> None:
        for name, array in self.outputs.items():
            array[...] = self._values[name].numpy()


def onnx_engines(data: bytes, model: Model, target: Target, batch: int | None) -> Engines:
    with _runtime_errors():
        session = open_session(data, target, batch)

    def make(size: int) -> Engine:
        with _runtime_errors():
            return OnnxEngine(session, model.ports, model.wanted, size, target)

    return make


@contextlib.contextmanager
def _runtime_errors() -> Iterator[None]:
    try:
        yield
    except RlevalError:
        raise
    except Exception as error:  # its errors share no base class
        raise Unsupported(
            f"ONNX Runtime cannot run this network: {summarize(error)}\n"
            "Leave onnx out of --backend."
        ) from error
