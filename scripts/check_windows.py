"""The README's commands in cmd under Wine, on Windows' Python and wheels, in a clone with autocrlf.

Wine is not Windows: it shows no real timings, unequal cores, path limit or Ctrl-C at a console.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from check_pins import ROOT, WINDOWS, resolved

WINE = Path("/usr/lib/wine/wine64")
#: Microsoft's own C runtime comes with Python. numpy calls functions that Wine's lacks.
C_RUNTIME = "ucrtbase msvcp140 msvcp140_1 msvcp140_2 msvcp140_atomic_wait vcruntime140 "
C_RUNTIME += "vcruntime140_1 concrt140 vcomp140"
#: Wine would otherwise offer to download .NET and a browser, and add to the desktop's menus.
SWITCHED_OFF = "mscoree,mshtml,winemenubuilder.exe"
#: Libraries written in Rust, such as pydantic's, call this. Wine 8 has it only by its older name.
RANDOM_BYTES = "EXPORTS\nProcessPrng = advapi32.SystemFunction036\n"

SHORT = "--steps 200 --repeats 2"
#: Each with the backends that must have run.
COMMANDS = {
    "latency checkpoints/pong --env Pong": {"rllib", "onnx"},
    f"throughput checkpoints/cartpole --workers 1 {SHORT}": {"rllib", "onnx"},
    f"forward checkpoints/cartpole --backend torch,onnx,c {SHORT}": {"torch", "onnx", "c"},
    "export checkpoints/cartpole --out ../made/bundle": set(),
    f"capacity ../made/bundle --budget p99=50ms {SHORT}": {"onnx"},
    f"study checkpoints/cartpole --out ../made/study --workers 0 {SHORT}": {"rllib", "onnx"},
    "profile checkpoints/cartpole": set(),
    "doctor checkpoints/cartpole": {"rllib", "onnx"},
}
TESTS = [
    '-m "not slow"',
    "-m slow tests/system/test_os_differences.py",
    "-m slow tests/sources/test_rollouts.py -k reproduces_the_reference",
]


class Windows:
    """A folder with Python and gcc for Windows, the wheels to install, and Wine's drive C."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._programs = folder / "programs"
        self._wheels = folder / "wheels"
        self._drive = folder / "wine/drive_c"
        self._clone = self._drive / "rleval"
        if not (WINE.exists() and shutil.which("micromamba")):
            sys.exit("This needs micromamba, and Debian's Wine: apt-get install wine64")

    def install(self) -> None:
        """All that takes the network. It starts no Wine."""
        if not (self._programs / "python.exe").exists():
            conda = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
            conda += ["--platform", "win-64", "--prefix", self._programs]
            subprocess.run([*conda, "python=3.11", "m2w64-gcc"], check=True)
            # micromamba puts pip where Linux has it, and Wine would take that folder for Lib.
            shutil.rmtree(self._programs / "lib", ignore_errors=True)
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", self._wheels]
        pip += ["--platform", "win_amd64", "--python-version", "3.11", "--only-binary", ":all:"]
        subprocess.run([*pip, "--no-deps", *resolved(WINDOWS)], check=True)
        subprocess.run([*pip, "setuptools"], check=True)

    def run(self) -> None:
        try:
            self._set_up_wine()
            self._check_out()
            shutil.rmtree(self._drive / "made", ignore_errors=True)
            for command, backends in COMMANDS.items():
                self._rleval(command, backends)
            for arguments in TESTS:
                self._cmd(f"python scripts/test {arguments}")
        finally:  # the server of this folder alone
            subprocess.run([WINE.with_name("wineserver"), "--kill"], env=self._variables())

    def _variables(self) -> dict[str, str]:
        folders = [self._programs / name for name in ("", "Library/bin", "Library/mingw-w64/bin")]
        return {
            "HOME": str(self._folder),
            "LC_ALL": "C.UTF-8",
            "WINEPREFIX": str(self._drive.parent),
            "WINEDEBUG": os.environ.get("WINEDEBUG", "-all"),
            "WINEPATH": ";".join(f"Z:{folder}" for folder in folders).replace("/", "\\"),
            "WINEDLLOVERRIDES": f"{SWITCHED_OFF}=;{','.join(C_RUNTIME.split())}=n,b",
            "KMP_AFFINITY": "disabled",  # torch's OpenMP would make a call that Wine lacks
            "PIP_NO_INDEX": "1",
            "PIP_FIND_LINKS": f"Z:{self._wheels}",
            "PIP_COMPILE": "0",
        }

    def _set_up_wine(self) -> None:
        library = self._drive / "windows/system32/bcryptprimitives.dll"
        self._drive.mkdir(parents=True, exist_ok=True)
        self._cmd(r"reg add HKCU\Software\Wine /v Version /d win10 /f", self._drive)
        # Else a crash would wait for a debugger.
        debugging = r"HKLM\Software\Microsoft\Windows NT\CurrentVersion\AeDebug"
        self._cmd(f'reg add "{debugging}" /v Debugger /d "" /f', self._drive)
        if not library.exists():
            (library.parent / "random.def").write_text(RANDOM_BYTES)
            self._cmd(f"gcc -shared random.def -o {library.name}", library.parent)

    def _check_out(self) -> None:
        """The last commit. The .venv of an earlier check stays."""
        self._clone.mkdir(exist_ok=True)
        for step in ("init", f"fetch {ROOT.as_uri()} HEAD", "checkout --force FETCH_HEAD"):
            verb, *rest = step.split()
            git = ["git", "-c", "core.autocrlf=true", verb, "--quiet", *rest]
            subprocess.run(git, cwd=self._clone, check=True)

    def _rleval(self, command: str, backends: set[str]) -> None:
        self._cmd(f"python scripts/rleval {command} --format json > ..\\result.json")
        result = json.loads((self._drive / "result.json").read_bytes())
        ran = {run["backend"] for run in result["runs"] if run["steps"]}
        if lacking := backends - ran:
            sys.exit(f"windows: {command} did not measure {sorted(lacking)}.")
        if any(run["pinned"] is False for run in result["runs"]):
            sys.exit(f"windows: {command} did not pin its runs.")

    def _cmd(self, line: str, folder: Path | None = None) -> None:
        """Through a batch file, so that cmd reads the line as it is typed."""
        print(f"> {line}", flush=True)
        start = time.monotonic()
        (self._drive / "line.bat").write_bytes(f"@{line}\r\n@exit %errorlevel%\r\n".encode())
        with subprocess.Popen(
            [WINE, "cmd", "/c", r"C:\line.bat"],
            cwd=folder or self._clone,
            env=self._variables(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        ) as process:
            print(process.communicate()[0].decode(errors="replace"), end="")
        if process.returncode:
            sys.exit(f"windows: that ended with code {process.returncode}.")
        print(f"({time.monotonic() - start:.0f} s)", flush=True)
