"""Adapt the requirements in setup.cfg to the environment that rleval is being installed into.

That is often the one that trained the policy, and pip must not change what it trained with.
"""

import os
import sysconfig
from configparser import ConfigParser
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

#: Kept at whatever version is there. rleval says so when it runs on a Ray that it has not tested.
USERS_STACK = ("ray", "torch", "gymnasium")
#: Other builds of a library, which write to the same folder and so break each other.
OTHER_BUILDS = {"onnxruntime": ("onnxruntime-",), "opencv-python-headless": ("opencv-",)}
NOT_A_BUILD = ("onnxruntime-extensions", "onnxruntime-genai", "onnxruntime-tools")
#: Left out under RLEVAL_BUNDLES_ONLY=1.
FOR_CHECKPOINTS = (*USERS_STACK, "ale-py", "opencv-python-headless", "onnxscript")


def adapted(lines: list[str], installed: dict[str, str], bundles_only: bool) -> list[str]:
    kept = []
    for wanted in map(Requirement, lines):
        name, builds = wanted.name, OTHER_BUILDS.get(wanted.name, ())
        if bundles_only and name in FOR_CHECKPOINTS:
            continue
        if any(o.startswith(builds) and o not in (name, *NOT_A_BUILD) for o in installed):
            continue
        if name in USERS_STACK and name in installed:
            if not wanted.specifier.contains(installed[name], prereleases=True):
                continue
            if "gymnasium" in installed:  # ray[rllib] would replace it by one exact version
                wanted.extras.clear()
        # Otherwise pip upgrades numpy to suit the newest OpenCV, instead of taking an older OpenCV.
        if name == "numpy" and installed.get(name, "").startswith("1."):
            kept.append("numpy<2")
        else:
            kept.append(str(wanted))
    return kept


def installed_versions() -> dict[str, str]:
    """pip hides the environment's packages from a build, so this looks in their folder."""
    found = metadata.distributions(path=[sysconfig.get_path("purelib")])
    return {canonicalize_name(each.name): each.version for each in found if each.name}


def declared() -> list[str]:
    config = ConfigParser()
    config.read(Path(__file__).with_name("setup.cfg"))
    return config["options"]["install_requires"].strip().splitlines()


if __name__ == "__main__":
    from setuptools import setup

    bundles_only = os.environ.get("RLEVAL_BUNDLES_ONLY") == "1"
    setup(install_requires=adapted(declared(), installed_versions(), bundles_only))
