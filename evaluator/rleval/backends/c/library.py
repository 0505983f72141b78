"""Compile a translated graph for this machine, and call it on an engine's buffers."""

import ctypes
import os
import platform
import shutil
import subprocess
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from rleval.backends.c.literals import c_type
from rleval.backends.c.program import Program
from rleval.backends.c.source import write_source
from rleval.backends.c.translate import Translation
from rleval.backends.copies import redirect
from rleval.backends.engine import Engine, Port
from rleval.messages.errors import Unsupported, summarize
from rleval.system.os_differences import (
    EXPORTED,
    SHARED_LIBRARY_FLAGS,
    folder_for_libraries,
    unload_library,
    words_of,
)

#: A larger batch runs in pieces of this many rows, whose intermediate results stay in the cache.
MAX_ROWS = 16
#: Not -ffast-math, under which a compiler may assume that no number is NaN or infinite.
FLAGS = ["-std=c99", "-O3", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"]
USUAL_COMPILERS = ("cc", "gcc", "clang")
ENTRY = """
/* One argument, because ctypes converts each of them at every call. */
struct call {{ size_t rows; void *buffers[]; }};

{exported}void run(const struct call *call)
{{
    for (size_t row = 0; row < call->rows; row += MAX_ROWS) {{
        const size_t left = call->rows - row;
        evaluate(left < MAX_ROWS ? (int)left : MAX_ROWS,
            {arguments});
    }}
}}
"""


def compiler() -> list[str]:
    """The command that CC names, or the system's."""
    named = os.environ.get("CC", "")
    words = [named] if shutil.which(named) else words_of(named)  # a path may have spaces
    commands = [words] if words else [[name] for name in USUAL_COMPILERS]
    for command in commands:
        if shutil.which(command[0]):
            return command
    lacking = f"{words[0]} is not" if words else f"none of {', '.join(USUAL_COMPILERS)} is"
    raise Unsupported(
        f"--backend c needs a C compiler, and {lacking} on the PATH.",
        "Install gcc or clang, or name one in the CC environment variable.",
    )


def compile_program(program: Program) -> bytes:
    """The contents of a shared library, for `LoadedLibrary`."""
    arrays = [*program.inputs, *(output.array for output in program.outputs)]
    arguments = ",\n            ".join(
        f"({c_type(array.dtype)} *)call->buffers[{position}] + row * {array.size}"
        for position, array in enumerate(arrays)
    )
    entry = ENTRY.format(exported=EXPORTED, arguments=arguments)
    code = write_source(program, MAX_ROWS).code + entry
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    command = [*compiler(), *FLAGS, "-march=native" if is_x86 else "-mcpu=native"]
    with _scratch_folder() as folder:
        source = folder / "policy.c"
        library = folder / "policy.so"
        source.write_text(code, encoding="utf-8")
        try:
            subprocess.run(
                [*command, "-o", str(library), str(source), *SHARED_LIBRARY_FLAGS],
                check=True,
                capture_output=True,
                errors="replace",
            )
        except subprocess.CalledProcessError as error:
            said = " ".join(error.stderr.split())[:300] or f"exit code {error.returncode}"
            raise Unsupported(
                f"{command[0]} could not compile the generated C: {said}",
                "Name a working gcc or clang in the variable CC, or use --backend onnx.",
            ) from error
        return library.read_bytes()


class LoadedLibrary:
    """A copy of its own of a compiled program, which is unloaded when this object goes."""

    def __init__(self, contents: bytes) -> None:
        with _scratch_folder() as folder:
            file = folder / "policy.so"
            file.write_bytes(contents)
            # PyDLL keeps the interpreter's lock: letting go of it would cost time in each call.
            library = ctypes.PyDLL(str(file))
        self.run = library.run
        self.run.restype = None
        weakref.finalize(self, _unload, library._handle, folder).atexit = False


def _unload(handle: int, folder: Path) -> None:
    unload_library(handle)
    shutil.rmtree(folder, ignore_errors=True)  # on Windows, it is still there


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    try:
        folder = tempfile.mkdtemp(dir=folder_for_libraries())
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise Unsupported(
            f"The generated C cannot be built and loaded: {summarize(error)}",
            "Set TMPDIR to a folder with free space from which programs may run.",
        ) from error


class CEngine(Engine):
    """Calls compiled code, which serves any batch size, on buffers whose addresses never change."""

    def __init__(
        self,
        library: LoadedLibrary,
        translation: Translation,
        ports: Sequence[Port],
        wanted: Sequence[str],
        batch: int,
    ) -> None:
        super().__init__(ports, batch)
        if batch > 1 and not translation.takes_batches:
            raise Unsupported(
                f"C cannot run this network on a batch of {batch}: the first axis of an input or "
                "output is not the batch.",
                "Use --backend onnx.",
            )
        self._results = {}
        for name, output in zip(translation.output_names, translation.program.outputs, strict=True):
            shape = output.shape if batch == 1 else (batch, *output.shape[1:])
            self._results[name] = np.zeros(shape, output.dtype)
        self.outputs = {name: self._results[name] for name in wanted}
        buffers = [self.inputs[port.name] for port in translation.inputs]
        buffers += [self._results[name] for name in translation.output_names]
        words = [batch, *(buffer.ctypes.data for buffer in buffers)]
        self._call = cast(Any, (ctypes.c_size_t * len(words))(*words))
        self.compute = self._launch = partial(library.run, ctypes.byref(self._call))
        # Whoever holds only `compute` must also keep alive its code, and the memory that it uses.
        self._call.buffers = buffers
        self._call.library = library
        start = time.perf_counter_ns()
        self.compute()
        self.first_call_ns = time.perf_counter_ns() - start

    def move_to(self, library: LoadedLibrary) -> None:
        """Go on with another copy of the same library."""
        redirect(self._launch, partial(library.run, *self._launch.args))
        self._call.library = library

    def peek(self, name: str) -> np.ndarray:
        return self._results[name].copy()
