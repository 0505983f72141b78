"""What a policy sees, and what the env gets, when actions are late."""

import random

import fakes
import lab
import numpy as np
import pytest
import torch
import tree
from helpers import CORPUS, assert_same_actions, case_input, open_worker, play
from ray.rllib.connectors.env_to_module import EnvToModulePipeline
from ray.rllib.core.rl_module import RLModule
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

import rleval
from rleval.measure.agent import Agent
from rleval.measure.ledger import Ledger
from rleval.measure.loops import closed_loop
from rleval.measure.samples import Delays, Work
from rleval.measure.timed_env import TimedEnv

CASES = sorted(path.parent.name for path in CORPUS.glob("*/expected.json"))


class Counting:
    """It shows the number of its step, pays 1, and spoils each action that it gets."""

    def __init__(self, length):
        self.length, self.got = length, []

    def reset(self, seed):
        self.number = 0
        return np.float32([0]), {}

    def step(self, action):
        self.got.append(int(action[0]))
        action[0] = -1
        self.number += 1
        return np.float32([self.number]), 1.0, self.number == self.length, False, {}


class Echo(Agent):
    def __init__(self):
        self.seen = []
        self.preprocess = lambda latest: self.seen.append((int(latest[0][0][0]), latest[0][1]))
        self.forward = lambda: None
        self.postprocess = lambda: [np.array([self.seen[-1][0]])]

    def reset(self, slot, first, seed):
        pass


def echoed(delays, length=8, seed=0):
    ledger = Ledger(Work(seed, episodes=1, delays=delays), clock=fakes.Clock())
    env, agent = Counting(length), Echo()
    TimedEnv(env, ledger, 0)
    closed_loop(agent, ledger)(None)
    return env.got, agent.seen


def test_one_at_a_time_skips_observations_and_adds_up_their_rewards():
    assert echoed(Delays((3,))) == ([0, 0, 0, 0, 0, 0, 3, 3], [(0, 0), (3, 3), (6, 3)])


def test_pipelined_sees_every_step():
    got, seen = echoed(Delays((3,), pipelined=True))
    assert got == [0, 0, 0, 0, 1, 2, 3, 4] and [step for step, _ in seen] == list(range(8))


@pytest.mark.parametrize("seed", range(20))
def test_drawn_delays_keep_to_their_range_and_no_action_goes_back(seed):
    rng = random.Random(seed)
    steps = tuple(sorted(rng.sample(range(7), 3)))
    delays = Delays(steps, (5, 2, 1), pipelined=seed % 2 == 0)
    got, seen = echoed(delays, 200, seed)
    assert got == sorted(got) and got == echoed(delays, 200, seed)[0]
    waited = {got.index(made) - made for made in set(got) - {0}}
    assert (len(waited) > 1 or delays.pipelined) and waited <= set(steps)
    assert sum(reward for _, reward in seen) == seen[-1][0]


def plain_loop(folder, env, seed, delay, pipelined):
    """RLlib's module and connectors, which are told only of the steps that they act on."""
    module = RLModule.from_checkpoint(folder / "learner_group/learner/rl_module/default_policy")
    connectors = EnvToModulePipeline.from_checkpoint(folder / "env_runner/env_to_module_connector")
    episode = SingleAgentEpisode(
        observation_space=env.observation_space, action_space=env.action_space
    )
    last = {}

    def act(observation, reward):
        if last:
            episode.add_env_step(observation, last.pop("action"), reward, extra_model_outputs=last)
        else:
            episode.add_env_reset(observation)
        batch = connectors(rl_module=module, episodes=[episode], explore=False, shared_data={})
        with torch.no_grad():
            out = module.forward_inference(batch)
        last["state_out"] = tree.map_structure(lambda x: x[0].numpy(), out.get("state_out", {}))
        outputs = out["action_dist_inputs"].numpy().ravel()
        last["action"] = outputs[:2] if env.action_space.shape else outputs.argmax()
        return last["action"]

    (observation, _), earned, due, given, ended = env.reset(seed=seed), 0.0, {}, [], [False]
    held = None
    while not any(ended):
        held = due.pop(len(given), held)
        if pipelined or not due:
            due[len(given) + delay] = newest = act(observation, earned)
            earned, held = 0.0, newest if held is None else held
        observation, reward, *ended, _ = env.step(held)
        earned += reward
        given.append(held.tolist())
    return given


REMEMBERING = {
    "lstm": {"model": {"use_lstm": True}},
    "frame stack": {"connectors": ("frames",), "env": {"obs": "frame"}},
    "last actions and rewards": {"connectors": ("history", "flatten"), "env": {"act": "disc"}},
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REMEMBERING)
def test_a_policy_with_a_memory_matches_a_plain_loop_on_rllibs_classes(name, tmp_path):
    given = REMEMBERING[name]
    config = {"seeded": True, "length": 40, "act": "box"} | given.get("env", {})
    as_chosen = {"normalize_actions": False, "clip_actions": False}
    lab.save(lab.Settings("new", **given | {"env": config, "config": as_chosen}), tmp_path)
    for backend in ("rllib", "onnx"):
        worker = open_worker(tmp_path, "delay", backend, imports=lab.LAB_ENVS)
        for delay, pipelined in ((2, False), (3, False), (2, True)):
            played = play(worker, episodes=2, delays=Delays((delay,), pipelined=pipelined)).episodes
            env = lab.lab_envs.Lab(config)
            for seed, episode in enumerate(played):
                expected = plain_loop(tmp_path, env, seed, delay, pipelined)
                np.testing.assert_allclose(episode.actions, expected, atol=1e-4)
                assert np.ptp(expected, axis=0).max() > 0.01


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_without_a_delay_it_plays_the_episodes_of_latency(case):
    path, options = case_input(case)
    worker = open_worker(path, **options, max_episode_steps=60)
    usual, undelayed = (play(worker, episodes=2, delays=d).episodes for d in (None, Delays((0,))))
    assert [(e.actions, e.total_reward) for e in undelayed] == [
        (e.actions, e.total_reward) for e in usual
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "new_multi_agent",
        "old_multi_agent_custom",
        "new_appo_nested",
        "old_ppo_lstm",
        "old_ppo_filter",
    ],
)
def test_every_kind_of_action_is_held_alike_on_rllib_and_onnx(case):
    path, options = case_input(case)
    workers = (open_worker(path, "delay", each, **options) for each in ("rllib", "onnx"))
    theirs, ours = (
        play(each, steps=18, delays=Delays((3,))).episodes[0].actions for each in workers
    )
    assert_same_actions(ours, theirs)
    assert ours[0] == ours[5] and ours[6] == ours[8]


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "agent"), [("turns", "[ab]"), ("late", "b")])
def test_agents_that_do_not_act_at_every_step_are_refused(mode, agent, tmp_path):
    lab.save(lab.Settings("new", env={"mode": mode}), tmp_path)
    worker = open_worker(tmp_path, "delay", imports=lab.LAB_ENVS)
    assert play(worker, episodes=1, delays=Delays((0,))).episodes
    with pytest.raises(rleval.BadInput, match=f"agent {agent} does not act at every step"):
        play(worker, episodes=1, delays=Delays((1,)))


@pytest.mark.slow
def test_an_action_that_its_mask_no_longer_allows_is_refused_unless_the_env_may_get_it():
    path, options = case_input("new_action_mask")
    with pytest.raises(rleval.BadInput, match="action_mask no longer allows"):
        rleval.delay(path, **options)
    curve = rleval.delay(path, **options, accept="masked-action").runs[0].delay.curve
    assert curve[0].mean_return.value > 0 > curve[1].mean_return.value
