"""Throughput on Ray workers: by worker count, by backend, and against RLlib's own evaluation."""

from collections.abc import Iterator, Sequence
from statistics import median

import rleval
from benchmarks import plain
from benchmarks.common import EXAMPLES, KNOWN, KNOWN_CODE, Figure, at_least, in_turns, paired

WORKERS, ENVS, REPEATS = 2, 16, 7
#: By checkpoint: the steps in a repeat, and what onnx should gain.
CASES = {"cartpole": (32_000, 8), "pong": (4_800, 1.4)}


def figures() -> Iterator[Figure]:
    runs = rleval.throughput(
        KNOWN, imports=KNOWN_CODE, env_config={"step_us": 2000}, workers="1,2", steps=960
    ).runs
    for one, two in (runs[:2], runs[2:]):
        label = f"steps/s, 2 workers over 1, with a 2 ms env step: {one.backend}"
        yield _gain(label, two.figures(), one.figures(), 1.7)
    for name, (steps, target) in CASES.items():
        yield from _against_rllib(name, steps, target)


def _against_rllib(name: str, steps: int, target: float) -> Iterator[Figure]:
    layout = {"workers": WORKERS, "envs_per_worker": ENVS, "steps": steps, "repeats": REPEATS}
    where = f"at {WORKERS} workers x {ENVS} envs"
    rllib, onnx = (run.figures() for run in rleval.throughput(EXAMPLES / name, **layout).runs)
    yield _gain(f"steps/s {where}, onnx over rllib: {name}", onnx, rllib, target)
    with plain.restored(name) as algorithm:
        ours, theirs = in_turns(
            lambda: rleval.throughput(EXAMPLES / name, backend="rllib", **layout),
            plain.evaluation(algorithm, WORKERS, ENVS, steps),
        )
    yield _gain(f"steps/s {where}, rllib over `Algorithm.evaluate()`: {name}", ours, theirs, 0.85)


def _gain(label: str, new_us: Sequence[float], base_us: Sequence[float], target: float) -> Figure:
    rates = f"{1e6 / median(new_us):,.0f} and {1e6 / median(base_us):,.0f}"
    return at_least(label, paired(base_us, new_us), target, rates)
