"""A whole backend: ONNX's reference evaluator, which takes at least a millisecond a call."""

import time

import onnx
from onnx.reference import ReferenceEvaluator

from rleval.backends.backend import Backend
from rleval.backends.engine import Engine


class ToyEngine(Engine):
    def __init__(self, runtime, model, batch):
        super().__init__(model.ports, batch)
        self._runtime = runtime
        self._run()
        self.outputs = {name: self._results[name].copy() for name in model.wanted}

    def _run(self):
        values = self._runtime.run(None, self.inputs)
        self._results = dict(zip(self._runtime.output_names, values, strict=True))

    def compute(self):
        time.sleep(0.001)
        self._run()
        for name, output in self.outputs.items():
            output[...] = self._results[name]

    def peek(self, name):
        return self._results[name]


class ToyBackend(Backend):
    def compile(self, model, target, batch, calibration):
        runtime = ReferenceEvaluator(onnx.load_from_string(model.as_onnx(batch)))
        return lambda size: ToyEngine(runtime, model, size)
