"""What is missing, wrong or untested in the libraries that rleval was installed beside."""

import contextlib
import re
from collections.abc import Mapping
from importlib import metadata

from rleval.messages.errors import BadInput, Unsupported, summarize

OLDEST_RAY = (2, 49)
NEWEST_RAY = (2, 61)
#: Earlier versions have no ray/_private/authentication, and ignore RAY_AUTH_MODE.
FIRST_RAY_WITH_TOKENS = (2, 52)
TESTED_RAY = "Ray {}.{} to {}.{}".format(*OLDEST_RAY, *NEWEST_RAY)
ONNX_RUNTIMES = ("onnxruntime", "onnxruntime-gpu")
_RLLIB = '"ray[rllib]>={}.{},<{}.{}"'.format(*OLDEST_RAY, NEWEST_RAY[0], NEWEST_RAY[1] + 1)
#: The libraries that a plain install leaves out. By module: its name, and how to get it.
OPTIONAL = {
    "onnxruntime": (
        "ONNX Runtime",
        "Run `pip install onnxruntime`, or for an NVIDIA GPU `pip install onnxruntime-gpu`.",
    ),
    "ray": ("Ray", f"Run `pip install {_RLLIB} torch`."),
    "torch": ("torch", "Run `pip install torch`."),
    "gymnasium": ("Gymnasium", "Run `pip install gymnasium`."),
}


def missing_library(error: BaseException) -> BadInput | None:
    """The error to show in its place, if this is the failed import of an optional library."""
    if not (isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL):
        return None
    name, fix = OPTIONAL[error.name]
    return BadInput(f"This needs {name}, which is not installed.", fix)


def cannot_import_rllib(error: ImportError) -> BadInput:
    """Ray may be there without the packages of its `rllib` extra."""
    return BadInput(
        "A checkpoint runs in RLlib and torch, which cannot be imported "
        f"({summarize(error, 160)}).",
        OPTIONAL["ray"][1],
    )


def is_tested_ray(version: str) -> bool:
    return OLDEST_RAY <= _line_of(version) <= NEWEST_RAY


def _line_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def refuse_ray_without_tokens() -> None:
    version = installed_versions("ray").get("ray")
    if version and _line_of(version) < FIRST_RAY_WITH_TOKENS:
        raise BadInput(
            f"Ray {version} has no tokens, so any user of this machine could run code in the "
            "cluster that the workers need.",
            "Use --workers 0, or Ray {}.{} or newer. ".format(*FIRST_RAY_WITH_TOKENS)
            + "If you trust all of its users, add --accept open-cluster.",
        )


def installed_versions(*names: str) -> dict[str, str]:
    """Of those that are installed. Where the path has two, the first is the one that runs."""
    versions = {}
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def fix_for_untested_ray() -> str | None:
    """The second line for an unexpected error inside Ray, if Ray's version may be its cause."""
    version = installed_versions("ray").get("ray")
    if version is None or is_tested_ray(version):
        return None
    return (
        f"The likely cause is the installed Ray {version}: rleval is tested with {TESTED_RAY}. "
        "Run it in an environment with one of those, which opens this checkpoint too."
    )


def onnxruntime_clash(versions: Mapping[str, str]) -> Unsupported | None:
    """The error to raise or report, if both builds are among these installed versions."""
    if not all(name in versions for name in ONNX_RUNTIMES):
        return None
    return Unsupported(
        "Both onnxruntime and onnxruntime-gpu are installed. They share one folder, so each has "
        "overwritten part of the other.",
        "Run `pip uninstall onnxruntime onnxruntime-gpu`, then install one of them.",
    )
