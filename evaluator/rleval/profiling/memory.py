"""The memory that an exported policy needs, measured in a process that does nothing else."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from rleval.messages.errors import Unsupported
from rleval.system.offline import offline_settings

#: Run by its path, because importing it as a module would load rleval too.
SCRIPT = Path(__file__).with_name("bare_process.py")


@dataclass(frozen=True)
class Memory:
    """Peak resident memory."""

    peak_mb: float
    #: The part of it that Python, numpy and ONNX Runtime took before the model was loaded.
    runtime_mb: float


def bare_memory(model: bytes) -> Memory:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "policy.onnx")).write_bytes(model)
        done = subprocess.run(
            [sys.executable, "-P", SCRIPT, path],
            capture_output=True,
            errors="replace",
            # Each thread of numpy's would bring buffers that the policy never uses.
            env=os.environ | offline_settings() | {"OPENBLAS_NUM_THREADS": "1"},
            check=False,
        )
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
        raise Unsupported(f"The exported policy does not run in a bare process: {said}")
    before, peak = map(int, done.stdout.split()[-2:])
    return Memory(peak / 1e6, before / 1e6)
