"""The backend that runs the policy as generated C."""

from functools import partial

from rleval.backends.backend import Backend, Calibration, Engines, Model
from rleval.backends.copies import renewable
from rleval.backends.engine import Target
from rleval.messages.errors import Unsupported


class CBackend(Backend):
    """For small networks, where a runtime's own overhead is most of the time."""

    fuses = True
    #: Its copies are quick to make, and differ the most, since little else is in its time.
    renews_each_turn = True

    def why_not(self, target: Target) -> Unsupported | None:
        if target.on_gpu:
            return Unsupported("c runs on a CPU only.", "Use --device cpu.")
        if target.threads > 1:
            return Unsupported("c runs on one thread.", "Use --threads 1.")
        return super().why_not(target)

    def prepare(self, target: Target) -> None:
        from rleval.backends.c.library import compiler

        compiler()

    def compile(
        self, model: Model, target: Target, batch: int | None, calibration: Calibration | None
    ) -> Engines:
        from rleval.backends.c.library import CEngine, LoadedLibrary, compile_program
        from rleval.backends.c.translate import translate

        # The C code repeats one observation's work for each row, so it serves any batch size.
        translation = translate(model.as_onnx(1), model.ports)
        library = compile_program(translation.program)
        load = partial(LoadedLibrary, library)

        def make(copy: LoadedLibrary, size: int) -> CEngine:
            return CEngine(copy, translation, model.ports, model.wanted, size)

        return renewable(load(), load, len(library), make, CEngine.move_to)
