"""What the fork server imports, once for all the workers that the tests start."""

import importlib
import os

from evaluator.system.quick_import import without_collecting

MODULES = [
    "evaluator.runner.worker",
    "evaluator.runner.actors",
    "evaluator.scenarios.latency",
    "evaluator.scenarios.throughput",
    "evaluator.scenarios.forward",
    "evaluator.scenarios.capacity",
    "evaluator.backends.onnx.engine",
    "evaluator.backends.onnx.export",
    "evaluator.backends.onnx.reading",
    "evaluator.sources.rllib.source",
    "evaluator.sources.rllib.new_stack.stack",
    "evaluator.sources.rllib.old_stack.stack",
    "evaluator.sources.bundle.writer",
    "evaluator.profiling.torch_counts",
    "torch._dynamo",
    "torch.onnx",
    "tests.support.quick_stack",
]

# Ray keeps what it finds here at its import, and this is from whichever test came first.
os.environ.pop("CUDA_VISIBLE_DEVICES", None)

with without_collecting():
    for name in MODULES:
        importlib.import_module(name)
