"""How often `compare` is wrong, on separate real invocations."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import rleval
from benchmarks.common import KNOWN, KNOWN_CODE, Figure, planted
from benchmarks.repeatability import neighbour

COMPARISONS, SLOWDOWN = 40, 0.2
#: By workload: the fixed wait in its network, in microseconds, and the steps in a repeat.
#: A wait is as long on a disturbed core, so it tells the statistics' errors from the machine's.
WORKLOADS = {"computation only": (0, 1000), "with a fixed 3 ms in the network": (3000, 100)}


def figures() -> Iterator[Figure]:
    for name, (fixed_us, steps) in WORKLOADS.items():
        yield from _calibrate(name, fixed_us, steps)


def beside_a_neighbour() -> Iterator[Figure]:
    with neighbour():
        yield from _calibrate("computation only", *WORKLOADS["computation only"])


def _calibrate(name: str, fixed_us: float, steps: int) -> Iterator[Figure]:
    """Plain and slowed invocations alternate. Each is compared with the plain one before it."""
    plain, slowed = [_invoke(fixed_us, steps)], []
    for _ in range(COMPARISONS):
        usual_us = median(result.runs[0].time_us.value for result in plain)
        slowed.append(_invoke(fixed_us + SLOWDOWN * usual_us, steps))
        plain.append(_invoke(fixed_us, steps))
    false = sum(_verdict(*pair) != "inconclusive" for pair in pairwise(plain))
    yield Figure(f"verdicts, same against same: {name}", f"{false} of 40", "4 or fewer", false <= 4)
    caught = sum(_verdict(*pair) == "slower" for pair in zip(plain[:-1], slowed, strict=True))
    yield Figure(f"a 20% slowdown caught: {name}", f"{caught} of 40", "36 or more", caught >= 36)


def _invoke(forward_us: float, steps: int) -> rleval.Result:
    with planted(forward=forward_us):
        return rleval.latency(KNOWN, imports=KNOWN_CODE, backend="rllib", steps=steps)


def _verdict(base: rleval.Result, new: rleval.Result) -> str:
    return rleval.compare(base, new).comparisons[0].verdict
