"""What gets a policy into a budget: generated C, int8, --fast-env and the profile."""

import time
from collections.abc import Iterator
from statistics import median
from typing import Any

import cv2
import numpy as np

import rleval
from benchmarks import plain
from benchmarks.common import EXAMPLES, Figure, at_least, both_us, one_core, paired, steady_heap
from rleval.envs import atari, fast_atari

CARTPOLE, PONG = EXAMPLES / "cartpole", EXAMPLES / "pong"
ENV_TURNS, STEPS_PER_TURN = 100, 25


def figures() -> Iterator[Figure]:
    yield from _c_latency()
    yield _c_throughput()
    yield from _int8()
    yield _fast_env()
    yield _profile()


def _c_latency() -> Iterator[Figure]:
    with one_core(), steady_heap():
        result = rleval.latency(CARTPOLE, backend="rllib,onnx,c", steps=500, repeats=11)
    *others, c = result.runs
    for other, target in zip(others, (60, 2), strict=True):
        times = other.figures(), c.figures()
        label = f"action p50, {other.backend} over c: cartpole"
        yield at_least(label, paired(*times), target, both_us(*times))


def _c_throughput() -> Figure:
    layout = {"workers": 2, "envs_per_worker": 16, "steps": 16_000, "repeats": 15}
    rllib, c = rleval.throughput(CARTPOLE, backend="rllib,c", **layout).runs
    detail = f"{c.steps_per_s:,.0f} and {rllib.steps_per_s:,.0f} steps/s"
    label = "steps/s at 2 workers x 16 envs, c over rllib: cartpole"
    return at_least(label, paired(rllib.figures(), c.figures()), 10, detail)


def _int8() -> Iterator[Figure]:
    with one_core(), steady_heap():
        runs = rleval.latency(PONG, precision="fp32,int8", steps=150, repeats=7).runs
    by_target = {(run.backend, run.precision): run for run in runs}
    rllib, int8 = by_target["rllib", "fp32"], by_target["onnx", "int8"]
    times = rllib.figures(), int8.figures()
    yield at_least("action p50, rllib over onnx at int8: pong", paired(*times), 10, both_us(*times))
    assert int8.agreement
    share, steps = int8.agreement.actions, int8.agreement.samples
    yield Figure("its action agreement", f"{share:.1%} of {steps:,}", "97% or more", share >= 0.97)


def _fast_env() -> Figure:
    """Two commands cannot take turns, so this steps the two envs itself, through the same game."""
    cv2.setNumThreads(1)
    stock, fast = (atari.play_whole_games(plain.make_env("pong")) for _ in range(2))
    envs, rng = (stock, fast_atari.speed_up(fast)), np.random.default_rng(0)
    times: tuple[list[float], list[float]] = [], []
    for env in envs:
        env.reset(seed=0)
    with one_core(), steady_heap():
        for _ in range(ENV_TURNS):
            actions = rng.integers(stock.action_space.n, size=STEPS_PER_TURN)
            for env, own in zip(envs, times, strict=True):
                own.append(median(_step_us(env, action) for action in actions))
    return at_least("env time, stock over --fast-env: pong", paired(*times), 1.5, both_us(*times))


def _step_us(env: Any, action: int) -> float:
    start = time.perf_counter_ns()
    ended = any(env.step(action)[2:4])
    spent = time.perf_counter_ns() - start
    if ended:
        env.reset()
    return spent / 1e3


def _profile() -> Figure:
    with one_core():
        details = rleval.profile(PONG).details
    layers, whole = sum(layer["us"] for layer in details["layers"]), details["forward_us"]
    measured = f"{layers / whole:.2f}x ({layers:,.0f} and {whole:,.0f} us)"
    label = "profile's layers, summed, over the unprofiled forward pass: pong"
    return Figure(label, measured, "within 20%", abs(layers / whole - 1) <= 0.2)
