"""What NVML says about the GPU that this process is using."""

import os
from typing import Any

import pynvml

from evaluator.backends.engine import Target


def gpu_facts(target: Target) -> dict[str, Any] | None:
    """Call right after a repeat: utilisation is the driver's figure for the last second or less."""
    if not target.on_gpu:
        return None
    try:
        pynvml.nvmlInit()
        handle = _handle(target)
        memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
        return {
            "name": pynvml.nvmlDeviceGetName(handle),
            "driver": pynvml.nvmlSystemGetDriverVersion(),
            "memory_used_mb": memory.used // 2**20,
            "memory_total_mb": memory.total // 2**20,
            "utilization_percent": pynvml.nvmlDeviceGetUtilizationRates(handle).gpu,
        }
    except (pynvml.NVMLError, IndexError) as error:
        return {"unavailable": str(error)}


def _handle(target: Target) -> Any:
    handles = [pynvml.nvmlDeviceGetHandleByIndex(i) for i in range(pynvml.nvmlDeviceGetCount())]
    # NVML numbers GPUs differently from CUDA, so look for this process first.
    for handle in handles:
        if any(p.pid == os.getpid() for p in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)):
            return handle
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    name = visible.split(",")[target.gpu_index].strip() if visible else str(target.gpu_index)
    return handles[int(name)] if name.isdigit() else pynvml.nvmlDeviceGetHandleByUUID(name)
