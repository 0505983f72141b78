"""What the sections share: the row they yield, and a way to take turns with rleval."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest import mock

import psutil

from rleval import Result
from rleval.runner.progress import Progress

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "checkpoints"
KNOWN = ROOT / "tests/corpus/known_cost/checkpoint"
KNOWN_CODE = KNOWN.parent / "user_code.py"


class Figure(NamedTuple):
    name: str
    measured: str
    target: str = ""
    met: bool | None = None


def at_least(name: str, ratio: float, target: float, detail: str) -> Figure:
    return Figure(name, f"{ratio:.2f}x ({detail})", f"{target:g}x or more", bool(ratio >= target))


def at_most(name: str, ratio: float, target: float, detail: str) -> Figure:
    return Figure(name, f"{ratio:.2f}x ({detail})", f"{target:g}x or less", bool(ratio <= target))


def paired(first: Sequence[float], second: Sequence[float]) -> float:
    return median(a / b for a, b in zip(first, second, strict=True))


def both_us(first: Sequence[float], second: Sequence[float]) -> str:
    return f"{median(first):,.1f} and {median(second):,.1f} us"


def in_turns(
    measure: Callable[[], Result], baseline: Callable[[], float]
) -> tuple[list[float], list[float]]:
    """rleval's per-repeat figures for one run, and the baseline's, taken after each repeat.

    A shared machine changes speed within seconds, so only neighbours in time are comparable.
    """
    theirs: list[float] = []
    advance = Progress.advance

    def after_each_part(progress: Progress) -> None:
        if "repeat" in progress.status:
            theirs.append(baseline())
        advance(progress)

    with mock.patch.object(Progress, "advance", after_each_part):
        (run,) = measure().runs
    return run.figures(), theirs


@contextmanager
def one_core() -> Iterator[None]:
    """Virtual cores differ in speed, so both sides of a serial comparison get the same one."""
    process = psutil.Process()
    if not hasattr(process, "cpu_affinity"):
        yield
        return
    cores = process.cpu_affinity()
    process.cpu_affinity(cores[-1:])
    try:
        yield
    finally:
        process.cpu_affinity(cores)


@contextmanager
def steady_heap() -> Iterator[None]:
    """Keep glibc from returning memory after each call, here for good and in rleval's children.

    Whether it does depends on a process's past, and can double RLlib's time. This is its best case.
    """
    settings = {"TRIM": (-1, 10**9), "MMAP": (-3, 2**25)}
    for parameter, value in settings.values() if platform.libc_ver()[0] == "glibc" else ():
        ctypes.CDLL(None).mallopt(parameter, value)
    variables = {f"MALLOC_{name}_THRESHOLD_": str(value) for name, (_, value) in settings.items()}
    with mock.patch.dict(os.environ, variables):
        yield


@contextmanager
def planted(**microseconds: float) -> Iterator[None]:
    costs = {f"KNOWN_{name.upper()}_US": str(us) for name, us in microseconds.items()}
    with mock.patch.dict(os.environ, costs):
        yield
