"""The commands as a user runs them."""

import json
import socket
import subprocess
import sys

import pandas as pd
import pytest
from helpers import (
    CORPUS,
    EXAMPLES,
    KNOWN,
    TESTS,
    codes,
    expected,
    invoke,
    invoke_json,
    rleval_json,
    run_rleval,
)

import rleval
from rleval.system.cores import usable_cores

CARTPOLE = EXAMPLES / "cartpole"
LENGTHS = ["--env-config", '{"lengths": [10, 100], "chatty": true}']


def episode_list(run):
    return [(e["index"], e["seed"], e["steps"], e["return"]) for e in run["episodes"]]


@pytest.mark.slow
def test_help_imports_nothing_heavy():
    script = (
        "import sys; from rleval.cli import main; main(['--help'], standalone_mode=False);"
        "assert not {'numpy', 'pydantic', 'ray', 'torch'} & sys.modules.keys()"
    )
    assert b"throughput" in subprocess.check_output([sys.executable, "-c", script])


@pytest.mark.slow
def test_latency_with_no_flags_saves_a_whole_result(tmp_path):
    (home := tmp_path / "home").mkdir()
    out, samples = tmp_path / "result.json", tmp_path / "steps.csv"
    flags = ["--repeats", 2, "--out", out, "--samples", samples]
    text = run_rleval("latency", CARTPOLE, *flags, env={"HOME": home}).stdout
    result = json.loads(out.read_text())
    rllib, onnx = result["runs"]
    assert (result["schema"], result["status"]) == (1, "complete")
    assert rllib["speedup"] is rllib["agreement"] is None
    assert onnx["speedup"]["low"] < onnx["speedup"]["ratio"] < onnx["speedup"]["high"]
    assert rllib["steps"] == onnx["steps"] == onnx["latency_us"]["action"]["n"]
    assert episode_list(rllib) == episode_list(onnx) == [(0, 0, 500, 500.0)]
    steps = pd.read_csv(samples).groupby("backend")
    for run in (rllib, onnx):
        assert sum(run["seconds"].values()) == pytest.approx(run["wall_s"])
        own = steps.get_group(run["backend"])
        assert len(own) == run["steps"]
        assert own.env_us.sum() == pytest.approx(run["seconds"]["env"] * 1e6)
        assert own.action_us.median() == pytest.approx(
            run["latency_us"]["action"]["p50"], rel=0.006
        )
    assert invoke("report", out).stdout == text
    assert (
        str(TESTS.parent) not in out.read_text()
        and f'"{socket.gethostname()}"' not in out.read_text()
    )
    assert not list(home.iterdir())


@pytest.mark.slow
def test_every_layout_plays_the_same_episodes_and_leaves_home_alone(tmp_path):
    (home := tmp_path / "home").mkdir()
    common = [*KNOWN, *LENGTHS, "--episodes", 9, "--seed", 3, "--repeats", 2]
    serial = invoke_json("latency", *common)
    layouts = ["--workers", "0,1,2", "--envs-per-worker", "1,8", "--oversubscribe"]
    batched = invoke_json(
        "throughput",
        *common,
        *layouts,
        "--samples",
        tmp_path / "s.csv",
        env={"HOME": home, "RAY_ADDRESS": "127.0.0.1:1"},
    )
    wanted = episode_list(serial["runs"][0])
    assert [(i, seed) for i, seed, *_ in wanted] == [(i, 3 + i) for i in range(9)]
    assert {steps for _, _, steps, _ in wanted} == {10, 100}
    assert len(batched["runs"]) == 12
    for run in serial["runs"] + batched["runs"]:
        assert episode_list(run) == wanted
        assert run["steps"] == 2 * sum(steps for _, _, steps, _ in wanted)
        assert sum(run["seconds"].values()) == pytest.approx(run["wall_s"] * max(1, run["workers"]))
    for run in batched["runs"]:
        assert (run["discarded_steps"] > 0) == (run["envs_per_worker"] == 8)
        assert sum(worker["steps"] for worker in run["per_worker"]) == run["steps"]
    rows = pd.read_csv(tmp_path / "s.csv").groupby("run").size().tolist()
    assert rows == [run["latency_us"]["action"]["n"] for run in batched["runs"]]
    assert "custom-connector" in codes(batched)
    assert not list(home.iterdir())


@pytest.mark.slow
def test_ray_workers_act_the_same_and_import_nothing_from_the_current_folder(tmp_path):
    for name in ("tree", "tensorflow", "gymnasium", "lz4"):
        (tmp_path / f"{name}.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    cases = ["old_ppo_lstm", "new_ppo_pendulum_filter"]
    flags = ["--workers", 1, "--envs-per-worker", 3, "--episodes", 3, "--seed", 121, "--repeats", 1]
    runs = rleval_json("throughput", *(CORPUS / c for c in cases), *flags, cwd=tmp_path)["runs"]
    assert len(runs) == 4 and not (tmp_path / "ran").exists()
    for run in runs:
        wanted = expected(run["label"])["rollout"]["episode_return"]
        assert run["episodes"][2]["return"] == pytest.approx(wanted, rel=1e-3)


@pytest.mark.slow
def test_the_python_api_paces_a_loop_and_skips_what_cannot_run():
    result = rleval.latency(
        CARTPOLE,
        backend=["rllib", "onnx"],
        precision="fp32,int8",
        rate=500,
        deadline_ms=1e-4,
        steps=20,
        repeats=1,
    )
    assert [(run.backend, run.precision) for run in result.runs] == [
        ("rllib", "fp32"),
        ("onnx", "fp32"),
        ("onnx", "int8"),
    ]
    assert {(run.deadline.ticks, run.deadline.miss_rate) for run in result.runs} == {(20, 1.0)}
    assert result.runs[1].wall_s >= 19 / 500 and result.runs[1].seconds["idle"] > 0
    assert {"skipped", "deadline-missed"} <= set(codes(result))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["latency", "nowhere"], "nowhere does not exist"),
        (["latency", TESTS / "training-logs"], "no RLlib checkpoint"),
        (["latency", CARTPOLE, "--env-config", "{a: 1}"], "not valid JSON"),
        (["latency", CARTPOLE, "--env-config", "[1]"], "not an object"),
        (["latency", CARTPOLE, "--backend", "onxx"], "rllib, torch, torch-compile, onnx"),
        (["latency", CARTPOLE, "--steps", 0], "from 1"),
        (["latency", CARTPOLE, "--rate", "nan"], "above 0"),
        (["latency", CARTPOLE, "--steps", 5, "--episodes", 5], "Give one"),
        (["latency", CARTPOLE, "--import", "absent.py"], "no such Python file"),
        (["latency", CARTPOLE, "--precision", "fp32,fp16"], "fp16 needs a GPU"),
        (["latency", CARTPOLE, "--policy", "main"], "default_policy"),
        (["latency", CARTPOLE, "--map", "main"], "AGENT_PATTERN=POLICY"),
        (["latency", CARTPOLE, "--out", "/nowhere/result.json"], "Cannot write --out"),
        (["latency", CARTPOLE, "--out", CARTPOLE / "result.json"], "inside the checkpoint"),
        (["latency", CARTPOLE, "--samples", TESTS], "is a folder"),
        (["forward", CARTPOLE, "--backend", "rllib,onnx"], "--backend rllib yields no run"),
        (
            ["throughput", CARTPOLE, "--workers", 999],
            f"999 cores, but this machine has {usable_cores()}",
        ),
        (["throughput", CARTPOLE, "--backend", "onnx", "--callbacks"], "Add rllib"),
        (["throughput", CARTPOLE, "--address", ""], "--address is empty"),
        (["doctor", TESTS / "saved"], "no result.json or progress.csv"),
    ],
)
def test_bad_input_exits_2_with_cause_and_fix(arguments, message):
    done = invoke(*arguments, code=2)
    assert message in done.stderr and not done.stdout


@pytest.mark.slow
def test_an_error_from_the_child_exits_2_as_well():
    assert (
        "does not fit"
        in invoke("latency", CARTPOLE, "--env", "Pong", "--backend", "onnx", code=2).stderr
    )


def test_a_negative_value_is_read_as_its_flags_value():
    done = invoke("latency", "anywhere", "--steps", "-1", code=2)
    assert "--steps takes whole numbers from 1" in done.stderr
