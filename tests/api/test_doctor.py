import json
import random
import shutil

import pytest
from helpers import CORPUS, KNOWN, TESTS, codes, invoke_json

import rleval
from rleval.analysis.findings.doctor import config_findings, driver_evaluation
from rleval.api import diagnose
from rleval.checkpoint.load import load_checkpoint
from rleval.checkpoint.training_log import find_log

LOGS = TESTS / "training-logs"
CASES = TESTS / "cases/opening"
FAULTS = {"drift", "memory-growth", "callback-overhead", "gpu-unused", "endless-episode"}


@pytest.fixture(autouse=True)
def short_battery(monkeypatch):
    monkeypatch.setattr(diagnose, "REPEAT_SECONDS", 0.25)


@pytest.mark.parametrize("file", ["", "progress.csv"])
@pytest.mark.parametrize("stack", ["old", "new"])
def test_a_slowing_log_drifts_and_a_healthy_one_does_not(stack, file):
    assert not FAULTS & set(codes(rleval.doctor(LOGS / f"healthy_{stack}" / file)))
    slowing = rleval.doctor(LOGS / f"slowing_env_{stack}" / file)
    assert FAULTS & set(codes(slowing)) == {"drift"}
    evidence = slowing.findings[0].evidence
    assert "env" in evidence["timer"] and evidence["last_ms"] > 1, "not the lifetime mean's 0.85"


def test_a_log_saved_by_a_spreadsheet_reads_the_same(tmp_path):
    text = (LOGS / "slowing_env_new/progress.csv").read_text().replace(",", ";").replace(".", ",")
    (tmp_path / "progress.csv").write_text(text, "utf-16", newline="\r\n")
    assert (
        rleval.doctor(tmp_path).findings
        == rleval.doctor(LOGS / "slowing_env_new/progress.csv").findings
    )


def test_a_log_shows_callback_overhead_and_a_leak(tmp_path):
    rows = [
        json.loads(line) for line in (LOGS / "healthy_old/result.json").read_text().splitlines()
    ]
    for number, row in enumerate(rows):
        row["env_runners"]["sampler_perf"]["mean_raw_obs_processing_ms"] = 105
        row["perf"] = {"ram_util_percent": 10 + number}
        row["config"]["callbacks"] = (
            "<class 'ray.rllib.algorithms.callbacks.MemoryTrackingCallbacks'>"
        )
    (tmp_path / "result.json").write_text("\n".join(map(json.dumps, rows)) + '\n{"half": ')
    result = rleval.doctor(tmp_path)
    assert codes(result)[:2] == ["callback-overhead", "memory-growth"]
    assert "tracemalloc" in result.findings[0].message


@pytest.mark.parametrize("name", ["result.json", "progress.csv"])
def test_a_damaged_log_is_read_or_gives_a_named_error(name, tmp_path):
    rng, intact, read = random.Random(name), (LOGS / "slowing_env_old" / name).read_bytes(), 0
    for _ in range(60):
        data = bytearray(intact[: rng.randrange(len(intact))] if rng.random() < 0.5 else intact)
        for _ in range(3):
            data[rng.randrange(len(data))] = rng.randrange(256)
        (tmp_path / name).write_bytes(data)
        try:
            read += bool(rleval.render(rleval.doctor(tmp_path)))
        except rleval.BadInput as error:
            assert name in str(error)
    assert read


def test_an_unused_gpu_is_found_in_the_config():
    (found,) = config_findings(
        load_checkpoint(CORPUS / "old_gpu_8_workers").config, new_stack=False
    )
    assert found.code == "gpu-unused" and "num_gpus_per_env_runner=0.111" in found.message
    (found,) = config_findings({"num_gpus_per_learner": 1, "num_env_runners": 4}, new_stack=True)
    assert found.evidence["settings"] == {
        "num_gpus_per_learner": 0.2,
        "num_gpus_per_env_runner": 0.2,
    }
    assert not list(config_findings({"num_gpus": 1, "num_env_runners": 0}, new_stack=False))
    assert list(config_findings({"num_gpus": 1, "num_env_runners": 0}, new_stack=True))
    assert not list(
        config_findings({"num_gpus": 1, "num_gpus_per_env_runner": 0.5}, new_stack=True)
    )


def test_evaluation_on_the_driver_is_named():
    assert "driver" in driver_evaluation({"evaluation_interval": 1})
    assert not driver_evaluation({"evaluation_interval": 1, "evaluation_num_env_runners": 2})


@pytest.mark.slow
def test_memory_tracking_callbacks_are_measured_and_tracemalloc_is_named():
    result = invoke_json("doctor", CORPUS / "old_sac_memory_callbacks/checkpoint")
    assert (
        codes(result)[0] == "callback-overhead"
        and "tracemalloc" in result["findings"][0]["message"]
    )


@pytest.mark.slow
def test_a_leak_and_an_endless_episode_are_found(monkeypatch):
    monkeypatch.setattr(diagnose, "REPEAT_SECONDS", 0.5)  # a trend needs two samples a repeat
    config = '{"leak_kb": 20, "lengths": [1000000000]}'
    flags = ["--env-config", config, "--max-episode-steps", 3000]
    found = set(codes(invoke_json("doctor", *KNOWN, *flags)))
    assert {"endless-episode", "memory-growth"} <= found and "long-episode" not in found


@pytest.mark.slow
def test_a_trial_gives_both_its_checkpoint_and_its_log(tmp_path, inline_workers):
    trial = shutil.copytree(LOGS / "slowing_env_new", tmp_path / "trial")
    lines = (trial / "result.json").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    for row in rows:
        row["config"]["env"] = "CartPole-v1"
    (trial / "result.json").write_text("\n".join(map(json.dumps, rows)))
    shutil.copytree(CORPUS / "new_ppo_cartpole/checkpoint", trial / "checkpoint_000001")
    result = rleval.doctor(trial / "checkpoint_000001")
    assert FAULTS & set(codes(result)) == {"drift"} and len(result.runs) == 2
    assert "log-disagrees" in codes(result), "its env was slower than CartPole"
    assert " --" not in " ".join(finding.message for finding in result.findings)


def test_the_log_is_read_even_if_the_checkpoint_cannot_run(inline_workers):
    result = rleval.doctor(CASES / "doctor-drops-log/trial")
    assert "not-played" in codes(result) and not result.runs
    assert [code for code in codes(result) if code.endswith("-bound")]


def test_logs_of_ray_0_8_are_read_as_that():
    old = CASES / "doctor-misreads-old-log"
    finding = rleval.doctor(old / "processing_timer").findings[0]
    assert finding.code == "framework-bound" and "83% to the framework" in finding.message
    assert "num_envs_per_env_runner=8 (it is 1)" in finding.message
    assert codes(rleval.doctor(old / "no_timers")) == ["no-timers"]
    with pytest.raises(rleval.BadInput, match="is empty"):
        rleval.doctor(old / "empty_log")


def test_slow_learning_is_told_from_slow_sampling():
    result = rleval.doctor(CASES / "doctor-learner")
    assert [code for code in codes(result) if code.endswith("-bound")] == ["learner-bound"]
    finding = result.findings[0]
    assert "iteration 6, when learning started" in finding.message
    assert finding.evidence["learning_s"] > 100 * finding.evidence["sampling_s"]
    assert "iteration-time" in codes(rleval.doctor(LOGS / "healthy_old"))


def test_what_more_runners_could_give_follows_from_the_share_of_sampling(tmp_path):
    timers = {"env_runner_sampling_timer": 0.43, "learner_update_timer": 0.59}
    rows = [{"training_iteration": i, "timers": timers, "config": {}} for i in range(1, 5)]
    (tmp_path / "result.json").write_text("\n".join(map(json.dumps, rows)))
    message = rleval.doctor(tmp_path).findings[0].message
    assert "at most 1.7x as fast" in message and "will not help" not in message


@pytest.mark.parametrize(
    ("checkpoint", "given", "taken"),
    [
        ("checkpoint_000003", "checkpoint_000003", True),
        ("checkpoint_3/checkpoint-3", "checkpoint_3", True),
        ("saved", ".", True),
        ("saved", "saved", False),
        ("other_trial/checkpoint_000003", ".", False),
    ],
)
def test_only_the_trials_own_log_is_taken(checkpoint, given, taken, tmp_path):
    (tmp_path / "result.json").write_text("{}")
    assert bool(find_log(tmp_path / given, tmp_path / checkpoint)) == taken
