"""Simulators that exist once in a process, once on a machine, or only in batches."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import (
    ACTING,
    EXAMPLES,
    SIMULATORS,
    codes,
    invoke,
    invoke_json,
    open_worker,
    play,
    returns_by_run,
)

from rleval.messages.errors import Unsupported
from rleval.runner.env_trace import Alone, TracedEnv

CROSSING = ACTING / "new_shared_simulator"
#: What RLlib's EnvRunner earns in 1,000 steps, and in 300.
RETURN, SHORT_RETURN = 1572, 471
slow = pytest.mark.slow


def flags(env, tmp_path, **config):
    (tmp_path / "world").write_bytes(bytes(8))
    config = json.dumps({"file": str(tmp_path / "world"), "length": 300} | config)
    given = ("--import", SIMULATORS, "--env", f"simulators:{env}", "--env-config", config)
    return (*given, "--episodes", 2, "--repeats", 2)


def apart(result):
    return " ".join(f["message"] for f in result["findings"] if f["code"] == "envs-apart")


@pytest.fixture
def twin(tmp_path):
    return shutil.copytree(CROSSING, tmp_path / "twin")


@slow
def test_two_copies_earn_what_one_earns_alone(twin):
    result = invoke_json(
        "latency", CROSSING, twin, "--import", SIMULATORS, "--repeats", 2, "--episodes", 1
    )
    assert returns_by_run(result) == [[RETURN]] * 4 and "episodes-differ" not in codes(result)
    assert "disturb each other" in apart(result)


@slow
def test_a_disturbance_that_shows_late_is_found_too(twin, tmp_path):
    given = (*flags("QuietAtFirst", tmp_path), "--backend", "onnx")
    together, alone = (
        invoke_json("latency", CROSSING, twin, *given),
        invoke_json("latency", twin, *given),
    )
    assert returns_by_run(together) == returns_by_run(alone) * 2 and apart(together)


@slow
def test_envs_that_are_in_nobodys_way_keep_their_short_turns_and_their_batches(twin, tmp_path):
    # Each backend has a process of its own.
    result = invoke_json("latency", CROSSING, *flags("OncePerProcess", tmp_path))
    assert returns_by_run(result) == [[SHORT_RETURN] * 2] * 2
    assert not apart(result) and result["runs"][0]["turns_per_block"]
    given = (*flags("GlobalNoise", tmp_path), "--workers", 0, "--backend", "onnx")
    result = invoke_json("throughput", CROSSING, twin, *given)
    assert not apart(result) and result["runs"][0]["envs_per_worker"] == 8


@slow
@pytest.mark.parametrize(
    ("env", "config"),
    [("Rig", {}), ("Rig", {"when": "reset"}), ("Rig", {"when": "never"}), ("OncePerMachine", {})],
)
def test_runs_use_the_one_env_of_a_machine_in_turn(env, config, tmp_path, monkeypatch):
    monkeypatch.setattr("rleval.runner.supervision.SLOW_START_SECONDS", 1)
    given = (*flags(env, tmp_path, **config), "--return-episodes", 2)
    result = invoke_json("latency", CROSSING, *given)
    assert returns_by_run(result) == [[SHORT_RETURN] * 2] * 2
    assert result["runs"][0]["mean_return"]["value"] == SHORT_RETURN
    assert "one at a time" in apart(result) and not result["runs"][0]["turns_per_block"]


@slow
def test_forward_gets_real_observations_from_the_one_env_on_both_backends(tmp_path):
    given = (*flags("Rig", tmp_path)[:-4], "--batch-size", 1, "--steps", 20, "--return-episodes", 1)
    result = invoke_json("forward", CROSSING, *given)
    assert [run["agreement"]["inputs"] for run in result["runs"]] == ["env", "env"]


@slow
def test_a_batch_of_envs_that_share_a_simulator_becomes_one_env_unless_it_was_asked_for(tmp_path):
    given = (CROSSING, *flags("OncePerProcess", tmp_path), "--workers", 0)
    result = invoke_json("throughput", *given)
    assert returns_by_run(result) == [[SHORT_RETURN] * 2] * 2
    assert [run["envs_per_worker"] for run in result["runs"]] == [1, 1]
    error = invoke("throughput", *given, "--envs-per-worker", 4, code=2).stderr
    assert "disturb each other" in error and "--envs-per-worker 1" in error


@slow
@pytest.mark.parametrize(("env", "workers"), [("OncePerProcess", 2), ("OncePerMachine", 1)])
def test_workers_stay_if_each_has_a_simulator_of_its_own(env, workers, tmp_path):
    result = invoke_json(
        "throughput", CROSSING, *flags(env, tmp_path), "--backend", "onnx", "--envs-per-worker", 1
    )
    assert (
        returns_by_run(result) == [[SHORT_RETURN] * 2] and result["runs"][0]["workers"] == workers
    )


@slow
def test_an_env_whose_settings_belong_to_the_process_plays_with_its_own(twin, tmp_path):
    for pay in (1, 2):
        given = ("--import", SIMULATORS, "--env", "simulators:SettingsPerProcess")
        config = json.dumps({"pay": pay, "length": 300})
        invoke("export", CROSSING, *given, "--env-config", config, "--out", tmp_path / str(pay))
    result = invoke_json(
        "latency",
        tmp_path / "1",
        tmp_path / "2",
        "--import",
        SIMULATORS,
        "--episodes",
        1,
        "--repeats",
        1,
    )
    assert returns_by_run(result) == [[SHORT_RETURN], [2 * SHORT_RETURN]]


@slow
def test_an_env_that_ignores_its_seed_is_kept_apart_and_no_backend_is_blamed(twin, tmp_path):
    result = invoke_json("latency", CROSSING, twin, *flags("Unseeded", tmp_path))
    assert "does not repeat itself" in apart(result)
    differ = [f["message"] for f in result["findings"] if f["code"] == "episodes-differ"]
    assert differ and all("rllib played the same seeds in two ways" in each for each in differ)
    assert result["runs"][1]["agreement"]["timed_actions"] is None


@slow
def test_an_env_that_fails_alone_too_gets_its_own_error(tmp_path):
    given = (*flags("Broken", tmp_path), "--workers", 0, "--envs-per-worker", 4)
    done = invoke("throughput", CROSSING, *given, code=1)
    assert "ZeroDivisionError" in done.stderr and "another is open" not in done.stderr + done.stdout


@slow
def test_a_fault_among_a_gates_episodes_names_the_episode_of_its_seed(twin, tmp_path):
    given = (*flags("BrokenLate", tmp_path, length=50)[:-4], "--backend", "onnx", "--steps", 10)
    done = invoke("latency", CROSSING, twin, *given, "--fail-if-return-drops", 1, code=1)
    assert "in episode 30," in done.stderr


def test_an_env_that_is_random_now_and_then_seldom_seems_disturbed():
    class Rare:
        generator = np.random.default_rng(0)

        def step(self, action):
            return int(self.generator.random() < 0.02), 0.0, False, False, {}

    def verdict():
        traced = TracedEnv().around(Rare())
        for _ in range(30):
            traced.step(0)
        return traced.alone(Rare(), memoryview(bytearray(40)).cast("q"))

    assert np.mean([verdict() is Alone.DIFFERENT for _ in range(100)]) ** 3 < 0.02


def plain_vector_loop(worker, envs, steps):
    """The lengths of each env's episodes, with the same policy and Gymnasium alone."""
    module = worker.source.rebuilt.stack.modules["default_policy"]
    seen, _ = envs.reset(seed=0)
    lengths, waiting = [[0] for _ in seen], np.zeros(len(seen), bool)
    for _ in range(steps):
        logits = module.forward_inference({"obs": torch.tensor(seen)})["action_dist_inputs"]
        seen, _, terminated, truncated, _ = envs.step(logits.argmax(1).numpy())
        for own, waited in zip(lengths, waiting, strict=True):
            own.append(0 if waited else own.pop() + 1)
        waiting = terminated | truncated
    return lengths


@pytest.mark.parametrize("backend", ["rllib", "onnx"])
@pytest.mark.parametrize("env", ["many-poles", "ToyPolesInBatches-v0"])
def test_a_vector_env_plays_as_one_batch(env, backend):
    worker = open_worker(
        ACTING / "new_vector_env", "throughput", backend, imports=SIMULATORS, env=env
    )
    samples = play(worker, envs=4, episodes=12)
    name = "CartPole-v1" if env == "many-poles" else env
    mode = "sync" if env == "many-poles" else "vector_entry_point"
    lengths = plain_vector_loop(worker, gym.make_vec(name, 4, mode), 150)
    assert [each.steps for each in samples.episodes] == [lengths[i % 4][i // 4] for i in range(12)]
    if env != "many-poles":  # each of the four envs gets a quarter of the batch's 2 ms
        times = samples.histograms["env"]
        assert times.percentile(1) > 490_000 and times.total_ns < samples.wall_ns
        assert samples.ns["env"] + samples.ns["reset"] > 2e6 * samples.histograms["action"].n * 0.8


@pytest.mark.parametrize(
    ("config", "words"),
    [({"always": 3}, "--envs-per-worker 3"), ({"autoreset": "SameStep"}, "autoreset_mode")],
)
def test_a_vector_env_that_cannot_be_the_batch_still_plays_as_one_env(config, words):
    worker = open_worker(ACTING / "new_vector_env", imports=SIMULATORS, env_config=config)
    assert play(worker, episodes=1).episodes[0].total_reward == 11
    worker.switch("throughput", "onnx")
    with pytest.raises(Unsupported, match=words):
        worker.build(2)


@slow
def test_an_id_with_only_a_vector_entry_point_plays_in_every_layout_and_as_a_bundle(tmp_path):
    given = ("--import", SIMULATORS, "--env", "ToyPolesInBatches-v0", "--max-episode-steps", 600)
    invoke("export", EXAMPLES / "cartpole", *given, "--out", tmp_path / "bundle")
    layouts = ("--workers", 0, "--envs-per-worker", "1,4", "--episodes", 1, "--repeats", 1)
    result = invoke_json("throughput", tmp_path / "bundle", *given[:2], *layouts)
    assert returns_by_run(result) == [[500], [500]] and "episodes-differ" not in codes(result)
