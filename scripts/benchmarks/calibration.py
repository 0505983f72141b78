"""How often `compare` is wrong, on separate real invocations."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median

import evaluator
from benchmarks.common import KNOWN, KNOWN_CODE, Figure, planted

COMPARISONS, SLOWDOWN = 40, 0.2
#: The default, and what a noisy machine calls for. Both are read from the same invocations.
REPEATS = (5, 15)


def figures() -> Iterator[Figure]:
    """Plain and slowed invocations alternate. Each is compared with the plain one before it."""
    plain, slowed = [_invoke(0)], []
    for _ in range(COMPARISONS):
        usual_us = median(figure for result in plain for figure in result.runs[0].figures())
        slowed.append(_invoke(SLOWDOWN * usual_us))
        plain.append(_invoke(0))
    for repeats in REPEATS:
        false = sum(_verdict(*pair, repeats) != "inconclusive" for pair in pairwise(plain))
        name = f"verdicts on same against same, {repeats} repeats"
        yield Figure(name, f"{false} of 40", "4 or fewer", false <= 4)
        pairs = zip(plain[:-1], slowed, strict=True)
        caught = sum(_verdict(*pair, repeats) == "slower" for pair in pairs)
        name = f"a planted 20% slowdown caught, {repeats} repeats"
        yield Figure(name, f"{caught} of 40", "36 or more", caught >= 36)


def _invoke(extra_us: float) -> evaluator.Result:
    with planted(forward=extra_us):
        return evaluator.latency(
            KNOWN, imports=KNOWN_CODE, backend="rllib", steps=1000, repeats=max(REPEATS)
        )


def _verdict(base: evaluator.Result, new: evaluator.Result, repeats: int) -> str:
    base, new = base.model_copy(deep=True), new.model_copy(deep=True)
    del base.runs[0].repeats[repeats:], new.runs[0].repeats[repeats:]
    return evaluator.compare(base, new).comparisons[0].verdict
