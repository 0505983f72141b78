"""Any vendor's GPU, through ONNX Runtime's WebGPU plugin."""
