"""Does the same command give the same numbers, on a machine with slow spells?"""

import contextlib
import io
import json
import math
import multiprocessing
import os
import random
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.common import EXAMPLES, ROOT, Figure, at_most
from rleval.options.declarations import Options

INVOCATIONS, WITHOUT_NEIGHBOUR, TIMED_PAIRS = 20, 5, 6
RELEASE = "f145f45"
SOURCE = ROOT / "evaluator"
COMMANDS = {"pong": [EXAMPLES / "pong", "--env", "Pong"], "cartpole": [EXAMPLES / "cartpole"]}


class Invocation(NamedTuple):
    seconds: float
    runs: list[dict[str, Any]]

    def estimates(self) -> dict[str, tuple[float, float, float]]:
        rllib, onnx = self.runs
        speedup = onnx["speedup"] | {"value": onnx["speedup"]["ratio"]}
        named = {"rllib": rllib["time_us"], "onnx": onnx["time_us"], "speedup": speedup}
        return {k: (v["value"], v["low"] or 0, v["high"] or math.inf) for k, v in named.items()}


@contextlib.contextmanager
def neighbour() -> Iterator[None]:
    """Slow spells of about 1.5 s on every core at once, with rests of about 1 s. Linux only."""
    seed = random.random()
    processes = [
        multiprocessing.get_context("fork").Process(target=_disturb, args=(core, seed), daemon=True)
        for core in vars(os)["sched_getaffinity"](0)
    ]
    for process in processes:
        process.start()
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.join()


def _disturb(core: int, seed: float) -> None:
    """In a spell it wakes every 0.2 ms, and copies the next half MiB of 64."""
    vars(os)["sched_setaffinity"](0, {core})
    rng, size, piece = random.Random(seed), 2**26, 2**19
    source, target = memoryview(os.urandom(size)), bytearray(size)
    change, at = time.monotonic(), 0
    while True:
        change += rng.expovariate(1 / 1.5)
        while time.monotonic() < change:
            at = (at + piece) % size
            target[at : at + piece] = source[at : at + piece]
            time.sleep(1e-4)
        change += rng.expovariate(1)
        time.sleep(max(change - time.monotonic(), 0))


def _invoke(name: str, is_disturbed: bool, source: Path = SOURCE) -> Invocation:
    package = "rleval" if source == SOURCE else "evaluator"  # as the release named it
    words = ["-m", package, "latency", *map(str, COMMANDS[name]), "--format", "json"]
    with neighbour() if is_disturbed else contextlib.nullcontext():
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-P", *words],
            env=os.environ | {"PYTHONPATH": str(source)},
            capture_output=True,
            check=True,
        )
        return Invocation(time.perf_counter() - start, json.loads(done.stdout)["runs"])


def figures() -> Iterator[Figure]:
    for name in COMMANDS:
        disturbed: list[Invocation] = []
        plain: list[Invocation] = []
        for number in range(INVOCATIONS):
            disturbed.append(_invoke(name, True))
            if number % (INVOCATIONS // WITHOUT_NEIGHBOUR) == 0:
                plain.append(_invoke(name, False))
        shares = [median(x.runs[0]["undisturbed_share"] for x in own) for own in (disturbed, plain)]
        yield Figure(
            f"{name}: undisturbed calls, with and without", "{:.0%}, {:.0%}".format(*shares)
        )
        for what in ("rllib", "onnx", "speedup"):
            yield from _agreement(name, what, disturbed, plain)
    yield from _cost()


def _agreement(
    name: str, what: str, disturbed: Sequence[Invocation], plain: Sequence[Invocation]
) -> Iterator[Figure]:
    estimates = sorted(each.estimates()[what] for each in disturbed)
    middle = median(value for value, _, _ in estimates)
    held = sum(low <= middle <= high for _, low, high in estimates)
    width = median((high - low) / 2 / value for value, low, high in estimates)
    lowest, highest = estimates[1][0], estimates[-2][0]
    shift = middle / median(each.estimates()[what][0] for each in plain)
    name = f"{name}, {what}"
    yield Figure(f"{name}: intervals that hold the median", f"{held} of 20", "17", held >= 17)
    yield Figure(f"{name}: median half-width", f"{width:.1%}", "5% or less", width <= 0.05)
    yield at_most(f"{name}: the middle 18", highest / lowest, 1.1, f"{lowest:.4g} to {highest:.4g}")
    label = f"{name}: the median over that without the neighbour"
    yield Figure(label, f"{shift:.3f}x", "within 5%", abs(shift - 1) <= 0.05)


def _cost() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as scratch:
        archive = subprocess.check_output(["git", "archive", RELEASE, "evaluator"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(scratch, filter="data")
        subprocess.run([sys.executable, "-m", "compileall", "-q", scratch], check=True)
        _invoke("pong", False, Path(scratch))  # it fills that release's cache
        for is_disturbed, limit in ((True, 1.25), (False, 1)):
            then_source = Path(scratch)
            timed: dict[Path, list[Invocation]] = {SOURCE: [], then_source: []}
            for source in [SOURCE, then_source, then_source, SOURCE] * (TIMED_PAIRS // 2):
                timed[source].append(_invoke("pong", is_disturbed, source))
            now, then = (median(each.seconds for each in own) for own in timed.values())
            waited = sum(len(each.runs[0]["repeats"]) > Options.repeats for each in timed[SOURCE])
            where = "with" if is_disturbed else "without"
            label = f"the headline command's time over the last release's, {where} the neighbour"
            detail = f"{now:.1f} and {then:.1f} s; {waited} waited for a quiet moment"
            yield at_most(label, now / then, limit, detail)
