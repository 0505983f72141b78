"""What differs between Linux, macOS and Windows.

runner/janitor.py and profiling/bare_process.py run without rleval's modules, and keep their own.
"""

import contextlib
import ctypes
import getpass
import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

CUDA_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
#: The one that torch.compile looks for.
CXX_COMPILER = {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")

#: The signals that ask rleval to stop.
STOP_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
#: Those that ask a worker for its stack, and to give up its request. Windows has neither.
STACK_SIGNAL: int | None = getattr(signal, "SIGUSR1", None)
GIVE_UP_SIGNAL: int | None = getattr(signal, "SIGUSR2", None)

#: For `Popen`. A session of its own keeps the terminal's Ctrl-C away from a child, and marks its
#: descendants.
DETACHED: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

CAN_PIN = hasattr(os, "sched_setaffinity")


def allowed_cores(pid: int = 0) -> set[int]:
    """Of this thread, or of another process. Only if CAN_PIN."""
    return os.sched_getaffinity(pid)


def allow_cores(cores: set[int], pid: int = 0) -> None:
    """A system that refuses leaves the thread where it is."""
    with contextlib.suppress(OSError):
        os.sched_setaffinity(pid, cores)


def unload_library(handle: int) -> None:
    """ctypes never does that by itself."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.FreeLibrary(ctypes.c_void_p(handle))
    else:
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))


def processor_name() -> str:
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


def user_id() -> str:
    return getpass.getuser() if sys.platform == "win32" else str(os.getuid())


def is_users_own(folder: Path) -> bool:
    """On Windows, each user has a temporary folder of their own."""
    return sys.platform == "win32" or folder.lstat().st_uid == os.getuid()
