"""torch and ONNX Runtime, devices, lean pre- and postprocessing, bundles. No Ray."""
