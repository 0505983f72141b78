"""Do the numbers compare? Policies in one command, the cost of turns, and model time alone."""

import os
import pickle
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import pandas

import evaluator
from benchmarks import slowed
from benchmarks.common import EXAMPLES, Figure, paired
from evaluator.runner.turns import Measurement

CARTPOLE = EXAMPLES / "cartpole"
INVOCATIONS, STEPS, SLOWDOWN = 20, 600, 0.1


def policies() -> Iterator[Figure]:
    """Each invocation times a checkpoint, a copy of it, and a copy that computes 10% more."""
    with tempfile.TemporaryDirectory() as scratch:
        three = [CARTPOLE, shutil.copytree(CARTPOLE, Path(scratch, "copy")), _slowed_copy(scratch)]
        work = 1000
        for _ in range(2):  # these two find the amount of work, and are not counted
            work = round(work * SLOWDOWN / (_invoke(three, work)[2].ratio - 1))
        invocations = [_invoke(three, work) for _ in range(INVOCATIONS)]
    for position, backend in enumerate(("rllib", "onnx")):
        same, name = [each[position] for each in invocations], f"a copy against itself, {backend}"
        worst = max(abs(c.ratio - 1) for c in same)
        close = sum(abs(c.ratio - 1) <= 0.03 for c in same)
        yield Figure(f"{name}: within 3%", f"{close} of 20 (worst {worst:.1%})", "18", close >= 18)
        verdicts = sum(c.verdict != "inconclusive" for c in same)
        yield Figure(f"{name}: verdicts", f"{verdicts} of 20", "at most 1", verdicts <= 1)
        held = sum(bool(c.low and c.low <= 1 <= c.high) for c in same)
        yield Figure(f"{name}: the interval holds 1", f"{held} of 20", "17", held >= 17)
    slower = [each[2] for each in invocations]
    caught, ratio = sum(c.verdict == "slower" for c in slower), median(c.ratio for c in slower)
    measured = f"{caught} of 20 (median ratio {ratio:.3f})"
    yield Figure("10% more computation, called `slower`", measured, "18", caught >= 18)


def _slowed_copy(scratch: str) -> Path:
    copy = Path(shutil.copytree(CARTPOLE, Path(scratch, "slowed")))
    file = copy / "learner_group/learner/rl_module/default_policy/class_and_ctor_args.pkl"
    file.write_bytes(pickle.dumps(pickle.loads(file.read_bytes()) | {"class": slowed.SlowedModule}))
    return copy


def _invoke(paths: list[Path], work: int) -> list[Any]:
    with mock.patch.dict(os.environ, EXTRA_WORK=str(work)):
        return evaluator.latency(paths, imports=slowed.__file__, steps=STEPS).comparisons


def turns() -> Iterator[Figure]:
    for name, steps, pairs in (("cartpole", 320, 60), ("pong", 72, 30)):
        yield from _cost_of_turns(name, steps, pairs)
    yield from _model_time_alone()


def _cost_of_turns(name: str, steps: int, pairs: int) -> Iterator[Figure]:
    """Every other repeat is played without a pause. Short ones keep each pair close in time."""
    play = Measurement._repeat

    def alternating(measurement: Measurement, schedule: Any, repeat: int) -> None:
        with mock.patch.object(
            schedule, "_turn_steps", schedule._turn_steps if repeat % 2 else None
        ):
            play(measurement, schedule, repeat)

    with (
        mock.patch.object(Measurement, "_repeat", alternating),
        tempfile.NamedTemporaryFile() as samples,
    ):
        evaluator.latency(EXAMPLES / name, steps=steps, repeats=2 * pairs, samples=samples.name)
        table = pandas.read_csv(samples.name)
    for backend, rows in table.groupby("backend", sort=False):
        medians = rows.groupby("repeat").action_us.median().tolist()
        whole, split = rows.groupby(rows.repeat % 2).action_us.quantile(0.99)
        ratios = {"p50": paired(medians[1::2], medians[::2]), "p99": split / whole}
        for (statistic, ratio), limit in zip(ratios.items(), (0.05, 0.25), strict=True):
            label = f"action {statistic} in turns over uninterrupted: {name}, {backend}"
            yield Figure(label, f"{ratio:.2f}x", f"within {limit:.0%}", abs(ratio - 1) <= limit)


def _model_time_alone() -> Iterator[Figure]:
    env = f"{slowed.__name__}:free_then_waiting"
    runs = evaluator.latency(CARTPOLE, CARTPOLE, imports=slowed.__file__, env=env, steps=400).runs
    for free, waiting in zip(runs[:2], runs[2:], strict=True):
        alone, looped = (
            waiting.latency_us[name].p50 / free.latency_us[name].p50
            for name in ("action_alone", "action")
        )
        against_loop = waiting.latency_us["action_alone"].p50 / free.latency_us["action"].p50
        yield Figure(
            f"`action_alone` beside a 5 ms env, over beside a free one: {free.backend}",
            f"{alone:.2f}x (in the loop {looped:.2f}x; over the free loop {against_loop:.2f}x)",
            "within 15%",
            abs(alone - 1) <= 0.15,
        )
