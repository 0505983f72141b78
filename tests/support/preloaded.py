"""What the fork server imports, once for all the workers that the tests start."""

import importlib
import os

from rleval.system.quick_import import without_collecting

MODULES = [
    "rleval.runner.worker",
    "rleval.runner.actors",
    "rleval.scenarios.latency",
    "rleval.scenarios.throughput",
    "rleval.scenarios.forward",
    "rleval.scenarios.capacity",
    "rleval.backends.onnx.engine",
    "rleval.backends.onnx.export",
    "rleval.backends.onnx.reading",
    "rleval.sources.rllib.source",
    "rleval.sources.rllib.new_stack.stack",
    "rleval.sources.rllib.old_stack.stack",
    "rleval.sources.bundle.writer",
    "rleval.profiling.torch_counts",
    "torch._dynamo",
    "torch.onnx",
    "tests.support.quick_stack",
]

# Ray keeps what it finds here at its import, and this is from whichever test came first.
os.environ.pop("CUDA_VISIBLE_DEVICES", None)

with without_collecting():
    for name in MODULES:
        importlib.import_module(name)
