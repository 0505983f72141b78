"""The runtimes that can run a policy, behind one table. No Ray."""

#: By the name that --backend takes: the `Backend` class. A module is imported only when used.
BACKENDS = {
    "rllib": "evaluator.backends.torch_backends:RllibBackend",
    "torch": "evaluator.backends.torch_backends:TorchBackend",
    "torch-compile": "evaluator.backends.torch_backends:CompiledTorchBackend",
    "onnx": "evaluator.backends.onnx_backend:OnnxBackend",
    "c": "evaluator.backends.c.backend:CBackend",
}
