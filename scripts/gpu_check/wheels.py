"""The small libraries that rleval needs and a GPU machine may lack, carried as wheels."""

import platform
import subprocess
import sys
import zipfile
from collections.abc import Iterable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

#: Each module, and the package that has it. torch, numpy, scipy and ONNX are too large to carry.
SMALL = {name: name for name in ("pydantic", "psutil", "loky", "msgpack", "tqdm", "filelock")}
SMALL |= {"click": "click", "tabulate": "tabulate", "pynvml": "nvidia-ml-py"}
#: With it, the CPU build of ONNX Runtime reaches any GPU. Without it, only those checks do not run.
PLUGIN = "onnxruntime-ep-webgpu"
LARGE = ("numpy", "scipy", "onnx", "onnxruntime")
PYTHONS = ("3.11", "3.12", "3.13")


def fetch(folder: Path, constraints: Path, machine: str) -> None:
    """For every supported Python, since the GPU machine's may not be this one."""
    tags = [f"--platform=manylinux_2_{glibc}_{machine}" for glibc in (28, 17)]
    tags.append(f"--platform=manylinux2014_{machine}")
    for python in PYTHONS:
        target = folder / f"{python}-{machine}"
        for stale in target.glob("*.whl"):
            stale.unlink()
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", *tags]
        command += [f"--python-version={python}", f"--constraint={constraints}", f"--dest={target}"]
        subprocess.run([*command, *SMALL.values(), PLUGIN], check=True)


def unpack(folder: Path, scratch: Path) -> None:
    python = "{}.{}".format(*sys.version_info)
    for wheel in (folder / f"{python}-{platform.machine()}").glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(scratch)


def missing(modules: Iterable[str]) -> list[str]:
    return [name for name in modules if not find_spec(name) or _is_too_old(name)]


def _is_too_old(module: str) -> bool:
    """An older pydantic would name a result's JSON fields otherwise, without a word."""
    if module != "pydantic":
        return False
    return tuple(map(int, metadata.version(module).split(".")[:2])) < (2, 12)
