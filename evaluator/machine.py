"""Facts about this machine for a result. They name no host and no user."""

import contextlib
import platform
import re
import sys
from pathlib import Path
from typing import Any

import loky
import psutil

from evaluator.errors import BadInput
from evaluator.installation import installed_versions
from evaluator.version import __version__

LIBRARIES = ("ray", "torch", "onnxruntime-gpu", "onnxruntime", "gymnasium", "ale-py", "numpy")


def usable_cores() -> int:
    """The cores that this process may use, within its affinity and its container's quota."""
    return int(loky.cpu_count())


def too_many_workers(workers: int, cores: int, where: str) -> BadInput:
    return BadInput(
        f"--workers {workers} needs {workers} cores, but {where} has {cores}.",
        "Lower --workers, or add --oversubscribe to let workers share cores.",
    )


def describe_machine() -> dict[str, Any]:
    """Call before starting any work: it samples how busy the machine is without rleval."""
    versions = {"rleval": __version__, "python": platform.python_version()}
    versions |= installed_versions(*LIBRARIES)
    return {
        "cpu": _processor(),
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
        "os": f"{platform.system()} {platform.machine()}",
        "gpu": None,
        "load": round(psutil.getloadavg()[0], 2),
        "busy_percent": psutil.cpu_percent(interval=0.15),
        "versions": versions,
    }


def _processor() -> str:
    with contextlib.suppress(OSError):
        if name := re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()):
            return name[1].strip()
    return platform.processor() or platform.machine()


def page_faults() -> int:
    """Of this process so far. Only on Linux, whose allocator the finding is about."""
    if sys.platform != "linux":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
