"""An ONNX file from anywhere."""
