"""The backends that run on torch."""

from collections.abc import Sequence

from rleval.backends.backend import ANY_BATCH, Backend, Calibration, Engines, Model
from rleval.backends.copies import RenewableEngines
from rleval.backends.devices.device import device_of
from rleval.backends.engine import Engine, Target
from rleval.messages.errors import Unsupported, summarize


class TorchBackend(Backend):
    gpu_precisions: Sequence[str] = ("fp32", "tf32", "fp16")
    startup_key = "load_s"
    uses_compiler = False

    def why_not(self, target: Target) -> Unsupported | None:
        if not device_of(target).runs_torch:
            return Unsupported(f"torch has no {target.device_kind} device.", "Use --backend onnx.")
        return super().why_not(target)

    def prepare(self, target: Target) -> None:
        try:
            from rleval.backends.torch import engine
        except ImportError as error:  # a machine that only runs bundles may lack it
            raise Unsupported(
                f"torch cannot be imported ({summarize(error)}).",
                "Run `pip install torch`, or use --backend onnx.",
            ) from error
        engine.prepare(target)

    def compile(
        self, model: Model, target: Target, batch: int | None, calibration: Calibration | None
    ) -> Engines:
        from rleval.backends.torch import engine, half_precision

        graph = model.as_torch(target)
        network = None
        engine.move(graph.requires_grad_(False), target)
        if target.precision == "fp16":
            with engine.network_errors(target, batch or ANY_BATCH):
                half_precision.halve_weights(graph, target, batch or ANY_BATCH)
        if self.uses_compiler:
            network = engine.compiled(graph.network, dynamic=batch is None)

        def make(size: int) -> Engine:
            return engine.fastest_engine(graph, size, target, network)

        if target.on_gpu:  # a CUDA graph holds the addresses of the weights
            return make
        return RenewableEngines(make, engine.WeightCopies([graph]).renew)


class CompiledTorchBackend(TorchBackend):
    startup_key = "compile_s"
    uses_compiler = True


class RllibBackend(TorchBackend):
    """RLlib's own code, unimproved. The source supplies its loop, so nothing is compiled."""

    gpu_precisions = ("fp32",)
    lean_twin = "torch"
