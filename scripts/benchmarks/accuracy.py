"""Are the timings true? Planted costs, plain stopwatches, and the cost of the timers."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median
from types import SimpleNamespace
from typing import Any

import numpy as np

import rleval
from benchmarks import plain
from benchmarks.common import (
    EXAMPLES,
    KNOWN,
    KNOWN_CODE,
    Figure,
    both_us,
    in_turns,
    one_core,
    paired,
    planted,
    steady_heap,
)
from rleval.backends.engine import Target
from rleval.backends.onnx.engine import OnnxEngine, open_session
from rleval.measure.agent import Agent
from rleval.measure.ledger import Ledger
from rleval.measure.loops import closed_loop, forward_loop
from rleval.measure.samples import Work
from rleval.measure.timed_env import TimedEnv
from rleval.sources.bundle.format import NETWORK_ONNX, open_bundle
from rleval.sources.bundle.samples import BundleSamples

COST_US, TOLERANCE = 2000, 0.10
ROUNDS = 21


def planted_costs() -> Iterator[Figure]:
    for mode in ("latency", "throughput"):
        base = _phases_us(mode, None)
        for phase in ("env", "preprocess", "forward"):
            for backend, spent in _phases_us(mode, phase).items():
                rises = {name: spent[name] - base[backend][name] for name in spent}
                own = rises.pop(phase)
                other = max(rises, key=rises.__getitem__)
                yield Figure(
                    f"{COST_US:,} us planted in {phase}: {mode}, {backend}",
                    f"{own:+,.0f} us; next most {other}, {rises[other]:+,.0f} us",
                    f"within {TOLERANCE:.0%}, and in no other phase",
                    max(abs(own - COST_US), rises[other]) <= TOLERANCE * COST_US,
                )


def _phases_us(mode: str, phase: str | None) -> dict[str, dict[str, float]]:
    """Each backend's mean time per step by phase, with the cost planted in `phase`."""
    options: dict[str, Any] = {"imports": KNOWN_CODE, "steps": 200}
    # The module's cost is Python code, which an export leaves behind.
    options["backend"] = "rllib,torch" if phase == "forward" else "rllib,torch,onnx"
    options["env_config"] = {"step_us": COST_US * (phase == "env")}
    if mode == "throughput":
        options |= {"workers": 2, "envs_per_worker": 1}
    with planted(**{name: COST_US * (phase == name) for name in ("preprocess", "forward")}):
        runs = getattr(rleval, mode)(KNOWN, **options).runs
    for run in runs:
        assert np.isclose(sum(run.seconds.values()), run.wall_s * max(1, run.workers))
    return {
        run.backend: {name: s * 1e6 / run.steps for name, s in run.seconds.items()} for run in runs
    }


def against_stopwatches() -> Iterator[Figure]:
    for name in ("cartpole", "pong", "pong-old-stack"):
        yield _rllib_as_it_is(name)
    with one_core():
        for name in ("cartpole", "pong"):
            yield _forward_as_it_is(name)


def timer_cost() -> Iterator[Figure]:
    with one_core():
        yield _timer_cost()


def _rllib_as_it_is(name: str) -> Figure:
    stopwatch = plain.single_action_us if "old" in name else plain.connector_action_us
    with plain.restored(name) as algorithm, one_core(), steady_heap():
        ours, theirs = in_turns(
            lambda: rleval.latency(EXAMPLES / name, backend="rllib", steps=200, repeats=ROUNDS),
            partial(stopwatch, algorithm, plain.make_env(name), 200),
        )
    ratio = paired(ours, theirs)
    return Figure(
        f"rllib action p50 over a stopwatch around RLlib: {name}",
        f"{ratio:.2f}x ({both_us(ours, theirs)})",
        "within 15%",
        abs(ratio - 1) <= 0.15,
    )


def _forward_as_it_is(name: str) -> Figure:
    with tempfile.TemporaryDirectory() as folder:
        rleval.export(EXAMPLES / name, folder)
        bundle = open_bundle(Path(folder))
        session = open_session(bundle.read(NETWORK_ONNX), Target("onnx"), 1)
        batches = BundleSamples(bundle).of_network().batches(1, 64)
    outputs = bundle.manifest["network"]["outputs"]
    engine = OnnxEngine(session, bundle.ports, outputs, 1, Target("onnx"))
    (buffer,), binding = engine.inputs.values(), engine._binding
    ours, bare, clock = [], [], time.perf_counter_ns
    for _ in range(5 * ROUNDS):
        ledger, times = Ledger(Work(steps=4 * len(batches))), []
        forward_loop(engine, batches, ledger)(None)
        ours.append(ledger.close().histograms["action"].percentile(50) / 1e3)
        for (batch,) in 4 * batches:
            start = clock()
            buffer[...] = batch
            session.run_with_iobinding(binding)
            times.append(clock() - start)
        bare.append(median(times) / 1e3)
    ratio, gap = paired(ours, bare), median(np.subtract(ours, bare))
    return Figure(
        f"forward over a bare stopwatch loop, same session and inputs: {name}",
        f"{ratio:.2f}x, {gap:+.1f} us ({both_us(ours, bare)})",
        "within 5% or 1 us",
        bool(abs(ratio - 1) <= 0.05 or abs(gap) <= 1),
    )


def _timer_cost(steps: int = 50_000) -> Figure:
    """The closed loop around an env and an agent that do nothing, less the same calls untimed."""
    result, actions = (np.zeros(4, np.float32), 0.0, False, False, {}), [0]
    env = SimpleNamespace(step=lambda action: result, reset=lambda seed: (result[0], {}))
    agent: Any = Agent()
    agent.reset, agent.preprocess = lambda *_: None, lambda latest: None
    agent.forward, agent.postprocess = lambda: None, lambda: actions
    costs = []
    for _ in range(ROUNDS):
        ledger = Ledger(Work(steps=steps))
        TimedEnv(env, ledger, 0)
        closed_loop(agent, ledger)(None)
        timed, start = ledger.close().wall_ns, time.perf_counter_ns()
        for _ in range(steps):
            agent.preprocess(result)
            agent.forward()
            env.step(agent.postprocess()[0])
        costs.append((timed - (time.perf_counter_ns() - start)) / steps / 1e3)
    cost = median(costs)
    return Figure("timers and bookkeeping per step", f"{cost:.2f} us", "under 2 us", cost < 2)
