"""The backend that runs on ONNX Runtime."""

from collections.abc import Iterator
from contextlib import contextmanager

from evaluator.backends.backend import Backend, Calibration, Engines, Model
from evaluator.backends.engine import Engine, Target
from evaluator.errors import RlevalError, Unsupported, summarize


class OnnxBackend(Backend):
    cpu_precisions = ("fp32", "int8")
    gpu_precisions = ("fp32", "tf32", "fp16")
    fuses = True
    startup_key = "export_s"

    def prepare(self, target: Target) -> None:
        from evaluator.backends import onnx_engine

        onnx_engine.prepare(target)

    def compile(
        self, model: Model, target: Target, batch: int | None, calibration: Calibration | None
    ) -> Engines:
        data = model.as_onnx(batch)
        if target.precision in ("int8", "fp16"):
            from evaluator.backends.precision import to_fp16, to_int8

            if calibration:
                data = to_int8(data, calibration(_engines(data, model, Target("onnx"), None)))
            else:
                data = to_fp16(data)
        return _engines(data, model, target, batch)


def _engines(data: bytes, model: Model, target: Target, batch: int | None) -> Engines:
    from evaluator.backends.onnx_engine import OnnxEngine, open_session

    with _runtime_errors():
        session = open_session(data, target, batch)

    def make(size: int) -> Engine:
        with _runtime_errors():
            return OnnxEngine(session, model.ports, model.wanted, size, target)

    return make


@contextmanager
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
