"""Are the times on WebGPU true? Run it on a GPU, or under scripts/software-gpu."""

import time
from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np

import rleval
from benchmarks.common import ROOT, Figure, both_us, in_turns, paired
from rleval.backends.backend import find_backend
from rleval.backends.engine import Target
from rleval.backends.onnx.engine import open_session

ROUNDS, CALLS = 9, 20
TARGET = Target("onnx", "webgpu")
BUNDLES = {"an MLP": "saved/bundle-1", "an LSTM": "gpu-bundles/lstm", "a CNN": "gpu-bundles/conv"}


def figures() -> Iterator[Figure]:
    try:
        find_backend("onnx").prepare(TARGET)
    except rleval.BadInput as refusal:
        yield Figure("not run", refusal.cause)
        return
    for name, folder in BUNDLES.items():
        bundle = ROOT / "tests" / folder
        session = open_session((bundle / "policy.onnx").read_bytes(), TARGET, 1)
        inputs = {
            port.name: np.zeros(port.shape, np.uint8 if "uint8" in port.type else np.float32)
            for port in session.get_inputs()
        }
        work = {"no_env": True, "device": TARGET.device, "steps": CALLS, "repeats": ROUNDS}
        own, plain = in_turns(
            partial(rleval.latency, bundle, **work), partial(_plain_call_us, session, inputs)
        )
        ratio = paired(own, plain)
        measured = f"{ratio:.2f}x ({both_us(own, plain)})"
        label = f"action p50 over a stopwatch around a plain call: {name}"
        yield Figure(label, measured, "within 15%", abs(ratio - 1) <= 0.15)


def _plain_call_us(session: Any, inputs: dict[str, np.ndarray]) -> float:
    times = []
    for _ in range(CALLS):
        start = time.perf_counter()
        session.run(None, inputs)
        times.append(time.perf_counter() - start)
    return 1e6 * median(times)
