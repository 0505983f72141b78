"""Speedups and the main tables, from runs whose costs are exact."""

import fakes
import pytest
from helpers import TESTS

import rleval
from rleval.measure.samples import Work

FREE = {"pre": 0, "post": 0, "observe": 0}


def costing(mode, forward, workers=0, envs=1, backend="onnx"):
    work = Work(steps=240 // (max(1, workers) * envs), workers=max(1, workers), envs=envs)
    agent, env = FREE | {"forward": forward}, {"reset_us": 0}
    return fakes.log(mode, work, agent=agent, env=env, backend=backend, workers=workers)


def ratios(runs, field):
    return [(speedup := getattr(run, field)) and round(speedup.ratio, 3) for run in runs]


def test_latency_speedups_are_of_the_action_alone():
    runs = fakes.result(*(costing("latency", us, backend=str(us)) for us in (400, 100, 800))).runs
    assert ratios(runs, "speedup") == [None, 4, 0.5]


def test_throughput_scales_against_the_same_backend():
    runs = fakes.result(
        costing("throughput", 350, 1, backend="rllib"),
        costing("throughput", 450, 2, backend="rllib"),
        costing("throughput", 50, 1),
        costing("throughput", 50, 2),
        costing("throughput", 120, 2, envs=4),
    ).runs
    assert ratios(runs, "speedup") == [None, 1.6, 4, 8, 10]
    assert ratios(runs, "speedup_like_for_like") == [None, 1.6, None, 2, 2.5]
    assert [run.efficiency for run in runs] == pytest.approx([None, 0.8, None, 1, None])


def test_forward_sets_like_batch_sizes_against_each_other():
    costs = [("torch", 1, 100), ("torch", 8, 200), ("onnx", 1, 10), ("onnx", 8, 50)]
    runs = fakes.result(*(costing("forward", us, 0, n, name) for name, n, us in costs)).runs
    assert ratios(runs, "speedup") == [None, 0.5, 10, 2]
    assert ratios(runs, "speedup_like_for_like") == [None, None, 10, 4]


@pytest.mark.parametrize("command", ["latency", "throughput", "forward"])
def test_the_text_of_the_main_tables(command):
    shown = rleval.render(rleval.load(TESTS / f"saved/result-1-{command}.json"))
    assert shown == (TESTS / f"expected-text/{command}.txt").read_text()
