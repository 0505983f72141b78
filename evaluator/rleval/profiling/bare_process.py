"""A script: run an ONNX file, and print the peak memory in bytes before and after."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort

STEPS = 20


def peak_bytes() -> int:
    if sys.platform == "linux":
        # Not getrusage: its peak includes the parent's memory at the time of the fork.
        status = Path("/proc/self/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def zeros_for(port: Any) -> np.ndarray:
    kind = port.type.removeprefix("tensor(").removesuffix(")")
    shape = [length if isinstance(length, int) else 1 for length in port.shape]
    return np.zeros(shape, "float32" if kind == "float" else kind)


def main(path: str) -> None:
    before = peak_bytes()
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {port.name: zeros_for(port) for port in session.get_inputs()}
    for _ in range(STEPS):
        session.run(None, feed)
    print(before, peak_bytes())


if __name__ == "__main__":
    main(sys.argv[1])
