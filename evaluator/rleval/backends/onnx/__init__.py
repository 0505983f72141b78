"""The `onnx` backend, and all that exports, reads or converts an ONNX model."""
