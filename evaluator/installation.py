"""What is known to be wrong, or untested, in the libraries that rleval was installed beside."""

import re
from collections.abc import Mapping
from importlib import metadata

OLDEST_RAY, NEWEST_RAY = (2, 49), (2, 61)
TESTED_RAY = "Ray {}.{} to {}.{}".format(*OLDEST_RAY, *NEWEST_RAY)
ONNX_RUNTIMES = ("onnxruntime", "onnxruntime-gpu")


def is_tested_ray(version: str) -> bool:
    return OLDEST_RAY <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= NEWEST_RAY


def installed_versions(*names: str) -> dict[str, str]:
    return {name: found.version for name in names for found in metadata.distributions(name=name)}


def fix_for_untested_ray() -> str | None:
    """The second line for an unexpected error inside Ray, if Ray's version may be its cause."""
    version = installed_versions("ray").get("ray")
    if version is None or is_tested_ray(version):
        return None
    return (
        f"The likely cause is the installed Ray {version}: rleval is tested with {TESTED_RAY}. "
        "Run it in an environment with one of those, which opens this checkpoint too."
    )


def onnxruntime_clash(versions: Mapping[str, str]) -> str | None:
    """The cause and the fix, if both builds are among these installed versions."""
    if not all(name in versions for name in ONNX_RUNTIMES):
        return None
    return (
        "Both onnxruntime and onnxruntime-gpu are installed. They share one folder, so each has "
        "overwritten part of the other.\nRun `pip uninstall onnxruntime onnxruntime-gpu`, then "
        "install one of them."
    )
