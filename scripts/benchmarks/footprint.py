"""How long whole commands take, and their peak memory over all processes."""

import contextlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from statistics import median

import psutil

from benchmarks.common import EXAMPLES, KNOWN_CODE, Figure, at_most, paired

RLEVAL = [sys.executable, "-m", "rleval"]
PONG, CARTPOLE = EXAMPLES / "pong", EXAMPLES / "cartpole"


def figures() -> Iterator[Figure]:
    yield _under("`rleval --help`", median(seconds_of("--help") for _ in range(9)), 0.3, "s")
    inspecting = median(seconds_of("inspect", PONG) for _ in range(9))
    yield _under("`rleval inspect`: pong", inspecting, 1, "s")
    seconds, peak = _watch("latency", PONG, "--env", "Pong")
    yield _under("`rleval latency checkpoints/pong --env Pong`", seconds, 45, "s")
    yield _under("its peak memory", peak / 1e3, 2.5, "GB")
    peak = _watch("latency", *[PONG] * 12, "--steps", 24, "--repeats", 2)[1]
    yield _under("peak memory with twelve Pong checkpoints", peak / 1e3, 3, "GB")
    yield _under("`rleval doctor`: pong", seconds_of("doctor", PONG), 90, "s")


def return_episodes() -> Iterator[Figure]:
    """A default study with and without them, in the order ABBA."""
    extra = ["--return-episodes", 30]
    with tempfile.TemporaryDirectory() as scratch:
        seconds = [
            seconds_of("study", CARTPOLE, "--out", f"{scratch}/{number}", *flags)
            for number, flags in enumerate([extra, [], [], extra])
        ]
    longer, usual = seconds[::3], seconds[1:3]
    label = "a study of cartpole with `--return-episodes 30`, over one without"
    detail = f"{median(longer):.0f} and {median(usual):.0f} s"
    yield at_most(label, paired(longer, usual), 1.25, detail)


def growth() -> Iterator[Figure]:
    once = ["--backend", "onnx", "--repeats", 1]
    yield _growth("throughput, 1 million CartPole steps", ["throughput", CARTPOLE, *once], 10**6)
    endless = ["--import", KNOWN_CODE, "--env", "user_code:KnownEnv", "--max-episode-steps", 10**9]
    endless += ["--env-config", '{"lengths": [1000000000]}']
    yield _growth("one episode of 200,000 steps", ["latency", CARTPOLE, *once, *endless], 200_000)


def _under(name: str, value: float, limit: float, unit: str) -> Figure:
    return Figure(name, f"{value:.3g} {unit}", f"under {limit:g} {unit}", value < limit)


def _growth(name: str, command: list[object], steps: int) -> Figure:
    short, long = (_watch(*command, "--steps", count)[1] for count in (steps, 10 * steps))
    label = f"peak memory at ten times the steps: {name}"
    return at_most(label, long / short, 1.2, f"{long:,.0f} and {short:,.0f} MB")


def seconds_of(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([*RLEVAL, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def _watch(*arguments: object) -> tuple[float, float]:
    """A command's seconds, and the peak of its processes' summed resident memory in MB."""
    start, peak = time.perf_counter(), 0
    command = psutil.Popen([*RLEVAL, *map(str, arguments)], stdout=subprocess.DEVNULL)
    while command.poll() is None:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [command, *command.children(recursive=True)]
            peak = max(peak, sum(process.memory_info().rss for process in family))
        time.sleep(0.2)
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, command.args)
    return time.perf_counter() - start, peak / 1e6
