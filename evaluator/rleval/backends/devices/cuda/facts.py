"""What the GPU that this process uses is, and what it can do."""

import contextlib
import os
from collections.abc import Callable
from typing import Any

from rleval.backends.devices.cuda import driver
from rleval.backends.engine import Target
from rleval.messages.errors import Unsupported

#: The compute capability of Ampere, the first generation with TF32.
FIRST_WITH_TF32 = 8


def require_tf32(target: Target, capability: int) -> None:
    """Both runtimes accept the setting on any card, and then compute in fp32 without a word."""
    if capability < FIRST_WITH_TF32:
        raise Unsupported(
            f"{target.device} has no tf32: that needs compute capability {FIRST_WITH_TF32} "
            f"(Ampere) or later, and this card has {capability}.",
            "Use --precision fp32 or fp16.",
        )
    if os.environ.get("NVIDIA_TF32_OVERRIDE") == "0":
        raise Unsupported(
            "NVIDIA_TF32_OVERRIDE=0 switches tf32 off.", "Unset it, or use --precision fp32."
        )


def gpu_facts(target: Target) -> dict[str, Any]:
    """Call right after a repeat: utilisation is the driver's figure for the last second or less."""
    facts: dict[str, Any] = {}
    with contextlib.suppress(OSError):
        facts["uuid"] = driver.gpu_uuid(target.gpu_index)
    try:
        import pynvml as nvml
    except ImportError:
        return facts | {"unavailable": "nvidia-ml-py is not installed"}
    try:
        nvml.nvmlInit()
        card = _card(nvml, facts.get("uuid"), target.gpu_index)
    except (nvml.NVMLError, IndexError) as error:
        return facts | {"unavailable": str(error)}
    queries: dict[str, Callable[[], Any]] = {
        "uuid": lambda: nvml.nvmlDeviceGetUUID(card),
        "name": lambda: nvml.nvmlDeviceGetName(card),
        "driver": nvml.nvmlSystemGetDriverVersion,
        "memory_used_mb": lambda: nvml.nvmlDeviceGetMemoryInfo(card).used // 2**20,
        "memory_total_mb": lambda: nvml.nvmlDeviceGetMemoryInfo(card).total // 2**20,
        "utilization_percent": lambda: nvml.nvmlDeviceGetUtilizationRates(card).gpu,
    }
    for key, query in queries.items():
        with contextlib.suppress(nvml.NVMLError):  # a MIG partition has no utilisation, for one
            facts[key] = query()
    return facts


def _card(nvml: Any, uuid: str | None, index: int) -> Any:
    """NVML numbers the cards differently from CUDA, so the index is the last resort."""
    if uuid:
        for name in (uuid, uuid.replace("GPU-", "MIG-")):
            with contextlib.suppress(nvml.NVMLError):
                return nvml.nvmlDeviceGetHandleByUUID(name)
    cards = [nvml.nvmlDeviceGetHandleByIndex(i) for i in range(nvml.nvmlDeviceGetCount())]
    for card in cards:
        with contextlib.suppress(nvml.NVMLError):
            if any(p.pid == os.getpid() for p in nvml.nvmlDeviceGetComputeRunningProcesses(card)):
                return card
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    name = visible.split(",")[index].strip() if visible else str(index)
    return cards[int(name)] if name.isdigit() else nvml.nvmlDeviceGetHandleByUUID(name)
