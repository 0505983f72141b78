"""Inputs that could give a wrong number or lose something."""

import json
import shutil

import fakes
import numpy as np
import pytest
from helpers import CORPUS, EXAMPLES, TESTS, codes, invoke, only_on_linux, open_worker, play

import rleval
from rleval import RunFailed
from rleval.analysis.findings.apply import findings_for
from rleval.measure.samples import Work

FAULTS, CARTPOLE = TESTS / "cases/faults", CORPUS / "new_ppo_cartpole/checkpoint"
ODD = {"imports": FAULTS / "odd_env.py", "env": "odd_env:Odd"}


@pytest.mark.slow
def test_the_mean_return_spans_all_episodes(inline_workers):
    config = {"mode": "by_seed", "length": 1}
    flags = {"episodes": 25_000, "repeats": 1, "backend": "onnx", "env_config": config}
    mean = rleval.latency(CARTPOLE, **ODD, **flags).runs[0].mean_return
    assert (mean.value, mean.n) == (0.6, 25_000)
    assert mean.high - mean.value == pytest.approx(1.96 * np.sqrt(0.24 / 25_000), rel=0.01)


def test_a_mean_return_of_a_biased_few_is_withheld():
    def mean(steps):
        log = fakes.log("throughput", Work(steps=steps, envs=2), env={"lengths": (10, 100)})
        return fakes.result(log).runs[0].mean_return

    assert mean(105) is None
    assert mean(40) is None
    many = fakes.log("throughput", Work(steps=1000, envs=2), env={"lengths": (10, 10, 100, 100)})
    assert fakes.result(many).runs[0].mean_return.n == 38


@pytest.mark.parametrize("backend", ["rllib", "onnx"])
@pytest.mark.parametrize(
    ("mode", "message"), [("inf", "infinite"), ("short", r"shape \(1,\)"), ("none", "None")]
)
def test_a_broken_observation_is_an_error(mode, message, backend):
    worker = open_worker(CARTPOLE, backend=backend, env_config={"mode": mode, "at": 210}, **ODD)
    with pytest.raises(RunFailed, match=message):
        play(worker, steps=300)


def test_actions_that_differ_late_are_reported():
    def log(backend, wrong_from):
        made = fakes.log(work=Work(steps=600, keep_actions=True), backend=backend)
        for index in range(wrong_from, 60):
            made.repeats[0][0].actions[index] += 1
        made.run.agreement = rleval.load(FAULTS / "gate/base.json").runs[1].agreement
        return made

    result = fakes.result(log("rllib", 60), log("onnx", 45), options={"steps": 1})
    assert result.runs[1].agreement.lowest == 0.75
    assert "25.00% of the timed actions" in findings_for(result)[0].message


@pytest.mark.parametrize(
    ("base", "new", "flags", "code", "message"),
    [
        ("base", "base", [], 1, "may be anything from 0.7"),
        ("base", "onnx_crashed", [], 1, "cannot judge: the new result is partial"),
        ("base", "slow10x_one_repeat", [], 1, "too few repeats"),
        ("base", "base", ["--metric", "p99"], 1, "662 timed actions"),
        ("tail_base", "tail_new", ["--metric", "P99"], 1, "times as slow as"),
        ("tail_new", "tail_base", ["--metric", "p99"], 0, ""),
    ],
)
def test_a_gate_that_cannot_judge_fails(base, new, flags, code, message):
    files = [FAULTS / f"gate/{name}.json" for name in (base, new)]
    done = invoke("compare", *files, "--fail-if-slower", 10, "--format", "json", *flags, code=code)
    assert message in done.stderr
    assert (json.loads(done.stdout)["details"]["gate"]["outcome"] == "passed") == (code == 0)


def test_a_missing_run_fails_the_gate():
    base, new = (rleval.load(FAULTS / "gate/base.json") for _ in range(2))
    del new.runs[1]
    with pytest.raises(RunFailed, match="onnx is in only one result"):
        rleval.compare(base, new, fail_if_slower=10)


def test_a_tail_that_grew_is_a_finding():
    result = rleval.compare(FAULTS / "gate/tail_base.json", FAULTS / "gate/tail_new.json")
    assert codes(result)[0] == "tail-grew" and "5.7x" in result.findings[0].message


def test_an_output_never_replaces_an_input_or_a_log(tmp_path, monkeypatch):
    trial = shutil.copytree(TESTS / "training-logs/healthy_old", tmp_path / "trial")
    monkeypatch.chdir(trial)
    for name in ("my_env.py", "helper.py", "log.npz", "env.json"):
        (trial / name).write_text("import helper" if name == "my_env.py" else "{}")
    (trial / "link.json").hardlink_to("env.json")
    before = {file: file.read_bytes() for file in trial.iterdir()}
    for arguments in (
        ["doctor", ".", "--out", "result.json"],
        ["doctor", ".", "--out", "params.json"],
        ["latency", CARTPOLE, "--samples", "progress.csv"],
        ["latency", CARTPOLE, "--import", "my_env.py", "--out", "helper.py"],
        ["latency", CARTPOLE, "--env", "my_env:Env", "--samples", "my_env.py"],
        ["latency", CARTPOLE, "--observations", "log.npz", "--out", "log.npz"],
        ["latency", CARTPOLE, "--env-config", "@env.json", "--samples", "link.json"],
        ["latency", CARTPOLE, "--out", "same", "--samples", "same"],
    ):
        refusal = invoke(*arguments, code=2).stderr
        assert "file name" in refusal or "would be replaced" in refusal, arguments
    assert {file: file.read_bytes() for file in trial.iterdir()} == before


@pytest.mark.slow
def test_a_run_that_measured_nothing_leaves_an_earlier_result(tmp_path, inline_workers):
    saved = TESTS / "saved/f145f45/paced.json"
    earlier = shutil.copy(saved, tmp_path / "result.json")
    flags = ["--import", ODD["imports"], "--env", ODD["env"], "--env-config", '{"mode": "raise"}']
    invoke("latency", CARTPOLE, *flags, "--out", earlier, code=1)
    assert earlier.read_bytes() == saved.read_bytes()


@pytest.mark.slow
@only_on_linux("it writes to /dev/full")
def test_a_full_disk_under_samples_keeps_the_result(inline_workers):
    with pytest.raises(RunFailed, match="No space left") as failure:
        rleval.latency(CARTPOLE, backend="onnx", steps=50, samples="/dev/full")
    assert failure.value.result.runs[0].steps == 50


@pytest.mark.parametrize(
    "flags",
    [
        ["forward", "--batch-size", 10**8],
        ["latency", "--threads", 2000],
        ["throughput", "--envs-per-worker", 10**8],
    ],
)
def test_absurd_flags_are_refused_at_once(flags):
    assert "beyond the limit" in invoke(*flags, EXAMPLES / "cartpole", code=2).stderr
