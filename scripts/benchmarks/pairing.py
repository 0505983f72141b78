"""Do the numbers compare? Policies in one command, the cost of turns, and the action alone."""

import math
import os
import pickle
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import mean, median
from typing import Any
from unittest import mock

import pandas

import rleval
from benchmarks import slowed
from benchmarks.common import EXAMPLES, Figure, at_most, paired
from rleval.backends import BACKENDS as EVERY_BACKEND
from rleval.result.comparing import Comparison
from rleval.runner.turns import Measurement

CARTPOLE = EXAMPLES / "cartpole"
INVOCATIONS = 20
PROCESS_PAIRS = 10
BACKENDS = ("rllib", "onnx", "c")


def policies() -> Iterator[Figure]:
    """Each invocation times a checkpoint, a copy of it, and a copy that computes 10% more."""
    with tempfile.TemporaryDirectory() as scratch:
        three = _three(scratch)
        work = _work_for(0.1, three)
        invocations = [_invoke(three, work, backend=BACKENDS) for _ in range(INVOCATIONS)]
    for position, backend in enumerate(BACKENDS):
        same = [each.comparisons[position] for each in invocations]
        name = f"a copy against itself, {backend}"
        worst = max(abs(c.ratio - 1) for c in same)
        close = sum(abs(c.ratio - 1) <= 0.02 for c in same)
        yield Figure(f"{name}: within 2%", f"{close} of 20 (worst {worst:.1%})", "18", close >= 18)
        yield _verdicts(name, same)
        yield _holding_one(name, same)
    slower = [each.comparisons[len(BACKENDS)] for each in invocations]
    yield _called_slower("10% more computation", slower, 19)


def unpinned() -> Iterator[Figure]:
    """A checkpoint against its copy, as on a system that cannot pin."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        mock.patch("rleval.system.cores.allow_cores", return_value=False),
    ):
        copy = shutil.copytree(CARTPOLE, Path(scratch, "copy"))
        invocations = [rleval.latency(CARTPOLE, copy) for _ in range(INVOCATIONS)]
    assert all(run.pinned is False for each in invocations for run in each.runs)
    for position, backend in enumerate(("rllib", "onnx")):
        same = [each.comparisons[position] for each in invocations]
        name = f"a copy against itself without pinning, {backend}"
        yield _holding_one(name, same)
        width = median(math.sqrt(c.high / c.low) - 1 for c in same)
        yield Figure(f"{name}: median half-width", f"{width:.1%}")


def within() -> Iterator[Figure]:
    """The same with 3% more computation, which only a precise ratio can show."""
    with tempfile.TemporaryDirectory() as scratch:
        three = _three(scratch)
        work = _work_for(0.03, three)
        usual = _timed(three, work)[1]
        timed = [_timed(three, work, within=1, min_effect=1) for _ in range(INVOCATIONS)]
    same, slower = zip(*(result.comparisons for result, _ in timed), strict=True)
    yield _called_slower("3% more computation", slower, 18)
    yield _verdicts("a copy against itself", same)
    longest = max(seconds for _, seconds in timed)
    detail = f"{longest:.0f} and {usual:.0f} s"
    yield at_most("the longest invocation over a default one", longest / usual, 3, detail)


def workers() -> Iterator[Figure]:
    """`throughput` on two workers, against a copy."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(CARTPOLE, Path(scratch, "copy"))
        invocations = [rleval.throughput(CARTPOLE, copy, workers=2) for _ in range(INVOCATIONS)]
    for position, backend in enumerate(("rllib", "onnx")):
        same = [each.comparisons[position] for each in invocations]
        name = f"a copy on 2 workers, {backend}"
        width = median(c.high / c.ratio - 1 if c.high else math.inf for c in same)
        yield Figure(f"{name}: median half-width", f"{width:.1%}", "within 5%", width <= 0.05)
        yield _holding_one(name, same)
        repeats = median(len(each.runs[position].repeats) for each in invocations)
        yield Figure(f"{name}: median number of repeats", f"{repeats:g}")
    with _every_other_repeat_without_a_pause():
        runs = rleval.throughput(CARTPOLE, workers=2, steps=16_000, repeats=40).runs
    for run in runs:
        ratio = paired(run.figures()[::2], run.figures()[1::2])
        label = f"steps/s in turns over uninterrupted: {run.backend}"
        yield Figure(label, f"{ratio:.2f}x", "within 5%", abs(ratio - 1) <= 0.05)


def processes() -> Iterator[Figure]:
    """One policy on one backend, in two processes that take turns as two backends do."""
    again = {f"{name}-again": EVERY_BACKEND[name] for name in BACKENDS}
    with tempfile.TemporaryDirectory() as bundle, mock.patch.dict(EVERY_BACKEND, again):
        rleval.export(CARTPOLE, bundle)
        for name in BACKENDS:
            # A bundle starts sooner. Its backends are quicker too, so they get more steps.
            policy, steps = (CARTPOLE, 400) if name == "rllib" else (bundle, 6000)
            both = [name, f"{name}-again"]
            speedups = [
                rleval.latency(policy, backend=both, steps=steps).runs[1].speedup
                for _ in range(PROCESS_PAIRS)
            ]
            error = math.sqrt(mean((each.ratio - 1) ** 2 for each in speedups))
            width = median(each.high / each.ratio - 1 for each in speedups)
            held = sum(each.low <= 1 <= each.high for each in speedups)
            measured = f"{error:.1%} rms; half-width {width:.1%}, holds 1 in {held} of 10"
            yield Figure(f"the ratio of two processes: {name}", measured)


def _verdicts(name: str, same: Sequence[Comparison]) -> Figure:
    verdicts = sum(c.verdict != "inconclusive" for c in same)
    return Figure(f"{name}: verdicts", f"{verdicts} of 20", "at most 1", verdicts <= 1)


def _holding_one(name: str, same: Sequence[Comparison]) -> Figure:
    held = sum(bool(c.low and c.high and c.low <= 1 <= c.high) for c in same)
    return Figure(f"{name}: the interval holds 1", f"{held} of 20", "17", held >= 17)


def _called_slower(name: str, slower: Sequence[Comparison], target: int) -> Figure:
    caught = sum(c.verdict == "slower" for c in slower)
    measured = f"{caught} of 20 (median ratio {median(c.ratio for c in slower):.3f})"
    return Figure(f"{name}, called `slower`", measured, str(target), caught >= target)


def _three(scratch: str) -> list[Path]:
    copy = Path(shutil.copytree(CARTPOLE, Path(scratch, "copy")))
    return [CARTPOLE, copy, _slowed_copy(scratch)]


def _work_for(slowdown: float, three: list[Path]) -> int:
    """Two invocations find the amount of extra work. They are not counted."""
    work = 1000
    for _ in range(2):
        ratio = _invoke(three[::2], work, backend="rllib", within=0.3).comparisons[0].ratio
        work = round(work * slowdown / (ratio - 1))
    return work


def _slowed_copy(scratch: str) -> Path:
    copy = Path(shutil.copytree(CARTPOLE, Path(scratch, "slowed")))
    file = copy / "learner_group/learner/rl_module/default_policy/class_and_ctor_args.pkl"
    file.write_bytes(pickle.dumps(pickle.loads(file.read_bytes()) | {"class": slowed.SlowedModule}))
    return copy


def _invoke(paths: list[Path], work: int, **options: Any) -> rleval.Result:
    with mock.patch.dict(os.environ, EXTRA_WORK=str(work)):
        return rleval.latency(paths, imports=slowed.__file__, **options)


def _timed(paths: list[Path], work: int, **options: Any) -> tuple[rleval.Result, float]:
    start = time.perf_counter()
    result = _invoke(paths, work, backend="rllib", **options)
    return result, time.perf_counter() - start


def turns() -> Iterator[Figure]:
    for name, steps, pairs in (("cartpole", 320, 60), ("pong", 72, 30)):
        yield from _cost_of_turns(name, steps, pairs)
    yield from _action_alone()


def _every_other_repeat_without_a_pause() -> Any:
    play = Measurement._repeat

    def alternating(measurement: Measurement, schedule: Any, repeat: int, runs: Any) -> None:
        turn_steps = schedule._turn_steps if repeat % 2 else None
        with mock.patch.object(schedule, "_turn_steps", turn_steps):
            play(measurement, schedule, repeat, runs)

    return mock.patch.object(Measurement, "_repeat", alternating)


def _cost_of_turns(name: str, steps: int, pairs: int) -> Iterator[Figure]:
    """Short repeats keep each pair close in time."""
    with _every_other_repeat_without_a_pause(), tempfile.NamedTemporaryFile() as samples:
        rleval.latency(EXAMPLES / name, steps=steps, repeats=2 * pairs, samples=samples.name)
        table = pandas.read_csv(samples.name)
    for backend, rows in table.groupby("backend", sort=False):
        medians = rows.groupby("repeat").action_us.median().tolist()
        whole, split = rows.groupby(rows.repeat % 2).action_us.quantile(0.99)
        ratios = {"p50": paired(medians[1::2], medians[::2]), "p99": split / whole}
        for (statistic, ratio), limit in zip(ratios.items(), (0.05, 0.25), strict=True):
            label = f"action {statistic} in turns over uninterrupted: {name}, {backend}"
            yield Figure(label, f"{ratio:.2f}x", f"within {limit:.0%}", abs(ratio - 1) <= limit)


def _action_alone() -> Iterator[Figure]:
    env = f"{slowed.__name__}:free_then_waiting"
    runs = rleval.latency(CARTPOLE, CARTPOLE, imports=slowed.__file__, env=env, steps=400).runs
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
