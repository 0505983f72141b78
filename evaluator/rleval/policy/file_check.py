"""Check an engine for an ONNX file, which comes without expected outputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rleval.backends.engine import Engine, Target
from rleval.messages.errors import BadInput, RunFailed, Unsupported, summarize
from rleval.policy.recording import Recording

CHECKED_BATCHES = 64
#: As a share of the largest output, or of 1.
TOLERANCE = 1e-3
#: The share of whole-number outputs that must be equal.
SAME_CHOICES = 0.95


class Compared(NamedTuple):
    """The outputs of the engine, of ONNX Runtime, and of a second call to that."""

    got: list[np.ndarray]
    expected: list[np.ndarray]
    again: list[np.ndarray]


def check_without_answers(engine: Engine, recording: Recording, target: Target) -> None:
    """It must run on the inputs, and in fp32 compute what ONNX Runtime does on the CPU."""
    from rleval.backends.onnx.engine import onnx_engines

    network = recording.network
    rollout = recording.rollout
    plain = onnx_engines(network.as_onnx(None), network, Target("onnx"), None)(engine.batch)
    choices = Compared([], [], [])
    for batch in rollout.batches(engine.batch, CHECKED_BATCHES):
        try:
            outputs = Compared(engine.run(batch), plain.run(batch), plain.run(batch))
        except Exception as error:  # ONNX Runtime's errors share no base class
            if engine.batch > 1:
                raise Unsupported(
                    f"The network fails on a batch of {engine.batch}: {summarize(error, 240)}",
                    "Use --batch-size 1, or export it with a free batch axis in every output.",
                ) from error
            raise BadInput(
                f"The network fails on its inputs: {summarize(error, 240)}",
                "Give it valid ones with --observations. The shapes of its outputs must not vary.",
            ) from error
        _require_numbers(outputs, target)
        _require_same(outputs, target, _same_numbers)
        for kept, arrays in zip(choices, outputs, strict=True):
            kept += [array.ravel() for array in arrays if array.dtype.kind != "f"]
    if choices.got:  # rounding can flip one whole number, so those of all batches count together
        _require_same(
            Compared(*([np.concatenate(kept)] for kept in choices)), target, _same_choices
        )


def _require_numbers(outputs: Compared, target: Target) -> None:
    for got, expected in zip(outputs.got, outputs.expected, strict=True):
        if expected.size and np.isnan(expected).all():
            raise RunFailed(
                "The network's outputs are all NaN, so it is no working policy.",
                "Check its weights, or give it valid inputs with --observations.",
            )
        if (
            target.precision != "fp32"
            and np.isfinite(expected).all()
            and not np.isfinite(got).all()
        ):
            raise RunFailed(
                f"{target.backend} at {target.precision} gives NaN or infinite outputs, where the "
                "file's own are finite.",
                "Use --precision fp32.",
            )


def _require_same(
    outputs: Compared, target: Target, same: Callable[[np.ndarray, np.ndarray], bool]
) -> None:
    is_random = not all(map(same, outputs.expected, outputs.again))
    if target.precision != "fp32" or is_random:
        return
    if not all(map(same, outputs.got, outputs.expected)):
        raise RunFailed(
            f"{target.backend} on {target.device} computes other outputs than ONNX Runtime on "
            "the CPU.",
            "Use --backend onnx --device cpu.",
        )


def _same_numbers(got: np.ndarray, expected: np.ndarray) -> bool:
    if expected.dtype.kind != "f":
        return True
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    return bool(np.allclose(got, expected, rtol=0, atol=TOLERANCE * largest, equal_nan=True))


def _same_choices(got: np.ndarray, expected: np.ndarray) -> bool:
    return not expected.size or bool(np.mean(got == expected) >= SAME_CHOICES)
