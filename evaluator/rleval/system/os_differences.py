"""What differs between Linux, macOS and Windows.

profiling/bare_process.py runs without rleval's modules, and keeps its own.
"""

import contextlib
import ctypes
import enum
import faulthandler
import getpass
import os
import platform
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TextIO

import psutil

IS_WINDOWS = sys.platform == "win32"


# Processes

#: The signals that ask rleval to stop.
STOP_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    if hasattr(signal, name)
]

#: For `Popen`. A session of its own keeps the terminal's Ctrl-C away from a child, and marks its
#: descendants.
DETACHED: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    DETACHED = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}


def session_of(pid: int) -> int | None:
    """None if the process has ended, and on Windows."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            return os.getsid(pid)
    return None


def subprocesses() -> list[psutil.Process]:
    """Those that this process started, or that they did."""
    found = psutil.Process().children(recursive=True)
    return [child for child in found if not (IS_WINDOWS and _is_systems_helper(child))]


def _is_systems_helper(process: psutil.Process) -> bool:
    """Windows adds a child for a console, and Wine one for its desktop."""
    try:
        return any(Path(p).name in ("conhost.exe", "explorer.exe") for p in process.cmdline()[:1])
    except psutil.Error:
        return False


class Nudge(enum.Enum):
    """What a busy worker can be asked from outside. Windows has named events for these signals."""

    SHOW_STACK = "SIGUSR1"
    GIVE_UP = "SIGUSR2"


if sys.platform == "win32":

    def answer_nudges(stack_file: TextIO, give_up: Callable[..., None]) -> None:
        """Its threads cannot act while a C extension holds the interpreter."""

        def answer(event: int, action: Callable[[], None]) -> None:
            while ctypes.windll.kernel32.WaitForSingleObject(event, -1) == 0:  # -1 is for ever
                action()

        signal.signal(signal.SIGINT, give_up)  # the one signal that also ends a sleep
        actions = {
            Nudge.SHOW_STACK: lambda: faulthandler.dump_traceback(stack_file),
            Nudge.GIVE_UP: lambda: signal.raise_signal(signal.SIGINT),
        }
        for kind, action in actions.items():
            event = _event(os.getpid(), kind)
            threading.Thread(target=answer, args=(event, action), daemon=True).start()

    def nudge(pid: int, kind: Nudge) -> None:
        event = _event(pid, kind)
        ctypes.windll.kernel32.SetEvent(event)
        ctypes.windll.kernel32.CloseHandle(event)

    def _event(pid: int, kind: Nudge) -> int:
        name = f"rleval-{pid}-{kind.name}"
        return int(ctypes.windll.kernel32.CreateEventW(None, False, False, name))

else:

    def answer_nudges(stack_file: TextIO, give_up: Callable[..., None]) -> None:
        # faulthandler works even while a C extension holds the interpreter.
        faulthandler.register(signal.Signals[Nudge.SHOW_STACK.value], stack_file, all_threads=True)
        signal.signal(signal.Signals[Nudge.GIVE_UP.value], give_up)

    def nudge(pid: int, kind: Nudge) -> None:
        os.kill(pid, signal.Signals[kind.value])


def how_it_ended(code: int) -> str:
    """From a child's return code."""
    if code < 0:
        return f"it was ended by {signal.Signals(-code).name} ({signal.strsignal(-code)})"
    # Windows' crashes have codes such as 0xC0000005, which are only known in hex.
    return f"it exited with code {f'0x{code:X}' if code >= 2**31 else code}"


# Cores

#: Windows counts a thread's CPU time in ticks of this length.
CPU_TICK_SECONDS = 1 / 64 if IS_WINDOWS else 0.0


def allowed_cores(pid: int = 0) -> set[int]:
    """Of a process, or by default of this thread. Empty on macOS, which cannot pin."""
    if sys.platform == "linux":
        return os.sched_getaffinity(pid)
    if sys.platform == "win32":
        return set(psutil.Process(pid or None).cpu_affinity())
    return set()


def allow_cores(cores: set[int], pid: int = 0) -> bool:
    """Returns whether the system did so. On Windows, it holds for all threads of the process."""
    with contextlib.suppress(OSError, psutil.Error):
        if sys.platform == "linux":
            os.sched_setaffinity(pid, cores)
            return True
        if sys.platform == "win32":
            psutil.Process(pid or None).cpu_affinity(list(cores))
            return True
    return False


# The machine


def processor_name() -> str:
    """`platform` says no more than "arm", "aarch64" or a family's number."""
    name = ""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            import winreg

            path = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, path) as key:
                name = winreg.QueryValueEx(key, "ProcessorNameString")[0]
        elif sys.platform == "darwin":
            name = _output_of("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string")
        else:  # on Arm, the kernel gives only part numbers, which lscpu knows
            name = _model_names(Path("/proc/cpuinfo").read_text())
            name = name or _model_names(_output_of("lscpu"))
    return name.strip() or platform.processor() or platform.machine()


def _model_names(listing: str) -> str:
    """There is one for each kind of core."""
    names = re.findall(r"^\s*model name[ \t]*:[ \t]*(\w.*)", listing, re.IGNORECASE | re.MULTILINE)
    return " + ".join(dict.fromkeys(name.strip() for name in names))


def _output_of(*command: str) -> str:
    in_english = os.environ | {"LC_ALL": "C"}
    return subprocess.run(command, capture_output=True, errors="replace", env=in_english).stdout


def load_average() -> float | None:
    if sys.platform == "win32":
        return None
    return round(os.getloadavg()[0], 2)


def is_on_battery() -> bool:
    try:
        battery = psutil.sensors_battery()
    except OSError:  # a container may have no /sys/class/power_supply
        return False
    return battery is not None and battery.power_plugged is False


def page_faults() -> int:
    """Of this process so far. Only on Linux, whose allocator the finding is about."""
    if sys.platform != "linux":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def waiting_clock() -> Callable[[], int]:
    """Gives the nanoseconds that this thread has waited for a core so far. Only Linux tells."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            return lambda: int(os.pread(file, 64, 0).split()[1])
    return lambda: 0


# Files

#: Ray puts its sockets in the scratch folder, and a socket's path can have about 100 bytes.
LONGEST_TEMP_PATH = 18
#: A variable that all of rleval's descendants inherit. Its value is the scratch folder.
WORKSPACE = "RLEVAL_WORKSPACE"


def folder_for_scratch() -> str:
    """On Windows, Ray's sockets are no files."""
    usual = tempfile.gettempdir()
    is_too_long = not IS_WINDOWS and len(usual) > LONGEST_TEMP_PATH
    return "/tmp" if is_too_long and os.access("/tmp", os.W_OK) else usual


def user_id() -> str:
    if sys.platform == "win32":
        return getpass.getuser()
    return str(os.getuid())


def is_users_own(folder: Path) -> bool:
    if sys.platform == "win32":
        return True  # each user has a temporary folder of their own
    return folder.lstat().st_uid == os.getuid()


def is_open_elsewhere(file: Path) -> bool:
    """Whether that keeps it from being replaced, as it does on Windows."""
    if not (IS_WINDOWS and file.is_file()):
        return False
    try:
        file.rename(file)
    except OSError as error:
        return getattr(error, "winerror", None) == 32  # a sharing violation
    return False


# Shells

#: cmd and each version of PowerShell read a quote inside an argument in a different way.
SHELL_KEEPS_QUOTES = not IS_WINDOWS


def as_typed(words: Sequence[str]) -> str:
    """A command line for this system's shells."""
    if not IS_WINDOWS:
        return shlex.join(words)
    return " ".join(map(_for_windows, words))


def _for_windows(word: str) -> str:
    if re.fullmatch(r"[\w:=./\\-]+", word):
        return word
    # Backslashes are doubled only before a quote, the closing one included.
    escaped = re.sub(r'(\\*)("|\Z)', lambda found: 2 * found[1] + (found[2] and r"\""), word)
    return f'"{escaped}"'


def words_of(command: str) -> list[str]:
    """On Windows, a backslash separates folders, as a slash does."""
    return shlex.split(command.replace("\\", "/") if IS_WINDOWS else command)


# Compilers and libraries

CUDA_LIBRARY = "nvcuda.dll" if IS_WINDOWS else "libcuda.so.1"
#: Elsewhere it uses Direct3D or Metal.
WEBGPU_USES_VULKAN = sys.platform == "linux"
BUILT_IN_SOFTWARE_ADAPTERS = ["Microsoft Basic Render Driver"] if IS_WINDOWS else []
#: The one that torch.compile looks for.
CXX_COMPILER = {"win32": "cl", "darwin": "clang++"}.get(sys.platform, "g++")
#: They follow the source file. clang for Windows refuses the other two, which gcc does not need.
SHARED_LIBRARY_FLAGS = ["-shared"] if IS_WINDOWS else ["-shared", "-fPIC", "-lm"]
EXPORTED = "__declspec(dllexport) " if IS_WINDOWS else ""


def folder_for_libraries() -> str | None:
    """Windows cannot delete a loaded library, so there it goes with the scratch folder."""
    return os.environ.get(WORKSPACE) if IS_WINDOWS else None


def unload_library(handle: int) -> None:
    """ctypes never does that by itself."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.FreeLibrary(ctypes.c_void_p(handle))
    else:
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))
