"""Run the Python of this checkout's .venv, which is made on first use and when the pins change.

It keeps to what Python 3.6 has, so that one which is too old gets a message.
"""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
STAMP = VENV / "rleval-stamp"
LOG = VENV / "install.log"
IS_SUPPORTED = "import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))"


def ensure() -> None:
    pins = b"".join((ROOT / name).read_bytes() for name in ("constraints.txt", "setup.cfg"))
    stamp = hashlib.sha256(os.fsencode(ROOT) + pins).hexdigest()
    if PYTHON.exists() and STAMP.exists() and STAMP.read_text() == stamp:
        return
    base = _base_python()
    print(f"Installing rleval into {VENV}. This takes a few minutes, once.", file=sys.stderr)
    if subprocess.call([base, "-m", "venv", VENV], stdout=sys.stderr):
        sys.exit(f"{base} could not make {VENV}. On Debian or Ubuntu, install python3-venv.")
    pip = [PYTHON, "-m", "pip", "install", "--disable-pip-version-check"]
    wanted = ["-c", "constraints.txt", "-e", ".[dev]"]
    with LOG.open("wb") as log:
        code = subprocess.call([*pip, *wanted], cwd=ROOT, stdout=log, stderr=log)
    if code:
        print(*LOG.read_text(errors="replace").splitlines()[-20:], sep="\n", file=sys.stderr)
        sys.exit(f"The install failed. The whole log is {LOG}.")
    STAMP.write_text(stamp)


def _base_python() -> str:
    named = os.environ.get("PYTHON")
    for name in [named] if named else ["python3.11", sys.executable, "python3.12", "python3.13"]:
        found = shutil.which(name)
        if found and subprocess.call([found, "-c", IS_SUPPORTED], stderr=subprocess.DEVNULL) == 0:
            return found
    print(
        "rleval needs Python 3.11 to 3.13. Install one, and start this script with it or name it "
        "in the variable PYTHON.",
        file=sys.stderr,
    )
    sys.exit(2)


def become_python(*arguments: object) -> None:
    """It never returns."""
    ensure()
    command = [str(each) for each in (PYTHON, *arguments)]
    if os.name != "nt":
        os.execv(PYTHON, command)
    # Windows cannot replace a process. Its Ctrl-C reaches both, and is for the child to answer.
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)
    sys.exit(subprocess.call(command))
