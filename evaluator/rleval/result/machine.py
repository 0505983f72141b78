"""Facts about this machine for a result. They name no host and no user."""

import platform

import psutil

from rleval.result.fields import MachineFacts
from rleval.system.cores import can_pin, usable_cores
from rleval.system.installation import installed_versions
from rleval.system.os_differences import is_on_battery, load_average, processor_name
from rleval.version import __version__

LIBRARIES = ("ray", "torch", "onnxruntime-gpu", "onnxruntime", "gymnasium", "ale-py", "numpy")


def describe_machine() -> MachineFacts:
    """Call before starting any work: it samples how busy the machine is without rleval."""
    versions = {"rleval": __version__, "python": platform.python_version()}
    versions |= installed_versions(*LIBRARIES)
    return {
        "cpu": processor_name(),
        "cores": usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
        "os": f"{platform.system()} {platform.machine()}",
        "gpu": None,
        "load": load_average(),
        "busy_percent": psutil.cpu_percent(interval=0.15),
        "on_battery": is_on_battery(),
        "can_pin": can_pin(),
        "versions": versions,
    }
