"""`load_policy` acts as RLlib does on what a live env gives, and refuses anything else."""

import copy
import json
import pickle
import subprocess
import sys

import gymnasium as gym
import lab
import numpy as np
import pytest
from helpers import CORPUS, TESTS, assert_same_actions, case_input, expected, open_worker

import rleval

CASES = sorted(path.parent.name for path in CORPUS.glob("*/expected.json"))
CUSTOM_CONNECTORS = ("known_cost", "new_main_classes")
SEVERAL_AGENTS = ("new_multi_agent", "old_multi_agent_custom")
PLAIN, LSTM = TESTS / "saved/bundle-1", TESTS / "saved/3fdf8da/bundle-lstm"


def as_json(action):
    return json.loads(json.dumps(action, default=lambda array: array.tolist()))


@pytest.mark.slow
@pytest.mark.parametrize("case", [c for c in CASES if c not in CUSTOM_CONNECTORS + SEVERAL_AGENTS])
def test_it_replays_the_reference_rollout(case):
    path, options = case_input(case)
    env = open_worker(path, **options).source.inputs.one()
    policy = rleval.load_policy(path, **options, accept="module-only,assumed-config")
    reference, actions = expected(case)["rollout"]["actions"], []
    (observation, _), reward = env.reset(seed=options["seed"]), 0
    for _ in reference:
        actions.append(policy.act(observation, reward))
        observation, reward, *_ = env.step(actions[-1])
    assert_same_actions(as_json(actions), reference)


@pytest.mark.slow
@pytest.mark.parametrize("case", SEVERAL_AGENTS)
def test_each_agent_replays_its_part_with_a_copy_of_its_own(case):
    path, options = case_input(case)
    inputs = open_worker(path, **options).source.inputs
    env, reference = inputs.one(), expected(case)["rollout"]["actions"]
    observations, _ = env.reset(seed=options["seed"])
    names = {agent: inputs.policy_of(agent) for agent in env.possible_agents or observations}
    loaded = {name: rleval.load_policy(path, policy=name, **options) for name in {*names.values()}}
    agents = {agent: loaded[name].copy() for agent, name in names.items()}
    for wanted in reference:
        actions = {a: agents[a].act(own) for a, own in observations.items() if str(a) in wanted}
        assert_same_actions([as_json(actions)], [wanted])
        observations, *_ = env.step(actions)


def episode(policy, convert=lambda observation: observation, steps=60):
    env, actions = gym.make("CartPole-v1"), []
    (observation, _), reward = env.reset(seed=3), 99.0
    policy.reset()
    for _ in range(steps):
        actions.append(policy.act(convert(observation), reward))
        observation, reward, ended, *_ = env.step(actions[-1])
        if ended:
            break
    return actions


@pytest.mark.parametrize("backend", ["onnx", "c"])
def test_any_type_of_number_acts_alike(backend):
    policy = rleval.load_policy(LSTM, backend)
    actions = episode(policy)
    assert {type(action) for action in actions} == {int} and len(set(actions)) == 2
    for convert in (np.ndarray.tolist, tuple, lambda each: each.astype(float)):
        assert episode(policy, convert) == actions


@pytest.mark.parametrize(
    ("observation", "words"),
    [
        (np.float32([0, np.nan, 0, 0]), "holds NaN"),
        ([0, np.inf, -np.inf, 0], "holds infinity"),
        (np.zeros((1, 4), np.float32), r"shape \(1, 4\), and the policy takes \(4,\)"),
        (0.5, r"shape \(\)"),
        (None, "a NoneType"),
        ((np.zeros(4), {}), "a tuple"),
        ({"a": np.zeros(4)}, "a dict"),
    ],
)
def test_a_bad_observation_is_refused_and_leaves_the_state_alone(observation, words):
    policy = rleval.load_policy(LSTM)

    def after_a_refusal(good):
        with pytest.raises(rleval.BadInput, match=words):
            policy.act(observation)
        return good

    assert episode(policy, after_a_refusal) == episode(policy)


def test_a_copy_has_a_state_of_its_own():
    policy = rleval.load_policy(LSTM)
    for other in (policy.copy(), copy.copy(policy), copy.deepcopy(policy)):

        def disturbed(observation, other=other):
            other.act(-observation)
            return observation

        assert episode(policy, disturbed) == episode(other)
    with pytest.raises(TypeError, match="Call load_policy in each process"):
        pickle.dumps(policy)


@pytest.mark.slow
def test_choices_and_keys_are_checked():
    lake = rleval.load_policy(CORPUS / "old_dqn_frozenlake")
    assert lake.act(np.int32(4)) == lake.act(4.0) == lake.act(np.array([4]))
    for wrong in (16, -1, 2.5, float("nan")):
        with pytest.raises(rleval.BadInput, match="whole numbers from 0 to 15"):
            lake.act(wrong)
    path, options = case_input("new_action_mask")
    masked, values = rleval.load_policy(path, **options), np.linspace(0, 1, 5)
    assert masked.act({"observations": values, "action_mask": np.eye(5)[1]}) == 1
    with pytest.raises(rleval.BadInput, match=r"observation\['action_mask'\]"):
        masked.act({"observations": values})


@pytest.mark.slow
def test_what_export_refuses_is_not_loaded():
    with pytest.raises(rleval.BadInput, match="accept='module-only'"):
        rleval.load_policy(case_input("new_rlmodule_only")[0], env="CartPole-v1")
    path, options = case_input("new_main_classes")
    with pytest.raises(rleval.BadInput, match="trust=True"):
        rleval.load_policy(path)
    with pytest.raises(rleval.BadInput, match="AddGap"):
        rleval.load_policy(path, **options)


@pytest.mark.parametrize(
    ("path", "options", "words"),
    [
        (TESTS / "cases/shipping/right.onnx", {}, "bare ONNX file"),
        (PLAIN, {"backend": "rllib"}, "backend='onnx'"),
        (PLAIN, {"precision": "int8"}, "exported already"),
        (PLAIN, {"backend": "c", "device": "cuda"}, "CPU only"),
    ],
)
def test_what_cannot_be_loaded_gets_a_reason(path, options, words):
    with pytest.raises(rleval.BadInput, match=words):
        rleval.load_policy(path, **options)


UNCHANGED = """
import os, signal, sys, threading
import psutil
def state():
    handlers = [signal.getsignal(each) for each in (signal.SIGINT, signal.SIGTERM)]
    return dict(os.environ), list(sys.path), handlers, psutil.Process().children()
before = state()
import rleval
assert rleval.load_policy(sys.argv[1]).act([0, 0, 0.1, 0]) == 1
assert state() == before
assert not {"ray", "torch", "gymnasium"} & sys.modules.keys()
"""


@pytest.mark.slow
@pytest.mark.parametrize("path", [PLAIN, TESTS.parent / "checkpoints/cartpole"])
def test_it_changes_nothing_in_the_callers_process(path, tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    (tmp_path / "evaluator.py").write_text("raise SystemExit('the user\\'s own')")
    subprocess.run([sys.executable, "-c", UNCHANGED, path], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_bits_the_length_of_a_tuple_and_the_reward_are_checked(tmp_path):
    def loaded(obs):
        lab.save(lab.Settings("new", env={"obs": obs}, connectors=("flatten",)), tmp_path / obs)
        return rleval.load_policy(tmp_path / obs, imports=lab.LAB_ENVS)

    with pytest.raises(rleval.BadInput, match="whole numbers from 0 to 1"):
        loaded("mb").act(np.int8([2, 0, 0, 0, 0, 0]))
    with pytest.raises(rleval.BadInput, match="has 3 parts, and the policy takes 2"):
        loaded("pair").act((np.zeros(5), 1, 1))
    policy = rleval.load_policy(LSTM)
    assert policy.act(np.zeros(4), np.ones(1)) in (0, 1)
    for reward in (None, [1, 2]):
        with pytest.raises(rleval.BadInput, match="no single number"):
            policy.act(np.zeros(4), reward)
