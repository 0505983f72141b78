"""`verify` passes the files that act as their checkpoint, and gives the true reason for others."""

from xml.etree import ElementTree

import pytest
import torch
from helpers import CORPUS, TESTS, case_input, invoke, invoke_json
from own_exports import lean_of, linear_controller, with_rllib, with_torch

import rleval

pytestmark = pytest.mark.slow
FILTER, CARTPOLE, LSTM = "new_ppo_pendulum_filter", "new_ppo_cartpole", "old_ppo_lstm"
SHIPPING = TESTS / "cases/shipping"


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr("rleval.verifying.verdict.STEPS", 250)
    monkeypatch.setattr("rleval.verifying.returns.EPISODES", 1)


def verified(case, file, **options):
    path, needs = case_input(case)
    try:
        return rleval.verify(path, file, **needs | options)
    except rleval.RunFailed as error:
        assert error.result, error
        return error.result


def assert_judged(result, outcome, words):
    text = " ".join(rleval.render(result).split())
    assert result.checks[0].outcome == outcome and words in text, text


def filtered(obs):
    return lean_of(FILTER).transforms[-1].forward([obs], {}, {})[0]


def mean(net, obs):
    return net(filtered(obs))[0][:, :1]


def rescaled(mean):
    return (2 * mean).clamp(-2, 2)


PENDULUM = {
    "whole": (lambda n, x: rescaled(mean(n, x)), ["y"], "passed", "y is the action"),
    "mean and spread": (lambda n, x: n(filtered(x))[0], ["y"], "passed", "rescales the mean"),
    "spread apart": (
        lambda n, x: (n(filtered(x))[0][:, 1:].exp(), mean(n, x)),
        ["a", "b"],
        "passed",
        "b holds a mean",
    ),
    "no filter": (
        lambda n, x: rescaled(n(x)[0][:, :1]),
        ["action"],
        "failed",
        "it matches the network alone: your program must apply the observation filter",
    ),
    "no rescale": (mean, ["action"], "failed", "its actions are not rescaled"),
    "neither": (lambda n, x: n(x)[0][:, :1], ["y"], "failed", "filter; its actions are not resc"),
    "samples": (
        lambda n, x: rescaled(mean(n, x) + torch.randn_like(x[:, :1])),
        ["action"],
        "failed",
        "it samples its actions",
    ),
    "NaN": (lambda n, x: mean(n, x) * float("nan"), ["action"], "failed", "holds NaN"),
    "other order": (
        lambda n, x: rescaled(mean(n, x.flip(1))),
        ["action"],
        "failed",
        "Its weights are the checkpoint's",
    ),
}


@pytest.mark.parametrize("name", PENDULUM)
def test_a_continuous_policy_with_a_filter(name, tmp_path):
    function, outputs, outcome, words = PENDULUM[name]
    file = with_torch(FILTER, tmp_path / "own.onnx", function, {"x": torch.zeros(1, 3)}, outputs)
    assert_judged(verified(FILTER, file), outcome, words)


DISCRETE = {
    "logits": (lambda n, x: n(x)[0], None, "passed", "holds logits"),
    "probabilities": (lambda n, x: n(x)[0].softmax(1), None, "passed", "holds logits"),
    "choice": (lambda n, x: n(x)[0].argmax(1), None, "passed", "y is the action"),
    "other weights": (lambda n, x: n(x)[0], lambda w: w.flip(0) * 1.1, "failed", "another check"),
    "next iteration": (
        lambda n, x: n(x)[0].argmax(1),
        lambda w: w + 1e-6,
        "failed",
        "another check",
    ),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_a_discrete_policy(name, tmp_path):
    function, change, outcome, words = DISCRETE[name]
    inputs = {"x": torch.zeros(1, 4)}
    file = with_torch(CARTPOLE, tmp_path / "own.onnx", function, inputs, ["y"], change)
    assert_judged(verified(CARTPOLE, file), outcome, words)


def recurrent_inputs():
    ports = lean_of(LSTM).network_ports
    names = ["obs", "h", "c", "prev_action", "prev_reward"]
    return {name: torch.tensor(port.buffer(1)) for name, port in zip(names, ports, strict=False)}


def forgetting(net, obs, h, c, *rest):
    return net(obs, torch.zeros(h.shape), torch.zeros(c.shape), *rest)[0]


RECURRENT = {
    "fed back": (lambda n, *x: n(*x), ["y", "h_out", "c_out"], "passed", "the last step's h_out"),
    "unnamed": (lambda n, *x: n(*x), ["y", "b", "a"], "passed", "h gets the last step's b"),
    "no next state": (lambda n, *x: n(*x)[0], ["y"], "failed", "its state is not fed back"),
    "no state at all": (forgetting, ["y"], "failed", "its state is not fed back"),
    "crosswise": (lambda n, *x: n(*x), ["y", "c_out", "h_out"], "failed", "names mislead"),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrent_policy(name, tmp_path):
    function, outputs, outcome, words = RECURRENT[name]
    file = with_torch(LSTM, tmp_path / "own.onnx", function, recurrent_inputs(), outputs)
    assert_judged(verified(LSTM, file), outcome, words)


@pytest.mark.parametrize(
    ("exported", "against", "outcome", "words"),
    [
        ("old_ppo_cartpole", "old_ppo_cartpole", "passed", "output holds logits"),
        ("old_impala_clip", "old_impala_clip", "passed", "clips the mean"),
        (LSTM, LSTM, "failed", "fails on one observation and runs on 4"),
        ("old_ppo_filter", "old_ppo_filter", "failed", "must apply the observation filter"),
        ("old_ppo_filter", "old_ppo_cartpole", "failed", "exported from another"),
    ],
)
def test_rllibs_own_exporter(exported, against, outcome, words, tmp_path):
    assert_judged(verified(against, with_rllib(exported, tmp_path)), outcome, words)


@pytest.mark.parametrize(
    "case", ["new_ppo_lstm", "new_dict_tuple_custom", "old_dqn_frozenlake", "new_sac_pendulum"]
)
def test_a_bundle_passes_against_its_checkpoint(case, tmp_path):
    path, options = case_input(case)
    rleval.export(path, tmp_path / "bundle", **options)
    result = verified(case, tmp_path / "bundle", seed=7)
    found = result.details["verification"]
    assert result.checks[0].passed and found["agreement"]["actions"] == 1
    assert found["file_returns"] == pytest.approx(found["rllib_returns"], rel=0.02)


def test_the_command_is_a_check_with_an_exit_code_and_a_report(tmp_path):
    checkpoint, junit, saved = (
        CORPUS / FILTER / "checkpoint",
        tmp_path / "a.xml",
        tmp_path / "a.json",
    )
    assert "passed" in invoke("verify", checkpoint, SHIPPING / "right.onnx").stdout
    flags = ["--junit", junit, "--out", saved]
    done = invoke("verify", checkpoint, SHIPPING / "nofilter.onnx", *flags, code=1)
    assert "observation filter" in ElementTree.parse(junit).find(".//failure").get("message")
    assert invoke("report", saved, code=1).stdout == done.stdout
    for format in ("csv", "markdown", "html", "latex"):
        assert "nofilter.onnx" in invoke("report", saved, "--format", format, code=1).stdout
    assert (
        "Name the checkpoint"
        in invoke("verify", SHIPPING / "right.onnx", checkpoint, code=2).stderr
    )


def test_an_action_that_never_varies_proves_nothing(tmp_path):
    checkpoint = linear_controller(tmp_path / "still", [0, 0, 0, 0])
    rleval.export(checkpoint, tmp_path / "bundle")
    assert rleval.verify(checkpoint, tmp_path / "bundle").checks[0].passed, "its scores show it"
    file = with_torch(
        CARTPOLE,
        tmp_path / "zero.onnx",
        lambda n, x: (x[:, 0] > 99).long(),
        {"x": torch.zeros(1, 4)},
        ["y"],
    )
    (check,) = invoke_json("verify", checkpoint, file, code=1)["checks"]
    assert check["outcome"] == "cannot judge" and "always giving one" in check["reason"]


def test_a_one_hot_action_may_start_as_zeros(tmp_path):
    case = "new_ppo_lstm"

    def whole(net, obs, action, reward, h, c):
        return net(torch.cat([obs, action, reward[:, None]], 1), c, h)

    memory = [torch.tensor(port.buffer(1)) for port in lean_of(case).network_ports[-2:]]
    inputs = {"obs": torch.zeros(1, 4), "prev_action": torch.zeros(1, 2), "reward": torch.zeros(1)}
    inputs |= dict(zip("hc", memory, strict=True))
    file = with_torch(case, tmp_path / "own.onnx", whole, inputs, ["y", "c_out", "h_out"])
    assert_judged(verified(case, file), "passed", "only zeros when an episode starts")


def test_the_reason_points_behind_the_network_where_its_outputs_are_right(tmp_path):
    def lowest(net, obs):
        return net(obs)[0], net(obs)[0].argmin(1)

    inputs, outputs = {"x": torch.zeros(1, 4)}, ["logits", "action"]
    file = with_torch(CARTPOLE, tmp_path / "own.onnx", lowest, inputs, outputs)
    assert_judged(verified(CARTPOLE, file), "failed", "in the way from those to action")


def test_scores_that_are_not_masked_are_not_called_equal(tmp_path):
    case, ones = "new_action_mask", torch.ones(1, 5)

    def judged(function, *names):
        inputs = {name: ones.clone() for name in names}
        file = with_torch(case, tmp_path / "a.onnx", function, inputs, ["y"])
        return verified(case, file)

    multiplied = judged(lambda n, mask, x: n(ones, x)[0] * mask, "action_mask", "observations")
    assert multiplied.details["verification"]["agreement"]["max_abs_error"] > 1e6
    without = judged(lambda n, x: n(ones, x)[0], "observations")
    assert_judged(without, "failed", "None of its inputs gets obs.action_mask")
