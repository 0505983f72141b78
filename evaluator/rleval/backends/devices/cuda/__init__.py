"""NVIDIA's GPUs, through CUDA."""

#: Ends each fix for a machine that lacks CUDA.
OTHER_VENDORS = (
    "For an Apple, AMD or Intel GPU, run `pip install onnxruntime-ep-webgpu` and use "
    "--device webgpu with --backend onnx."
)
