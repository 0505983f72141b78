"""The runtimes that can run a policy, behind one table. No Ray."""

#: By the name that --backend takes: the `Backend` class. A module is imported only when used.
BACKENDS = {
    "rllib": "rleval.backends.torch.backend:RllibBackend",
    "torch": "rleval.backends.torch.backend:TorchBackend",
    "torch-compile": "rleval.backends.torch.backend:CompiledTorchBackend",
    "onnx": "rleval.backends.onnx.backend:OnnxBackend",
    "c": "rleval.backends.c.backend:CBackend",
}
