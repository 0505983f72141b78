"""The checkpoint's own policy is timed, or it is refused by name."""

import pickle
import shutil

import numpy as np
import pytest
from helpers import CORPUS, open_worker, play
from opening_helpers import CASES, POLICY, act, described, edit, in_env, with_config, without_env
from ray import cloudpickle
from ray.rllib.algorithms.ppo import PPOTorchPolicy

import rleval
from rleval.checkpoint.load import load_checkpoint
from rleval.messages.errors import BadInput, RunFailed, Unsupported

POLICIES = CASES / "policies"
TEAM = POLICIES / "shared-encoder"
TEAM_FLAGS = {"imports": [TEAM / "labenv.py", TEAM / "labshared.py"], "map": ["a=main", "b=rival"]}
MODULES = "learner_group/learner/rl_module"


@pytest.mark.parametrize(("command", "envs"), [("latency", 1), ("throughput", 2)])
def test_a_multi_rl_module_runs_as_saved_on_rllib(command, envs):
    worker = open_worker(TEAM / "checkpoint", command, "rllib", **TEAM_FLAGS)
    returns = [episode.total_reward for episode in play(worker, envs, episodes=2).episodes]
    assert returns == pytest.approx([85.7, 85.7])


@pytest.mark.slow
def test_nothing_times_or_exports_a_module_without_its_multi_rl_module(tmp_path, inline_workers):
    path, one = TEAM / "checkpoint", TEAM_FLAGS | {"policy": "main"}
    result = rleval.latency(path, episodes=1, repeats=1, **TEAM_FLAGS)
    assert [run.backend for run in result.runs] == ["rllib"] and "Team" in result.skipped[0].reason
    for command in (
        lambda: rleval.export(path, tmp_path / "bundle", **one),
        lambda: rleval.forward(path, **one),
        lambda: rleval.profile(path, **one),
        lambda: rleval.latency(path, no_env=True, imports=one["imports"]),
    ):
        with pytest.raises(BadInput, match="MultiRLModule Team"):
            command()
    assert not (tmp_path / "bundle").exists()


def test_a_multi_rl_module_is_known_without_its_algorithm_or_its_own_file(tmp_path):
    needs = {need["flag"]: need["reason"] for need in described(TEAM / "checkpoint")["needs"]}
    assert "Team" in needs["--import labshared"] and "Team" in needs["--backend rllib"]
    alone = shutil.copytree(TEAM / "checkpoint" / MODULES, tmp_path / "modules")
    with pytest.raises(Unsupported, match="Team"):
        without_env(alone, policy="main")
    whole = shutil.copytree(TEAM / "checkpoint", tmp_path / "whole")
    (whole / MODULES / "class_and_ctor_args.pkl").unlink()
    assert load_checkpoint(whole).container.cls.name == "Team"


def test_a_module_that_nothing_is_known_to_use_is_refused(tmp_path):
    folder = shutil.copytree(CASES / "verdicts/team_old", tmp_path / "team")
    shutil.copytree(TEAM / "checkpoint" / MODULES / "encoder", folder / MODULES / "encoder")
    assert "encoder" in load_checkpoint(folder).policies, "RLlib's own MultiRLModule never calls it"
    (folder / MODULES / "class_and_ctor_args.pkl").unlink()
    config = {"policies": {"a_manager", "b_worker"}}
    saved = {"class": "PPO", "ctor_args_and_kwargs": ((config,), {})}
    (folder / "class_and_ctor_args.pkl").write_bytes(pickle.dumps(saved))
    with pytest.raises(BadInput, match="encoder is no agent's policy"):
        load_checkpoint(folder)


def test_a_layer_that_the_multi_rl_module_keeps_to_itself_is_refused(tmp_path):
    source = (TEAM / "labshared.py").read_text()
    own_layer = (
        "    def setup(self):\n        super().setup()\n        self.mix = torch.nn.Linear(6, 6)\n"
    )
    (tmp_path / "mixing.py").write_text(source + own_layer)
    flags = TEAM_FLAGS | {"imports": [TEAM / "labenv.py", tmp_path / "mixing.py"]}
    with pytest.raises(BadInput, match="Team builds mix, whose weights are not in"):
        open_worker(TEAM / "checkpoint", backend="rllib", **flags)


class OwnLoss(PPOTorchPolicy):
    def loss(self, *args):
        return 2 * super().loss(*args)


class Shielded(PPOTorchPolicy):
    def compute_actions_from_input_dict(self, *args, **kwargs):
        actions, *rest = super().compute_actions_from_input_dict(*args, **kwargs)
        return (0 * actions, *rest)


def with_policy_class(tmp_path, cls):
    folder = with_config(tmp_path)
    edit(folder / POLICY, lambda saved: saved["policy_spec"].update(policy_class=cls))
    return folder


def test_a_policy_class_that_acts_as_rllibs_is_used(tmp_path):
    folder = with_policy_class(tmp_path, OwnLoss)
    with pytest.raises(BadInput, match="policy class is test_own_policy:OwnLoss"):
        in_env(folder)
    rebuilt, _ = in_env(folder, trust=True)
    assert type(rebuilt.stack.policies["default_policy"].policy) is OwnLoss
    assert act(rebuilt, steps=30) == act(in_env(CORPUS / "old_ppo_cartpole")[0], steps=30)


def test_a_policy_class_that_chooses_its_own_actions_is_refused(tmp_path):
    folder = with_policy_class(tmp_path, Shielded)
    with pytest.raises(BadInput, match="Shielded has its own compute_actions_from_input_dict"):
        in_env(folder, trust=True)
    assert len(act(without_env(folder, keep_connectors=False), steps=3)) == 3


def test_an_evaluation_config_maps_the_agents(tmp_path):
    folder = shutil.copytree(TEAM / "checkpoint", tmp_path / "team")
    config = {"env": "labenv:Duo", "policies": {"main", "rival"}}
    config["policy_mapping_fn"] = lambda *_: "main"
    config["evaluation_config"] = {
        "policy_mapping_fn": lambda agent: {"a": "rival"}.get(agent, "main")
    }
    saved = {"class": "PPO", "ctor_args_and_kwargs": ((config,), {})}
    (folder / "class_and_ctor_args.pkl").write_bytes(cloudpickle.dumps(saved))
    worker = open_worker(folder, backend="rllib", imports=TEAM_FLAGS["imports"], trust=True)
    assert worker.source.rebuilt.stack.mapping.policies == ["rival", "main"]


def test_a_box_without_dimensions_runs_without_its_env():
    assert play(open_worker(POLICIES / "scalar-box", "forward"), steps=3).steps == 3


@pytest.mark.parametrize(
    ("case", "algorithm"), [("weights-list", "MADDPG"), ("dreamer", "DREAMERV3")]
)
def test_an_unsupported_algorithm_is_described_and_refused_by_name(case, algorithm):
    description = described(POLICIES / case)
    assert description["policies"]["default_policy"]["parameters"] > 0
    assert f"{algorithm} is not supported" in description["refused"]
    with pytest.raises(BadInput, match=f"{algorithm} is not supported"):
        load_checkpoint(POLICIES / case)


@pytest.mark.parametrize("command", ["latency", "throughput"])
def test_q_values_that_are_not_numbers_are_an_error_on_rllib_alone(command):
    worker = open_worker(CORPUS / "new_dqn_cartpole", command, "rllib")
    module = worker.source.rebuilt.stack.modules["default_policy"]
    next(module.af.parameters()).data.fill_(np.nan)
    with pytest.raises(RunFailed, match="NaN or infinite"):
        play(worker, steps=20)
