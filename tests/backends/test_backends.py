"""What the lean backends do beyond reproducing a greedy rollout."""

import dataclasses
import shutil

import numpy as np
import pytest
from helpers import (
    CORPUS,
    EXAMPLES,
    SUPPORT,
    assert_same_actions,
    case_input,
    expected,
    open_worker,
    play,
)

from rleval import BadInput, RunFailed
from rleval.backends.onnx import export as onnx_export
from rleval.checkpoint.spec import ConnectorSpec
from rleval.checkpoint.stubs import Ref
from rleval.sources.rllib import saved
from rleval.system.os_differences import CXX_COMPILER

EXTRA = SUPPORT / "extra_code.py"


def worker_for(case, mode="latency", backend="onnx", **options):
    path, needed = case_input(case)
    return open_worker(path, mode, backend, **needed | options)


def changing(monkeypatch, change):
    load = saved.load_checkpoint

    def load_and_change(path):
        change(checkpoint := load(path))
        return checkpoint

    monkeypatch.setattr(saved, "load_checkpoint", load_and_change)


def summary(samples):
    return [(e.number, e.steps, round(e.total_reward, 2)) for e in samples.episodes]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case", ["new_ppo_lstm", "old_ppo_lstm", "old_ppo_filter", "new_multi_agent"]
)
def test_state_is_kept_per_env_and_reset_per_episode(case):
    worker = worker_for(case, backend="torch")
    serial = summary(play(worker, episodes=5))
    for backend in ("onnx", "rllib"):
        worker.switch("throughput", backend)
        assert summary(play(worker, envs=2, episodes=5)) == serial
        assert summary(play(worker, envs=2, episodes=5)) == serial, "a repeat replays the same work"


@pytest.mark.parametrize(("case", "is_run"), [("new_ppo_pong", False), ("new_main_classes", True)])
def test_connectors_are_recorded_twice_only_if_a_lean_agent_runs_them(case, is_run):
    (recording,) = worker_for(case).source.record(5).values()
    assert bool(recording.policy.lean.custom_preprocessor) == is_run
    assert {bool(decision.connected) for decision in recording.rollout.decisions} == {is_run}


@pytest.mark.slow
def test_frame_stacking_survives_rllibs_episode_cuts():
    lean = play(worker_for("new_ppo_pong"), steps=420).episodes[0].actions
    for mode in ("latency", "throughput"):
        assert (
            play(worker_for("new_ppo_pong", mode, "rllib"), steps=420).episodes[0].actions == lean
        )


@pytest.mark.slow
@pytest.mark.parametrize("case", ["old_ppo_lstm", "new_ppo_cartpole"])
def test_agents_may_take_turns_and_leave(case, monkeypatch):
    def rename(checkpoint):
        (policy,) = checkpoint.policies.values()
        checkpoint.policies = {"main": dataclasses.replace(policy, id="main")}

    changing(monkeypatch, rename)
    played = [
        play(
            worker_for(case, mode, backend, env="extra_code:TakeTurns", imports=EXTRA),
            envs,
            episodes=4,
        )
        for mode, envs in (("latency", 1), ("throughput", 3))
        for backend in ("rllib", "onnx")
    ]
    for samples in played:
        assert [e.actions for e in samples.episodes] == [e.actions for e in played[0].episodes]
    assert played[0].agent_steps == played[1].agent_steps == {"main": 120}


def test_map_replaces_the_embedded_mapping_and_figures_come_per_policy():
    worker = worker_for("new_multi_agent", trust=False, map=["chaser_*=chaser", "*=runner"])
    samples = play(worker, episodes=1)
    assert_same_actions(
        samples.episodes[0].actions, expected("new_multi_agent")["rollout"]["actions"]
    )
    assert samples.histograms["chaser", "action"].n == samples.histograms["action"].n == 40


@pytest.mark.parametrize("backend", ["rllib", "torch", "onnx"])
def test_a_custom_action_connector_is_run(backend, monkeypatch):
    plain = play(worker_for("new_ppo_cartpole"), steps=1).episodes[0].actions
    flip = ConnectorSpec(Ref("extra_code", "FlipActions"))
    changing(monkeypatch, lambda checkpoint: checkpoint.module_to_env.insert(4, flip))
    worker = worker_for("new_ppo_cartpole", backend=backend, imports=EXTRA)
    assert play(worker, steps=1).episodes[0].actions == [1 - plain[0]]
    assert backend == "rllib" or "FlipActions" in worker.notes[0].message


def with_module(monkeypatch, name):
    def swap(checkpoint):
        checkpoint.policies["default_policy"].module_class = Ref("extra_code", name)

    changing(monkeypatch, swap)
    return worker_for("new_ppo_cartpole", imports=EXTRA)


def test_a_module_may_return_actions(monkeypatch):
    actions = play(with_module(monkeypatch, "Choosing"), episodes=1).episodes[0].actions
    assert actions == expected("new_ppo_cartpole")["rollout"]["actions"]


def test_a_backend_is_not_blamed_for_a_network_that_disagrees_with_itself(monkeypatch):
    with pytest.raises(RunFailed, match="RLlib's own network answers the same observation"):
        play(with_module(monkeypatch, "Alternating"), steps=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "new_ppo_cartpole",
        "new_dqn_cartpole",
        "new_action_mask",
        "new_sac_pendulum",
        "new_appo_nested",
        "old_dqn_frozenlake",
        "old_sac_pendulum",
        "old_marwil",
    ],
)
def test_exploring_draws_from_the_same_distribution_as_rllib(case):
    import tree

    firsts = {}
    for backend in ("rllib", "onnx"):
        worker = worker_for(case, backend=backend, explore=True)
        env = worker.source.rebuilt.inputs.one()
        reset = env.reset
        worker.build(1)
        env.reset = lambda seed, reset=reset: reset(seed=1)  # the same observation every time
        episodes = play(worker, episodes=500, max_episode_steps=1).episodes
        firsts[backend] = np.array([tree.flatten(e.actions[0]) for e in episodes], float)
        assert [e.actions for e in play(worker, episodes=9, max_episode_steps=1).episodes] == [
            e.actions for e in episodes[:9]
        ]
    spread = firsts["rllib"].std(0)
    assert spread.max() > 0
    assert (np.abs(firsts["onnx"].mean(0) - firsts["rllib"].mean(0)) <= 0.3 * spread + 0.01).all()
    np.testing.assert_allclose(firsts["onnx"].std(0), spread, rtol=0.3, atol=0.06)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["latency", "forward"])
def test_int8_reports_agreement_and_a_return(mode):
    worker = open_worker(EXAMPLES / "cartpole", mode, precision="int8")
    agreement = worker.build(1).agreement
    assert agreement.max_abs_error > 1e-4 and 0.8 < agreement.actions <= 1
    assert worker.whole_episode().episodes[0].total_reward > 100


def test_forward_without_the_env_says_so_and_refuses_int8():
    worker = open_worker(CORPUS / "new_ppo_pong", "forward")
    assert worker.build(3).agreement.inputs == "synthetic"
    assert worker.notes[0].code == "synthetic-inputs"
    with pytest.raises(BadInput, match="real observations"):
        open_worker(CORPUS / "new_ppo_pong", "forward", precision="int8").build(1)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["torch", "onnx"])
@pytest.mark.parametrize(
    "case", ["old_ppo_lstm", "new_ppo_lstm", "new_action_mask", "new_multi_agent"]
)
def test_forward_counts_observations(case, backend):
    options = {"policy": "runner"} if "multi" in case else {}
    worker = worker_for(case, "forward", backend, **options)
    assert play(worker, envs=8, steps=5).steps == 40
    assert worker.run.agreement.inputs == "env"


def test_a_second_export_comes_from_the_cache(monkeypatch):
    worker_for("old_ppo_cartpole").build(6)
    monkeypatch.setattr(onnx_export, "export_onnx", lambda *_: pytest.fail("exported again"))
    assert worker_for("old_ppo_cartpole").build(6).agreement.actions == 1


@pytest.mark.slow
def test_the_newer_exporter_takes_over_when_tracing_fails(monkeypatch):
    monkeypatch.setattr(onnx_export, "_trace", lambda *_: 1 / 0)
    assert worker_for("new_dict_tuple_custom").build(2).agreement.actions == 1


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(CXX_COMPILER), reason="it needs a C++ compiler")
def test_torch_compile_acts_alike_and_reports_its_compile_time():
    worker = worker_for("new_ppo_cartpole", backend="torch-compile")
    assert (
        play(worker, episodes=1).episodes[0].actions
        == expected("new_ppo_cartpole")["rollout"]["actions"]
    )
    assert worker.run.startup["compile_s"] > 0


@pytest.mark.slow
def test_torch_compile_without_a_compiler_says_so(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(BadInput, match=r"needs a C\+\+ compiler"):
        worker_for("new_ppo_cartpole", backend="torch-compile").build(1)
