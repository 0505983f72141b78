"""An ONNX file that was made elsewhere plays an env, alone or beside its checkpoint."""

import pytest
import torch
from helpers import CORPUS, TESTS, codes, expected, invoke, invoke_json, returns_by_run
from own_exports import lean_of, linear_controller, with_rllib, with_torch

pytestmark = pytest.mark.slow
FILTER, CARTPOLE = "new_ppo_pendulum_filter", "new_ppo_cartpole"
CHECKPOINT = CORPUS / FILTER / "checkpoint"
RIGHT, NO_FILTER = (TESTS / "cases/shipping" / name for name in ("right.onnx", "nofilter.onnx"))
EPISODE = ["--episodes", 1, "--repeats", 2, "--seed", 123]


def flat(text):
    return " ".join(text.split())


def recurrent(case, folder):
    names = ["obs", "h", "c", "prev_action", "prev_reward"]
    ports = lean_of(case).network_ports
    inputs = {name: torch.tensor(port.buffer(1)) for name, port in zip(names, ports, strict=True)}
    return with_torch(case, folder / "a.onnx", lambda n, *x: n(*x), inputs, ["y", "h_out", "c_out"])


@pytest.mark.parametrize(
    ("case", "export"), [("old_ppo_cartpole", with_rllib), ("old_ppo_lstm", recurrent)]
)
def test_a_file_whose_ports_settle_it_earns_its_checkpoints_return(case, export, tmp_path):
    result = invoke_json("latency", export(case, tmp_path), "--env", "CartPole-v1", *EPISODE)
    assert returns_by_run(result) == [[expected(case)["rollout"]["episode_return"]]]
    assert "assumed-ports" in codes(result) and result["runs"][0]["agreement"] is None


def test_several_readings_are_listed_and_a_flag_settles_them(tmp_path):
    def whole(net, obs):
        return net(lean_of(FILTER).transforms[-1].forward([obs], {}, {})[0])[0]

    file = with_torch(FILTER, tmp_path / "own.onnx", whole, {"x": torch.zeros(1, 3)}, ["y"])
    command = ["latency", file, "--env", "Pendulum-v1", *EPISODE]
    said = invoke(*command, code=2).stderr
    assert "--port y=rescaled-mean" in said and "--port y=tanh-mean" in said
    ((earned,),) = returns_by_run(invoke_json(*command, "--port", "y=rescaled-mean"))
    assert earned == pytest.approx(expected(FILTER)["rollout"]["episode_return"], rel=0.01)
    assert "Choose from y=" in invoke(*command, "--port", "y=logits", code=2).stderr
    assert "Choose from x, y" in invoke(*command, "--port", "z=logits", code=2).stderr


def test_a_file_that_does_not_fit_the_env_is_refused(tmp_path):
    traced = ["latency", with_rllib("old_ppo_lstm", tmp_path), "--env", "CartPole-v1"]
    assert "fails on one observation and runs on 4" in invoke(*traced, code=2).stderr
    assert "fits the" in invoke("latency", RIGHT, "--env", "CartPole-v1", code=2).stderr
    assert "--env" in invoke("latency", RIGHT, code=2).stderr


def test_a_batch_of_envs_plays_as_one_does(tmp_path):
    file = with_rllib("old_ppo_cartpole", tmp_path)
    work = ["--env", "CartPole-v1", "--episodes", 3, "--repeats", 1]
    batched = invoke_json("throughput", file, *work, "--workers", 0, "--envs-per-worker", 3)
    assert returns_by_run(batched) == returns_by_run(invoke_json("latency", file, *work))


def test_a_file_without_its_filter_passes_no_gate():
    work = ["--no-env", "--steps", 300, "--repeats", 3, "--fail-if-slower", 1000]
    result = invoke_json("latency", CHECKPOINT, RIGHT, NO_FILTER, *work, code=1)
    outcomes = {check["subject"].split()[0]: check["outcome"] for check in result["checks"]}
    assert outcomes == {"right.onnx": "passed", "nofilter.onnx": "cannot judge"}
    (found,) = [each for each in result["findings"] if each["code"] == "other-actions"]
    assert found["about"] == ["nofilter.onnx"] and "observation filter" in found["message"]


def test_beside_its_checkpoint_a_file_plays_in_that_ones_env():
    result = invoke_json("latency", CHECKPOINT, RIGHT, *EPISODE)
    theirs, its = returns_by_run(result)
    assert its == pytest.approx(theirs, rel=0.01) and result["runs"][1]["agreement"]["actions"] == 1
    gated = invoke("latency", CHECKPOINT, NO_FILTER, *EPISODE, "--fail-if-return-drops", 90, code=1)
    answer = flat(gated.stdout.partition("\n\n")[0])
    assert "must apply the observation filter" in answer and "see [other-actions]" in answer


def test_where_no_action_is_chosen_the_answer_says_that_none_was_checked():
    shown = invoke("forward", CHECKPOINT, NO_FILTER, "--batch-size", 1, "--steps", 50).stdout
    assert "The actions of nofilter.onnx were not checked" in flat(shown.partition("\n\n")[0])


def test_a_bundle_of_another_checkpoint_is_named_as_that(tmp_path):
    release = linear_controller(tmp_path / "release", [0.1, 0.5, 10, 2])
    stale = linear_controller(tmp_path / "stale", [-0.1, -0.5, -10, -2])
    bundle, work = tmp_path / "bundle", ["--no-env", "--steps", 100, "--repeats", 2]
    invoke("export", stale, "--out", bundle)
    answer = invoke("latency", release, bundle, *work).stdout.partition("\n\n")[0]
    assert "exported from another checkpoint" in flat(answer)
    assert "other-checkpoint" not in codes(invoke_json("latency", stale, bundle, *work))
    assert "another checkpoint" in invoke("verify", release, bundle, code=1).stderr
