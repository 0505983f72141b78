"""Several policies in one command, model time alone, and budgets."""

import io
import json
import random
import shutil
from pathlib import Path

import fakes
import numpy as np
import pandas as pd
import pytest
from helpers import (
    CORPUS,
    EXAMPLES,
    KNOWN,
    assert_same_actions,
    case_input,
    codes,
    expected,
    invoke_json,
    open_worker,
    play,
)

import rleval
from rleval import BadInput, RunFailed
from rleval.analysis.judging import judge
from rleval.api.policies import labels_for
from rleval.inputs.logged import read_logged
from rleval.measure.samples import Work
from rleval.options.reading import read_options
from rleval.result.model import Agreement

pytestmark = pytest.mark.usefixtures("inline_workers")
SMALL, OLD = CORPUS / "new_ppo_cartpole/checkpoint", CORPUS / "old_ppo_cartpole/checkpoint"
QUICK = {"steps": 240, "repeats": 3}
SLOW_MODULE = """
import time
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from user_code import KnownConnector, KnownEnv

class Slow_Module(DefaultPPOTorchRLModule):
    def _forward(self, batch, **kwargs):
        time.sleep(0.004)
        return super()._forward(batch, **kwargs)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "layout"),
    [("latency", {}), ("throughput", {"workers": 0, "envs_per_worker": "1,4"}), ("forward", {})],
)
def test_each_later_policy_is_set_against_the_first(command, layout, tmp_path):
    measure, samples = getattr(rleval, command), tmp_path / "steps.csv"
    result = measure(SMALL, OLD, label="a,=b%", samples=samples, **QUICK, **layout)
    half = len(result.runs) // 2
    assert [run.label for run in result.runs] == ["a"] * half + ["=b%"] * half
    assert [c["api_stack"] for c in result.checkpoints] == ["new", "old"]
    assert result.checkpoint == result.checkpoints[0]
    assert [(c.base_run, c.new_run) for c in result.comparisons] == [
        (i, half + i) for i in range(half)
    ]
    assert result.runs[0].speedup is result.runs[half].speedup is None
    rows = pd.read_csv(samples).groupby("run")
    assert rows.size().tolist() == [run.latency_us["action"].n for run in result.runs]
    assert rows.label.first().tolist() == ["a"] * half + ["'=b%"] * half
    for run in result.runs:
        assert run.steps >= 720 and sum(run.seconds.values()) == pytest.approx(run.wall_s)
        assert min(run.seconds.values()) >= 0
    assert "episodes-differ" not in codes(result)


@pytest.mark.slow
def test_turns_leave_the_episodes_as_they_are():
    flags = {"episodes": 3, "repeats": 1, "record_actions": True, "explore": True}
    lstm = CORPUS / "old_ppo_lstm"
    together = rleval.latency(lstm, lstm, **flags).runs
    alone = [rleval.latency(lstm, backend=name, **flags).runs[0] for name in ("rllib", "onnx")]
    for run, single in zip(together, alone * 2, strict=True):
        assert [e.actions for e in run.episodes] == [e.actions for e in single.episodes]
        assert run.repeats[0].turns_us and not single.repeats[0].turns_us


@pytest.mark.slow
def test_the_gate_fails_on_a_slower_policy(tmp_path):
    slow = shutil.copytree(KNOWN[0], tmp_path / "slow")
    for file in slow.rglob("class_and_ctor_args.pkl"):
        file.write_bytes(file.read_bytes().replace(b"KnownModule", b"Slow_Module"))
    (tmp_path / "slow_code.py").write_text(SLOW_MODULE)
    flags = {"imports": [KNOWN[2], tmp_path / "slow_code.py"], "backend": "rllib", "steps": 60}
    with pytest.raises(RunFailed, match="slow rllib is at least") as failure:
        rleval.latency(KNOWN[0], slow, fail_if_slower=10, **flags)
    result = failure.value.result
    assert (result.status, result.comparisons[0].verdict) == ("complete", "slower")
    assert result.runs[1].latency_us["action_alone"].p50 > 4000
    with pytest.raises(RunFailed, match="too few repeats"):
        rleval.latency(slow, KNOWN[0], fail_if_slower=10, repeats=1, **flags)


@pytest.mark.slow
def test_an_experiment_stands_for_its_trials():
    result = rleval.forward(CORPUS / "new_tune_experiment", backend="onnx", batch_size=1, **QUICK)
    assert [run.label for run in result.runs] == ["lr=0.003", "lr=0.0001"]


@pytest.mark.slow
def test_different_envs_are_named():
    result = rleval.latency(SMALL, CORPUS / "old_dqn_frozenlake", backend="rllib", steps=20)
    (message,) = [f.message for f in result.findings if f.code == "policies-differ"]
    assert "CartPole-v1" in message and "FrozenLake" in message


@pytest.mark.parametrize(
    ("paths", "labels"),
    [
        (["/x/pong", "/x/cartpole"], ["pong", "cartpole"]),
        (["/x/a/checkpoint", "/x/b/checkpoint"], ["a", "b"]),
        (["/x/a/checkpoint", "/x/b"], ["a", "b"]),
        (["/x/a/checkpoint_000009", "/x/b/checkpoint_000009"], ["a", "b"]),
        (["/x/a/checkpoint_1", "/x/a/checkpoint_2"], ["checkpoint_1", "checkpoint_2"]),
        (["/x/a/checkpoint", "/x/a/checkpoint"], ["a", "a (2)"]),
        ([f"/x/a_very_long_name_of_an_experiment_{n}" for n in ("w64", "w128")], ["w64", "w128"]),
    ],
)
def test_labels_are_short_and_distinct(paths, labels):
    assert labels_for(list(map(Path, paths))) == labels


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [
        ([SMALL, OLD], {"label": "a"}, "1 name for 2"),
        ([SMALL, OLD], {"label": "a,a", "group_by": "lr"}, "both make groups"),
        ([SMALL, OLD], {"group_by": "size"}, "names none of the settings"),
        ([SMALL], {"fail_if_return_drops": 5}, "only one"),
        ([SMALL], {"no_env": True, "return_episodes": 5}, "takes the env's place"),
        ([SMALL], {"fail_if_slower": 5}, "only one"),
        ([SMALL], {"no_env": True, "env": "Pong"}, "takes the env's place"),
        ([SMALL], {"budget": "p99=2"}, "us, ms or s"),
        ([CORPUS / "new_ppo_pong"], {"backend": "rllib"}, "no.env"),
    ],
)
def test_what_cannot_work_is_refused(paths, options, message):
    with pytest.raises(BadInput, match=message):
        rleval.latency(paths, **options)


@pytest.mark.slow
def test_without_an_env_the_action_is_all_that_runs():
    result = rleval.latency(CORPUS / "new_ppo_pong", no_env=True, steps=30, repeats=2)
    for run in result.runs:
        assert run.latency_us["action_alone"] == run.latency_us["action"]
        assert (run.env, run.episodes, run.bottleneck, run.seconds["env"]) == (None, [], None, 0)
        assert "env" not in run.latency_us and sum(run.seconds.values()) == pytest.approx(
            run.wall_s
        )
    assert "synthetic-inputs" in codes(result)


@pytest.mark.slow
def test_without_an_env_a_checkpoints_policies_are_timed_one_by_one():
    path, options = case_input("new_multi_agent")
    result = rleval.latency(path, no_env=True, steps=20, repeats=1, **options)
    assert [run.label for run in result.runs] == ["chaser", "chaser", "runner", "runner"]


@pytest.mark.slow
@pytest.mark.parametrize("case", ["old_ppo_filter", "new_dict_tuple_custom", "old_dqn_frozenlake"])
def test_logged_observations_give_the_logged_actions(case, tmp_path):
    path, options = case_input(case)
    reference, worker = expected(case)["rollout"]["actions"], open_worker(path, **options)
    seen = np.array(
        [d.step[0] for d in worker.source.record(201)["default_policy"].rollout.decisions]
    )
    seen = seen[: len(reference)]
    nested = isinstance(seen[0], dict)
    arrays = {f"obs.{k}": [o[k] for o in seen] for k in seen[0]} if nested else {"obs": seen}
    np.savez(tmp_path / "log.npz", **arrays)
    flags = {"observations": tmp_path / "log.npz", "episodes": 1, "record_actions": True}
    for run in rleval.latency(path, repeats=1, **flags, **options).runs:
        assert_same_actions(run.episodes[0].actions, reference)


@pytest.mark.slow
def test_logged_observations_calibrate_int8(tmp_path):
    np.savez(tmp_path / "log.npz", obs=np.random.default_rng(0).normal(0, 0.2, (300, 1, 4)))
    flags = {"precision": "int8", "observations": tmp_path / "log.npz"}
    for mode in ("latency", "forward"):
        worker = open_worker(EXAMPLES / "cartpole", mode, **flags)
        assert play(worker, steps=3).steps == 3
        assert (worker.run.agreement.inputs, worker.run.agreement.samples) == ("observations", 200)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"states": np.zeros((9, 4))}, "no array named obs; it has states"),
        ({"obs": np.zeros((9, 3))}, r"(?s)shape \(9, 3\).*'steps', 4"),
        ({"obs": np.zeros((9, 4)), "first": np.zeros(8)}, "first in .* each of 9"),
        ({"obs": np.full((9, 4), np.nan)}, "NaN"),
        ({"obs": np.array([{}])}, "not an .npz file of numbers"),
        ({"obs": np.zeros((0, 4))}, "0 steps"),
    ],
)
def test_bad_observations_name_the_cause(arrays, message, tmp_path):
    np.savez(tmp_path / "log.npz", **arrays)
    with pytest.raises(BadInput, match=message):
        open_worker(SMALL, observations=tmp_path / "log.npz")


def test_damaged_observations_are_read_or_give_a_named_error(tmp_path):
    np.savez(stream := io.BytesIO(), obs=np.ones((5, 2)), first=np.ones(5), reward=np.ones(5))
    rng, refused = random.Random(0), 0
    for _ in range(300):
        data = bytearray(stream.getvalue())
        data[rng.randrange(len(data))] = rng.randrange(256)
        (tmp_path / "log.npz").write_bytes(
            data[: rng.choice([len(data), rng.randrange(len(data))])]
        )
        try:
            assert len(read_logged(tmp_path / "log.npz").first) == 5
        except BadInput as error:
            refused += "log.npz" in str(error)
    assert 150 < refused < 300


def costing(pattern, mode="latency", steps=400, envs=1, **settings):
    calls = iter(np.resize(pattern, 10**4).tolist())
    agent = {"pre": 0, "post": 0, "forward": lambda: next(calls)}
    return fakes.log(mode, Work(steps=steps, envs=envs), agent=agent, **settings)


@pytest.mark.parametrize(
    ("limit", "pattern", "steps", "met"),
    [
        ("p99=1ms", [100] * 999 + [5000], 400, True),
        ("p99=1ms", [100] * 19 + [5000], 400, False),
        ("p99=1ms", [100] * 119 + [5000], 400, None),
        ("p99=1ms", [100], 100, None),
        ("p99 <= 0.05 ms", [100], 100, False),
        ("max=1ms", [100] * 999 + [5000], 400, False),
        ("mean=200us", [100] * 19 + [5000], 400, False),
        ("P50=200\u00b5s", [100] * 19 + [5000], 400, True),
    ],
)
def test_a_budget_is_met_only_if_the_upper_bound_is(limit, pattern, steps, met):
    result = fakes.result(costing(pattern, steps=steps))
    judge(result, read_options("latency", {"budget": limit}))
    assert (result.runs[0].budget.met, result.best, result.checks[0].passed) == (
        met,
        0 if met else None,
        bool(met),
    )


def test_forward_chooses_the_most_observations_that_agree_within_the_budget():
    wrong = Agreement(actions=0.8, max_abs_error=1, inputs="env")
    result = fakes.result(
        costing([100], "forward"),
        costing([400], "forward", envs=8),
        costing([2000], "forward", envs=64),
        costing([500], "forward", envs=64, precision="int8", agreement=wrong),
    )
    judge(result, read_options("forward", {"budget": "p99=1ms"}))
    assert result.checks[0].passed and result.best == 1


@pytest.mark.slow
def test_a_budget_that_no_run_meets_exits_1_with_the_result(tmp_path):
    flags = ["--backend", "onnx", "--batch-size", 4096, "--repeats", 2, "--budget", "p99=1us"]
    result = invoke_json("forward", SMALL, *flags, "--out", tmp_path / "r.json", code=1)
    assert result == json.loads((tmp_path / "r.json").read_text())
    (run,) = result["runs"]
    assert (run["budget"]["met"], result["best"]) == (False, None)
    assert run["latency_us"]["action"]["n"] >= 1000
