"""What counts as agreement, and that outputs which are not numbers never do."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import CORPUS, TESTS, open_worker, play

from rleval.backends.engine import Target
from rleval.messages.errors import RlevalError, RunFailed
from rleval.policy.acting import GraphAgent
from rleval.policy.agreement import ActionShape, Outcome, Tally, allowed_error, check_agent
from rleval.policy.segments import Segment, decide

FAULTS = TESTS / "cases/faults"
INF, NAN = np.inf, np.nan
CHOICE, NUMBERS = Segment(3), Segment(2, 2)


def compare(mine, theirs, segment, precision="fp32"):
    tally, target = Tally(), Target("onnx", precision=precision)
    rows = [np.array(row, np.float32) for row in (mine, theirs)]
    got, expected = (Outcome([row], decide([segment], row)[0]) for row in rows)
    tally.add(got, expected, ActionShape([segment], [segment.span]), target)
    return tally.report(target, "env")


@pytest.mark.parametrize(
    ("row", "segment"),
    [
        ([NAN, NAN, NAN], CHOICE),
        ([0, NAN, 1], CHOICE),
        ([0, INF, 1], CHOICE),
        ([-INF, -INF, -INF], CHOICE),
        ([0, -INF], NUMBERS),
    ],
)
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_outputs_that_are_not_finite_are_an_error_on_either_side(row, segment, precision):
    with pytest.raises(RunFailed, match="outputs in RLlib are NaN or infinite"):
        compare(row, row, segment, precision)
    with pytest.raises(RunFailed, match=f"onnx at {precision} gives NaN or infinite"):
        compare(row, [0] * len(row), segment, precision)


def test_a_masked_action_is_no_error():
    agreement = compare([-INF, 1, 2], [-3e38, 1, 2], CHOICE)
    assert (agreement.actions, agreement.max_abs_error, agreement.max_action_error) == (1, 0, None)
    assert compare([-INF, 1, 2], [-INF, 1, 2], CHOICE).actions == 1


@pytest.mark.parametrize(
    ("theirs", "span", "share"),
    [(0, 0.1, 0.05), (0, 100, 5e-5), (0, INF, 0.0025), (0, 6e38, 0.0025), (10, INF, 0.00025)],
)
def test_a_continuous_error_is_a_share_of_the_range(theirs, span, share):
    agreement = compare([theirs + 0.005, 0], [theirs, 0], Segment(2, 2, span), "int8")
    assert agreement.max_action_error == pytest.approx(share, rel=1e-3)
    assert agreement.actions == (share <= 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["latency", "forward"])
def test_a_run_reports_the_error_of_its_continuous_actions(mode):
    worker = open_worker(CORPUS / "new_ppo_pendulum_filter/checkpoint", mode, precision="int8")
    agreement = worker.build().agreement
    # The network's -1 to 1 becomes Pendulum's -2 to 2, so a share is at most half an output error.
    assert 0 < agreement.max_action_error <= agreement.max_abs_error / 2 + 1e-6


ODD = {"imports": FAULTS / "odd_env.py", "env": "odd_env:Odd", "env_config": {"mode": "inf"}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "backend"), [("latency", "rllib"), ("throughput", "rllib"), ("forward", "onnx")]
)
def test_no_backend_times_a_network_whose_outputs_are_not_numbers(mode, backend):
    with pytest.raises(RlevalError, match="infinit"):
        play(open_worker(FAULTS / "inf-weights", mode, backend), steps=20)
    with pytest.raises(RunFailed, match="infinit"):
        play(open_worker(CORPUS / "new_ppo_cartpole/checkpoint", mode, backend, **ODD), steps=20)


@pytest.mark.parametrize("batch", [1, 2, 3, 8, 64])
def test_a_batch_is_checked_on_every_recorded_step_once(batch):
    pipeline = open_worker(TESTS / "saved/bundle-1", no_env=True)._worker.pipelines[0]
    (recording,) = pipeline.recordings.values()
    graph = recording.policy.graph(explore=False)
    agent = GraphAgent(graph, pipeline.compile(graph.model, batch, None)(batch))
    judged = []
    tally = SimpleNamespace(add=lambda *both: judged.append(both[:2]), is_random=False)
    check_agent(agent, recording, Target("onnx"), tally)
    decisions = recording.rollout.decisions
    assert sorted(id(each.outputs) for _, each in judged) == sorted(
        id(d.outputs) for d in decisions
    )
    assert all(np.allclose(got.outputs[0], each.outputs[0], atol=1e-4) for got, each in judged)


def test_the_commonest_action_need_not_be_the_middle_one():
    tally = Tally()
    shape = ActionShape([Segment(3)], [None])
    for action in [0] * 9 + [1] * 2 + [2] * 9:
        outcome = Outcome([np.eye(3)[action]], [np.array(action)])
        tally.add(outcome, outcome, shape, Target("onnx"))
    assert tally.report(Target("onnx"), "env").commonest_action == 0.45


@pytest.mark.parametrize(
    ("outputs", "allowed"),
    [(np.float16([0.3, -0.7]), 4e-3), (np.float32([0.3, -0.7]), 1e-4), ([0, 1], 1e-4)],
)
def test_a_network_that_computes_in_float16_may_differ_by_its_rounding(outputs, allowed):
    assert allowed_error(np.float32(outputs)) == allowed
