"""Settings that change how RLlib acts are honoured."""

import json
import random

import lab
import numpy as np
import pytest
from helpers import CORPUS, assert_same_actions, open_worker, play
from lab import CASES, LAB_ENVS, lab_envs
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.examples.rl_modules.classes.custom_action_distribution_rlm import (
    CustomActionDistributionRLModule,
)
from ray.rllib.utils.schedules import PiecewiseSchedule

from rleval.backends.engine import Target
from rleval.checkpoint.load import load_checkpoint
from rleval.inputs.env_choice import EnvChoice
from rleval.measure.ledger import Ledger
from rleval.measure.loops import closed_loop
from rleval.measure.samples import Work
from rleval.measure.timed_env import TimedEnv
from rleval.messages.errors import BadInput
from rleval.sources.rllib import rebuild
from rleval.sources.rllib.agent_mapping import map_agents
from rleval.user_code.imports import resolve
from rleval.user_code.lookup import UserCode

PATHS = [("latency", "torch"), ("latency", "onnx"), ("latency", "rllib"), ("throughput", "rllib")]
pytestmark = pytest.mark.slow


def case(name):
    return CASES / "acting" / name / "checkpoint"


def recorded(name):
    return json.loads((case(name).parent / "actions.json").read_text())


@pytest.fixture(autouse=True)
def registered_envs():
    lab_envs.register_env("lab", lab_envs.Lab)


def policies_of(checkpoint):
    choice = EnvChoice(
        rebuild.saved_env(checkpoint), UserCode([resolve(LAB_ENVS)], False), None, {}
    )
    return rebuild.in_env(checkpoint, choice, None, [], Target("rllib"))


def episodes_of(checkpoint, explore=False, in_sampler=False, episodes=1):
    """What RLlib's path plays, for a checkpoint that the test has changed after reading it."""
    rebuilt, ledger = policies_of(checkpoint), Ledger(Work(episodes=episodes, record_actions=True))
    TimedEnv(rebuilt.inputs.one(), ledger, 0)
    if in_sampler:
        rebuilt.stack.sampler(1, explore, {})(ledger)(None)
    else:
        closed_loop(rebuilt.stack.agent(1, explore), ledger)(None)
    return [episode.actions for episode in ledger.close().episodes]


def with_exploration(config, timestep=500):
    checkpoint = load_checkpoint(case("old_dqn_schedule"))
    policy = checkpoint.policies["default_policy"]
    policy.config["exploration_config"], policy.timestep = config, timestep
    return checkpoint


@pytest.mark.parametrize(
    "name",
    [
        "new_underscore_filter",
        "new_act_box64_strict",
        "old_act_half_clip",
        "old_lstm_clip_int",
        "old_obs_mdstart",
        "old_dqn_schedule",
    ],
)
def test_every_path_plays_what_rllibs_sampler_played(name):
    reference = recorded(name)
    worker = open_worker(case(name), imports=LAB_ENVS, explore=name == "old_dqn_schedule")
    for command, backend in PATHS:
        worker.switch(command, backend)
        assert_same_actions(play(worker, steps=len(reference)).episodes[0].actions, reference)


@pytest.mark.parametrize(
    "settings",
    [
        # The user placed a default connector first, so the filter comes too late for the batch.
        lab.Settings(
            "new",
            env={"obs": "offset", "act": "box"},
            model={"fcnet_activation": "relu"},
            config={"normalize_actions": False},
            connectors=("observations", "filter"),
        ),
        lab.Settings("old", "SAC", env={"act": "ibox"}),
        lab.Settings("old", env={"act": "scalar"}),
    ],
    ids=["connector order", "floats for integers", "a Box without dimensions"],
)
def test_rllibs_oddities_are_kept(settings, tmp_path):
    reference = lab.save_and_play(settings, tmp_path)
    for backend in ("rllib", "torch"):
        worker = open_worker(tmp_path, backend=backend, imports=LAB_ENVS)
        assert_same_actions(play(worker, steps=len(reference)).episodes[0].actions, reference)


@pytest.mark.parametrize("in_sampler", [False, True])
def test_before_connectors_the_model_saw_the_unclipped_reward(in_sampler):
    def played(**settings):
        checkpoint = load_checkpoint(case("old_lstm_clip_int"))
        for config in (checkpoint.config, checkpoint.policies["default_policy"].config):
            config.update(settings)
        return episodes_of(checkpoint, in_sampler=in_sampler)[0]

    unclipped = recorded("old_lstm_clip_int")
    assert_same_actions(played(clip_rewards=True, enable_connectors=False), unclipped)
    assert not np.allclose(played(clip_rewards=True), unclipped, atol=1e-2)


@pytest.mark.parametrize(
    ("config", "greedy"),
    [
        ({"type": "Curiosity", "sub_exploration": {"type": "SoftQ", "temperature": 1e-6}}, True),
        ({"type": "SoftQ", "temperature": 1e3}, False),
        (
            {
                "type": "EpsilonGreedy",
                "epsilon_schedule": {
                    "type": "PiecewiseSchedule",
                    "endpoints": [(0, 1.0), (400, 0.0), (501, 0.0), (502, 1.0)],
                    "outside_value": 1.0,
                },
            },
            True,
        ),
    ],
)
def test_exploration_stays_where_training_left_it(config, greedy):
    actions = episodes_of(with_exploration(config), explore=True)[0]
    assert (actions == recorded("old_dqn_schedule")) == greedy


def test_a_pickled_schedule_is_read(tmp_path):
    schedule = PiecewiseSchedule([(0, 0.0), (10**6, 0.0)], framework="torch", outside_value=0.0)
    config = {"exploration_config": {"type": "EpsilonGreedy", "epsilon_schedule": schedule}}
    reference = lab.save_and_play(lab.Settings("old", "DQN", config=config), tmp_path)
    assert episodes_of(load_checkpoint(tmp_path), explore=True) == [reference]


def test_a_schedule_that_names_other_code_is_not_imported():
    config = {"type": "EpsilonGreedy", "epsilon_schedule": {"type": "mine.Cosine"}}
    assert episodes_of(with_exploration(config)) == [recorded("old_dqn_schedule")]
    with pytest.raises(BadInput, match="epsilon_schedule Cosine"):
        episodes_of(with_exploration(config), explore=True)


@pytest.mark.parametrize("in_sampler", [False, True])
def test_parameter_noise_is_drawn_for_each_episode_at_its_saved_size(in_sampler, tmp_path):
    never = {"type": "EpsilonGreedy", "initial_epsilon": 0.0, "final_epsilon": 0.0}
    noise = {"type": "ParameterNoise", "initial_stddev": 2.0, "sub_exploration": never}
    settings = lab.Settings("old", "DQN", config={"exploration_config": noise})
    reference = lab.save_and_play(settings, tmp_path)
    checkpoint = load_checkpoint(tmp_path)
    greedy = episodes_of(checkpoint, False, in_sampler, episodes=4)
    assert greedy == [reference] * 4
    noisy = episodes_of(checkpoint, True, in_sampler, episodes=4)
    assert len({str(actions) for actions in noisy}) > 1
    checkpoint.policies["default_policy"].noise_stddev = 1e-9
    assert episodes_of(checkpoint, True, in_sampler, episodes=4) == greedy


def test_a_noisy_network_runs_on_every_backend_and_is_named():
    path = CASES / "opening/noisy-dqn/checkpoint"
    for backend in ("rllib", "onnx"):
        assert play(open_worker(path, backend=backend), steps=5).steps == 5
    (note,) = policies_of(load_checkpoint(path)).stack.notes
    assert note.code == "noisy-network" and "noisy=True" in note.message


def test_a_compiled_worker_is_named():
    checkpoint = load_checkpoint(CORPUS / "new_ppo_cartpole/checkpoint")
    assert not policies_of(checkpoint).stack.notes
    checkpoint.config["torch_compile_worker"] = True
    (note,) = policies_of(checkpoint).stack.notes
    assert note.code == "setting-ignored" and "torch_compile_worker" in note.message


def test_a_dqn_whose_timestep_is_unknown_says_so():
    checkpoint = load_checkpoint(CORPUS / "new_dqn_cartpole/checkpoint")
    assert not policies_of(checkpoint).stack.notes
    checkpoint.policies["default_policy"].timestep = 0
    assert "start of its schedule" in policies_of(checkpoint).stack.notes[0].message


@pytest.mark.parametrize(
    ("function", "varies"),
    [
        (lambda *_: random.choice(["pa", "pb"]), True),
        (lambda *_: np.random.default_rng().choice(["pa", "pb", "scripted"]), True),
        (lambda agent, episode: ("pa", "pb")[(hash(episode.id_) + (agent == "b")) % 2], True),
        (lab_envs.by_name, False),
    ],
)
def test_a_random_mapping_plays_every_policy(function, varies):
    checkpoint = load_checkpoint(case("old_dqn_schedule"))
    checkpoint.policies = dict.fromkeys(("pa", "pb"), checkpoint.policies["default_policy"])
    code = UserCode([], trust=False)
    code.find = lambda *_: function
    mapping = map_agents(checkpoint, lab_envs.Multi(), "multi", code, None, [])
    assert [mapping.policy_of(agent) for agent in "ab"] == mapping.policies == ["pa", "pb"]
    assert [note.code for note in mapping.notes] == (["random-mapping"] if varies else [])


def test_a_distribution_that_scales_its_inputs_in_place_runs_on_every_path(tmp_path):
    spec = RLModuleSpec(CustomActionDistributionRLModule)
    settings = lab.Settings(
        "new", model={"action_dist_temperature": 2.0}, config={"_rl_module_spec": spec}
    )
    reference = lab.save_and_play(settings, tmp_path)
    worker = open_worker(tmp_path, imports=LAB_ENVS)
    for command, backend in PATHS:
        worker.switch(command, backend)
        assert_same_actions(play(worker, steps=len(reference)).episodes[0].actions, reference)
