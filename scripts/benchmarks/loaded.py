"""Does a program that calls `load_policy` get the time that `latency` printed?"""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import rleval
from benchmarks.common import EXAMPLES, ROOT, Figure, both_us, in_turns, one_core
from rleval.deployed.policy import LoadedPolicy

ROUNDS = 15
#: By name: the checkpoint, its backends, and the calls in a round.
POLICIES = {
    "cartpole": (EXAMPLES / "cartpole", ("onnx", "c"), 3000),
    "an LSTM": (ROOT / "tests/corpus/new_ppo_lstm", ("onnx", "c"), 3000),
    "pong": (EXAMPLES / "pong", ("onnx",), 200),
}


def figures() -> Iterator[Figure]:
    for name, (checkpoint, backends, calls) in POLICIES.items():
        with tempfile.TemporaryDirectory() as scratch, one_core():
            bundle = Path(scratch, "bundle")
            rleval.export(checkpoint, bundle)
            for backend in backends:
                yield _against_latency(f"{name} on {backend}", bundle, backend, calls)


def _against_latency(name: str, bundle: Path, backend: str, calls: int) -> Figure:
    results: list[rleval.Result] = []

    def measure() -> rleval.Result:
        results.append(rleval.latency(bundle, backend=backend, steps=calls, repeats=ROUNDS))
        return results[0]

    observations = list(np.load(bundle / "samples.npz")["obs"])
    policy = rleval.load_policy(bundle, backend)
    _, watched = in_turns(measure, partial(_stopwatch_us, policy, observations, calls))
    alone = results[0].runs[0].latency_us["action_alone"].p50
    ratio, gap = median(watched) / alone, median(watched) - alone
    return Figure(
        f"a stopwatch around act, over the action alone: {name}",
        f"{ratio:.2f}x, {gap:+.1f} us ({both_us(watched, [alone])})",
        "within 15% or 2 us",
        abs(ratio - 1) <= 0.15 or abs(gap) <= 2,
    )


def _stopwatch_us(policy: LoadedPolicy, observations: list[np.ndarray], calls: int) -> float:
    times, clock = [], time.perf_counter_ns
    for call in range(calls):
        observation = observations[call % len(observations)]
        start = clock()
        policy.act(observation, 1.0)
        times.append(clock() - start)
    return median(times) / 1e3
