"""A recording repeats the work that it once saw. This checks that it saw all of it."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from rleval.backends.engine import Engine
from rleval.messages.errors import summarize

#: The error allowed, as a share of how much the output moves from one input to the next.
TOLERANCE = 0.05


def first_faithful(
    candidates: Sequence[Callable[[], Engine]], plain: Engine, names: Sequence[str]
) -> Engine:
    """The first engine that can be made and answers as the plain one does, or else that one."""
    for make in candidates:
        try:
            fast = make()
            if _answers_alike(fast, plain, names):
                fast.first_call_ns = plain.first_call_ns
                return fast
            why = "it gave other outputs"
        except Exception as error:  # the user's network and the runtimes can raise anything
            why = summarize(error)
        # A worker's log shows under --verbose.
        logging.getLogger(__name__).warning("A GPU acceleration is left out: %s", why)
    return plain


def _answers_alike(fast: Engine, plain: Engine, names: Sequence[str]) -> bool:
    """Whether these outputs agree on two new inputs. A stale result cannot match both."""
    rng = np.random.default_rng(0)
    initial = [array.copy() for array in plain.inputs.values()]
    batches = [[_varied(array, rng, whole) for array in initial] for whole in (1, 0)]
    # An integer is a choice among the floats, which rounding may flip. It counts only without them.
    names = [name for name in names if plain.peek(name).dtype.kind == "f"] or names

    def answers(engine: Engine) -> list[np.ndarray]:
        rounds = []
        for batch in batches:
            engine.run(batch)
            rounds.append([engine.peek(name).astype(np.float64) for name in names])
        engine.load(initial)
        return [np.stack(pair) for pair in zip(*rounds, strict=True)]

    for got, wanted in zip(answers(fast), answers(plain), strict=True):
        live = np.isfinite(wanted).all(axis=0)  # a masked action's value may be infinite
        change = np.abs(wanted[0][live] - wanted[1][live]).max(initial=0)
        if not np.allclose(got, wanted, rtol=1e-6, atol=TOLERANCE * change):
            return False
    return True


def _varied(array: np.ndarray, rng: np.random.Generator, whole: int) -> np.ndarray:
    if array.dtype.kind == "f":
        return array + rng.random(array.shape, np.float32)
    if array.dtype == np.uint8 and array.ndim > 2:  # pixels
        return rng.integers(0, 256, array.shape, np.uint8)
    return np.full_like(array, whole)  # it may be an index, so it stays at 0 or 1
