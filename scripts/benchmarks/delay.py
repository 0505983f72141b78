"""What `rleval delay` costs, and whether a slow network earns what its curve says."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import Figure, at_most, paired
from benchmarks.footprint import CARTPOLE, PONG, RLEVAL, seconds_of

PAIRS = 3


def figures() -> Iterator[Figure]:
    commands = [("delay", CARTPOLE), ("latency", PONG, "--env", "Pong")]
    own, headline = zip(
        *([seconds_of(*each) for each in commands] for _ in range(PAIRS)), strict=True
    )
    label = "the default command's time on cartpole, over the headline command's"
    yield at_most(
        label, paired(own, headline), 1, f"{median(own):.0f} and {median(headline):.0f} s"
    )
    yield _planted()


def _planted() -> Figure:
    words = ["delay", CARTPOLE, "--import", Path(__file__).with_name("late_network.py")]
    words += ["--rate", 50, "--delay-steps", "2,3", "--format", "json"]
    done = subprocess.run([*RLEVAL, *map(str, words)], capture_output=True, check=True)
    delay = json.loads(done.stdout)["runs"][0]["delay"]
    own, point = delay["measured"]["mean_return"], delay["curve"][1]["mean_return"]
    return Figure(
        "with 50 ms planted at 50 Hz: the return in real time, and the curve's at 2 steps",
        f"{own['value']:.4g} and {point['value']:.4g}",
        "within its interval",
        point["low"] <= own["value"] <= point["high"],
    )
