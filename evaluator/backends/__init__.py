"""The runtimes that can run a network: torch and ONNX Runtime. No Ray."""
