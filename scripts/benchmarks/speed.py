"""The tuned path: against RLlib, against a bare ONNX Runtime call, and in int8."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import rleval
from benchmarks import plain
from benchmarks.common import (
    EXAMPLES,
    Figure,
    at_least,
    at_most,
    both_us,
    in_turns,
    one_core,
    paired,
    steady_heap,
)

#: Pong in fp32 is near the core's limit, so its target is for int8, in the deployment section.
OVER_RLLIB = {"cartpole": 30, "pong": None, "pong-old-stack": 20}


def figures() -> Iterator[Figure]:
    for name, target in OVER_RLLIB.items():
        with one_core(), steady_heap():
            result = rleval.latency(EXAMPLES / name, steps=300, repeats=21)
        rllib, onnx = (run.figures() for run in result.runs)
        label = f"action p50, rllib over onnx: {name}"
        ratio, both = paired(rllib, onnx), both_us(rllib, onnx)
        yield (
            at_least(label, ratio, target, both)
            if target
            else Figure(label, f"{ratio:.2f}x ({both})")
        )
    yield _over_bare_call()
    yield from _int8()


def _over_bare_call() -> Figure:
    with tempfile.TemporaryDirectory() as folder, one_core():
        rleval.export(EXAMPLES / "pong", folder)
        session, env = plain.onnx_session(Path(folder, "network.onnx")), plain.make_env("pong")
        ours, bare = in_turns(
            lambda: rleval.latency(EXAMPLES / "pong", backend="onnx", steps=300, repeats=21),
            lambda: plain.onnx_call_in_pong_us(session, env, 300),
        )
    label = "onnx action p50 over a bare `session.run` in the same env loop: pong"
    return at_most(label, paired(ours, bare), 1.15, both_us(ours, bare))


def _int8() -> Iterator[Figure]:
    pong, precisions = EXAMPLES / "pong", {"backend": "onnx", "precision": "fp32,int8"}
    with one_core():
        runs = rleval.forward(pong, batch_size=1, steps=1000, repeats=21, **precisions).runs
    fp32, int8 = (run.figures() for run in runs)
    label = "forward at batch 1, fp32 over int8 time: pong"
    yield at_least(label, paired(fp32, int8), 1.3, both_us(fp32, int8))
    agreement = runs[1].agreement
    assert agreement
    measured = f"{agreement.actions:.1%} of {agreement.samples:,} steps"
    yield Figure("int8 action agreement: pong", measured, "97% or more", agreement.actions >= 0.97)

    games = rleval.throughput(
        pong, workers=0, envs_per_worker=1, episodes=10, repeats=1, **precisions
    )
    for run in games.runs:
        assert run.mean_return
        label, mean = f"mean return over 10 games: pong, {run.precision}", run.mean_return.value
        yield Figure(label, f"{mean:.1f}", "above 0", mean > 0)
    (run,) = rleval.latency(EXAMPLES / "cartpole", backend="onnx", episodes=100, repeats=1).runs
    assert run.mean_return
    mean = run.mean_return.value
    yield Figure(
        "mean return over 100 episodes: cartpole", f"{mean:.0f}", "475 or more", mean >= 475
    )
