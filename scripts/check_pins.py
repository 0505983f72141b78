"""Whether `scripts/rleval` can install from wheels alone on other systems, with the same pins."""

import os
import subprocess
import sys
from pathlib import Path

from requirements import added_by, plain_install

ROOT = Path(__file__).resolve().parents[1]
WINDOWS = "x86_64-pc-windows-msvc"
SYSTEMS = (WINDOWS, "aarch64-apple-darwin", "aarch64-manylinux_2_28")
#: The oldest for which torch and ONNX Runtime have wheels.
OLDEST_MACOS = "14.0"


def resolved(system: str, python: str = "3.11") -> list[str]:
    """By uv, since pip would read each requirement's conditions as this system."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-"]
    command += ["--constraint", "constraints.txt", "--only-binary", ":all:"]
    command += ["--python-platform", system, "--python-version", python]
    command += ["--quiet", "--no-header", "--no-annotate", "--system-certs"]
    variables = os.environ | {"MACOSX_DEPLOYMENT_TARGET": OLDEST_MACOS}
    wanted = "\n".join([*plain_install(), *added_by("dev")])
    return subprocess.check_output(
        command, input=wanted, cwd=ROOT, env=variables, text=True
    ).split()


def check_pins() -> None:
    for system in SYSTEMS:
        for python in ("3.11", "3.12", "3.13"):
            print(f"{system}, Python {python}: {len(resolved(system, python))} wheels", flush=True)
