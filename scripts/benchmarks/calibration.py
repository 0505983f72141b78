"""How often `compare` is wrong, on separate real invocations."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import evaluator
from benchmarks.common import KNOWN, KNOWN_CODE, Figure, planted

COMPARISONS, SLOWDOWN = 40, 0.2


def figures() -> Iterator[Figure]:
    """Plain and slowed invocations alternate. Each is compared with the plain one before it."""
    plain, slowed = [_invoke(0)], []
    for _ in range(COMPARISONS):
        usual_us = median(figure for result in plain for figure in result.runs[0].figures())
        slowed.append(_invoke(SLOWDOWN * usual_us))
        plain.append(_invoke(0))
    same = [_verdict(*pair) for pair in pairwise(plain)]
    planted_verdicts = [_verdict(*pair) for pair in zip(plain[:-1], slowed, strict=True)]
    false, caught = COMPARISONS - same.count("inconclusive"), planted_verdicts.count("slower")
    yield Figure("verdicts on same against same", f"{false} of 40", "4 or fewer", false <= 4)
    yield Figure("a planted 20% slowdown caught", f"{caught} of 40", "36 or more", caught >= 36)


def _invoke(extra_us: float) -> evaluator.Result:
    with planted(forward=extra_us):
        return evaluator.latency(KNOWN, imports=KNOWN_CODE, backend="rllib", steps=1000)


def _verdict(base: evaluator.Result, new: evaluator.Result) -> str:
    return evaluator.compare(base, new).comparisons[0].verdict
