"""The return apart from the timing: paired changes, their findings and their gate."""

import random

import pytest
from helpers import CORPUS, EXAMPLES, TESTS, codes, invoke
from made_results import judged, log, made, with_returns

import rleval
from rleval import RunFailed

CARTPOLE, WEAKER = EXAMPLES / "cartpole", CORPUS / "new_ppo_cartpole"
QUICK = {"steps": 40, "repeats": 2}


def pair(before, after, **given):
    logs = with_returns(log(100), before), with_returns(log(50, label="new"), after)
    return judged(*logs, **given)


def flat(result):
    return " ".join(rleval.render(result).split())


def test_pairing_by_seed_shows_a_fall_that_two_intervals_would_hide():
    rng = random.Random(0)
    before = [rng.uniform(100, 500) for _ in range(20)]
    result, _ = pair(before, [each - rng.uniform(5, 15) for each in before])
    base, new = (run.mean_return for run in result.runs)
    change = result.comparisons[0].return_change
    assert new.high > base.value and change.low < -10 and change.high < -3
    assert "return-drops" in codes(result) and "The return falls: new returns" in flat(result)


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ([500] * 30, [200, 210, 190] * 10, "FAILED: new returns 200, where small returns 500"),
        ([500] * 90, [480, 481, 479] * 30, "passed: new returns 480"),
        (
            [500] * 40,
            [500] * 40,
            "passed: new returns 500, where small returns 500 (40 episodes), "
            "so any fall is at most 8.8%",
        ),
        ([500] * 20, [500] * 20, "cannot judge: new returns 500"),
        ([500] * 20, [500] * 16 + [-2600] * 4, "cannot judge: new returns -120"),
        ([-100] * 30, [-120, -121, -119] * 10, "FAILED: new returns -120"),
        ([-100] * 30, [-50, -51, -49] * 10, "passed"),
        ([0] * 500, [0] * 500, "a fall from 0 has no percentage"),
        ([0] * 30, [1] * 30, "passed"),
        ([500], [500], "cannot judge: new and small have only one episode"),
    ],
)
def test_the_gates_sentence_agrees_with_the_exit_code(before, after, words):
    result, failure = pair(before, after, fail_if_return_drops=10)
    assert words in flat(result) and bool(failure) == ("passed" not in words)
    assert "rule out any" not in flat(result)


def test_one_episode_shows_no_fall_but_gets_a_word():
    result, _ = pair([500], [200])
    assert "return-may-drop" in codes(result) and "return-drops" not in codes(result)


def test_returns_of_different_envs_are_not_compared():
    logs = with_returns(log(100), [5, 6]), with_returns(log(50, label="new"), [1, 2])
    logs[1].run.env = "Other-v0"
    result, failure = judged(*logs, fail_if_return_drops=10)
    assert result.comparisons[0].return_change is None and "cannot judge" in str(failure)


def test_a_lower_precision_is_set_against_fp32():
    logs = with_returns(log(100), [500, 400]), with_returns(log(50, precision="int8"), [99, 1])
    result, failure = judged(*logs, fail_if_return_drops=10)
    assert [run.return_change and run.return_change.value for run in result.runs] == [None, -400]
    assert "small int8 returns 50, where small at fp32 returns 450" in str(failure)


def test_compare_gates_the_return_of_saved_results():
    base, new = (made(with_returns(log(100), each)) for each in ([500] * 20, [200, 201] * 10))
    with pytest.raises(RunFailed, match="a fall of at least") as failure:
        rleval.compare(base, new, fail_if_return_drops=10)
    assert "return-drops" in codes(failure.value.result)
    assert rleval.compare(new, base, fail_if_return_drops=10).to_dataframe().return_change[0] > 0


@pytest.mark.slow
def test_a_weaker_policy_fails_the_gate_and_a_copy_does_not(inline_workers):
    with pytest.raises(RunFailed, match="a fall of at least") as failure:
        flags = {"fail_if_return_drops": 10, "return_episodes": 60, **QUICK}
        rleval.latency(CARTPOLE, CARTPOLE, WEAKER, **flags)
    result = failure.value.result
    assert [check.outcome for check in result.checks] == ["passed", "failed"]
    (finding,) = [each for each in result.findings if each.code.startswith("return-")]
    assert finding.code == "return-drops" and "new_ppo_cartpole returns" in finding.message
    assert [each.return_change.value for each in result.comparisons[:2]] == [0, 0]
    assert {run.return_episodes.backend for run in result.runs} == {"onnx"}
    assert "60 whole episodes, played on onnx" in flat(result)
    assert {run.steps for run in result.runs} == {80}, "they are no part of the timing"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("latency", {"backend": "rllib"}),
        ("throughput", {"backend": "rllib", "workers": 0, "envs_per_worker": 2}),
        ("throughput", {"backend": "onnx", "workers": 2, "oversubscribe": True}),
        ("forward", {"backend": "onnx", "batch_size": "4,1"}),
    ],
)
def test_every_command_plays_the_same_return_episodes(command, flags):
    timed = rleval.latency(TESTS / "saved/bundle-1", episodes=3, repeats=1, seed=7).runs[0]
    result = getattr(rleval, command)(WEAKER, return_episodes=3, seed=7, **QUICK, **flags)
    for run in result.runs:
        assert run.return_episodes.returns == [each.return_ for each in timed.episodes]
    table = result.to_dataframe("episodes")
    assert table[~table.timed].seed.tolist() == [7, 8, 9]


@pytest.mark.slow
def test_a_return_without_an_env_is_said_to_be_missing(inline_workers):
    result = rleval.forward(CORPUS / "new_bc", return_episodes=2, backend="onnx", **QUICK)
    assert "no-return" in codes(result) and result.runs[0].mean_return is None


def test_latency_points_to_throughput_for_workers():
    assert (
        "rleval throughput POLICY --workers"
        in invoke("latency", "x", "--workers", 2, code=2).stderr
    )
    with pytest.raises(TypeError, match="rleval throughput"):
        rleval.latency("x", workers=2)
