"""What the fork server imports, once for all the workers that the tests start."""

import importlib

from evaluator.quick_import import without_collecting

MODULES = [
    "evaluator.runner.worker",
    "evaluator.runner.actors",
    "evaluator.backends.onnx_engine",
    "evaluator.backends.onnx_export",
    "evaluator.sources.onnx_data",
    "evaluator.sources.rllib.source",
    "evaluator.sources.rllib.new_stack",
    "evaluator.sources.rllib.old_stack",
    "evaluator.pipeline.bundle_writer",
    "evaluator.profiling.torch_counts",
    "torch._dynamo",
    "torch.onnx",
    "tests.quick_stack",
]

with without_collecting():
    for name in MODULES:
        importlib.import_module(name)
