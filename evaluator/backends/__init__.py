"""The runtimes that can run a policy, behind one table. No Ray."""

#: By the name that --backend takes: the `Backend` class. A module is imported only when used.
BACKENDS = {
    "rllib": "evaluator.backends.torch.backend:RllibBackend",
    "torch": "evaluator.backends.torch.backend:TorchBackend",
    "torch-compile": "evaluator.backends.torch.backend:CompiledTorchBackend",
    "onnx": "evaluator.backends.onnx.backend:OnnxBackend",
    "c": "evaluator.backends.c.backend:CBackend",
}
