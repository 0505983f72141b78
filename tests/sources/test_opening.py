"""The checkpoints that people have: each runs, or is refused by its true cause."""

import itertools
import json
import os
import pickle
import random
import shutil
import tarfile

import gymnasium as gym
import numpy as np
import pytest
from helpers import CORPUS, assert_same_actions, case_input, expected, link, open_worker, play
from opening_helpers import (
    CASES,
    EARLY,
    MODULE,
    OPENING,
    Replay,
    act,
    described,
    edit,
    in_env,
    single_file,
    weights_of,
    with_config,
    without_env,
)

import rleval
from rleval import BadInput
from rleval.checkpoint import inferred, unpickle
from rleval.checkpoint.load import load_checkpoint
from rleval.checkpoint.locate import trials
from rleval.checkpoint.spaces import read_space
from rleval.envs.spaces import from_gym, to_gym
from rleval.sources.rllib import rebuild
from rleval.user_code.lookup import UserCode

INTACT = OPENING / "intact-called-damaged"
FOUR, PAIR = gym.spaces.Discrete(4), gym.spaces.Box(-1, 1, (2,))


def reference(case):
    return expected(case)["rollout"]["actions"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "imports"),
    [
        ("intact-called-damaged/empty_box", [INTACT / "case_envs.py"]),
        ("intact-called-damaged/no_local_runner", []),
        ("curiosity-weights", []),
        ("space-subclass", [INTACT / "case_envs.py"]),
        ("atari-without-wrappers", []),
        ("algorithm-from-folder/es_run", []),
    ],
)
def test_it_plays_its_env_on_a_lean_backend_that_agrees(case, imports):
    worker = open_worker(OPENING / case, backend="torch", imports=imports)
    assert len(play(worker, steps=5).episodes[0].actions) == 5
    assert worker.run.agreement.actions == 1.0


@pytest.mark.parametrize(
    ("case", "twin"),
    [("early_connectors", "new_ppo_pendulum_filter"), ("policies_only", "old_ppo_cartpole")],
)
def test_another_layout_acts_as_its_twin(case, twin):
    actions = act(in_env(INTACT / case)[0], seed=123, steps=len(reference(twin)))
    assert_same_actions(actions, reference(twin))


def test_connectors_kept_by_the_algorithm_are_restored():
    assert load_checkpoint(INTACT / "no_local_runner").env_to_module[0].filters


def test_without_its_connectors_only_the_network_runs(tmp_path):
    folder = shutil.copytree(CORPUS / "new_ppo_pendulum_filter/checkpoint", tmp_path / "ckpt")
    shutil.rmtree(folder / "env_runner")
    for way in (in_env, without_env):
        with pytest.raises(BadInput, match="own env_to_module_connector"):
            way(folder)
    assert len(act(without_env(folder, keep_connectors=False), steps=3)) == 3
    assert described(folder)["needs"][0]["flag"] == "only `rleval forward`"


@pytest.mark.parametrize(
    ("case", "actions", "observations"),
    [
        ("ray082_dqn", FOUR, None),
        ("ray082_sac", PAIR, None),
        ("ray087_dqn", FOUR, None),
        ("ray087_sac", PAIR, None),
        ("ray087_ppo_lstm", FOUR, None),
        ("ray087_ppo_vision", FOUR, None),
        ("ray12_eager_dqn", FOUR, None),
        ("ray12_eager_ppo", FOUR, None),
        ("ray12_ppo_mat", FOUR, None),
        ("ray12_ppo_free", PAIR, None),
        ("ray12_dqn_atoms", FOUR, None),
        ("ray12_dqn_nohid", FOUR, None),
        ("ray12_sac", PAIR, None),
        ("ray220_ppo", gym.spaces.Discrete(2), None),
        ("ray234_flatten_filter", FOUR, gym.spaces.Discrete(16)),
    ],
)
def test_an_early_ray_s_checkpoint_acts_as_it_did_there(case, actions, observations):
    env = Replay(EARLY / case, actions, observations)
    wanted = np.clip(env.actions, -1, 1).tolist() if actions is PAIR else env.actions
    assert_same_actions(act(in_env(EARLY / case, lambda _: env)[0]), wanted)

    assumed = without_env(EARLY / case)
    seen, given = assumed.stack.mapping.spaces[None]
    assert seen.flat_size == from_gym(env.observation_space).flat_size
    assert given.fits(from_gym(actions), same_bounds=True)
    assert assumed.assumed_spaces == (not case.startswith("ray2"))
    assert len(act(assumed, steps=3)) == 3


@pytest.mark.parametrize(
    "case",
    [
        "ray25_tf_ppo_cartpole",
        "ray27_tf_dqn",
        "ray27_tf_sac",
        "ray27_tf_free_std",
        "old_ppo_cartpole",
        "ray27_tf2_ppo",
        "ray27_tf2_a2c",
        "old_ppo_lstm",
        "old_dqn_frozenlake",
        "old_sac_pendulum",
    ],
)
def test_the_weights_alone_give_the_same_policy(case, tmp_path):
    single_file(tmp_path, {"default_policy": weights_of(case)})
    _, options = case_input(case)
    imports = [options["imports"]] if "imports" in options else []
    rebuilt, notes = in_env(tmp_path, load_checkpoint(CORPUS / case).env, imports)
    assert "activations" in notes["assumed-config"]
    actions = act(rebuilt, options["seed"], steps=20)
    if case in ("ray27_tf_free_std", "ray27_tf_sac"):  # trained with other than Ray 1.x's defaults
        assert len(actions) == 20
    else:
        assert_same_actions(actions, reference(case)[:20])


@pytest.mark.parametrize("case", ["no-config-file/saved", "forward-needs-spaces/PPO_run"])
def test_forward_takes_the_input_width_from_the_first_kernel(case):
    worker = open_worker(OPENING / case, "forward", "torch")
    worker.build()
    assert "(4,)" in next(n.message for n in worker.source.notes if n.code == "assumed-spaces")
    assert worker.run.agreement.actions == 1.0


def test_ray_0_8_keeps_each_policys_spaces_in_its_params():
    rebuilt = without_env(EARLY / "ray082_multi", policy="other")
    seen, given = rebuilt.stack.mapping.spaces[None]
    assert (seen.kind, str(given)) == ("dict", "Box(-2, 2, (3,), float32)")
    assert not rebuilt.assumed_spaces and len(act(rebuilt, steps=2)) == 2


def test_frames_that_the_model_stacked_come_from_the_env(tmp_path):
    pong = load_checkpoint(CORPUS / "ray1_tf_ppo_pong").policies["default_policy"]
    model = {key: pong.model_config[key] for key in ("conv_filters", "dim")}
    model |= {"framestack": False, "num_framestacks": 4}
    single_file(tmp_path, {"p": pong.weights}, {"env": "PongNoFrameskip-v4", "model": model})
    assert_same_actions(act(in_env(tmp_path)[0], 123, steps=9), reference("ray1_tf_ppo_pong")[:9])


def test_params_json_holds_spaces_and_classes_only_as_text(tmp_path):
    policies = {"car": ["<class 'ray.rllib.policy.PPOTFPolicy'>", "Box(4,)", "Box(1,)", {}]}
    params = {"env": "<class 'city.Road'>", "multiagent": {"policies": policies}}
    single_file(tmp_path, {"car": weights_of("ray25_tf_ppo_cartpole"), "rule": None}, params)
    assert described(tmp_path)["needs"] == [{"flag": "--import city", "reason": "Road"}]
    assert str(without_env(tmp_path).stack.mapping.spaces[None][1]) == "Box(-1, 1, (1,), float32)"


def test_the_first_torch_networks_load_under_their_old_names(tmp_path):
    sac = {
        name.replace("_hidden_layers.", "action_").replace("_logits", "action_out"): array
        for name, array in weights_of("old_sac_pendulum").items()
    }
    single_file(tmp_path / "sac", {"default_policy": sac}, {"env": "Pendulum-v1"})
    actions = act(in_env(tmp_path / "sac")[0], 123, steps=9)
    assert_same_actions(actions, reference("old_sac_pendulum")[:9])

    dqn = {
        name.replace("._model.0", "") if "_module" in name else name: array
        for name, array in weights_of("old_dqn_frozenlake").items()
    }
    single_file(tmp_path / "dqn", {"default_policy": dqn})
    assert load_checkpoint(tmp_path / "dqn").policies["default_policy"].weights.keys() == (
        weights_of("old_dqn_frozenlake").keys()
    )

    pong = load_checkpoint(CORPUS / "old_ppo_pong").policies["default_policy"]
    dense = {k.replace("_logits._model.1", "_logits._model.0"): v for k, v in pong.weights.items()}
    dense["_logits._model.0.weight"] = dense["_logits._model.0.weight"][:, :, 0, 0]
    model = {"conv_filters": pong.model_config["conv_filters"]}
    single_file(tmp_path / "pong", {"default_policy": dense}, {"model": model})
    assert str(without_env(tmp_path / "pong").stack.mapping.spaces[None][0]) == str(
        pong.observation_space
    )


@pytest.mark.parametrize(
    ("folder", "case", "algorithm"),
    [
        ("es_run", "ray25_tf_ppo_cartpole", "unknown"),
        ("saved_models", "ray25_tf_ppo_cartpole", "unknown"),
        ("DQN_vs_PPO", "ray25_tf_ppo_cartpole", "unknown"),
        ("A2C_CartPole-v0_0_2020-01-01", "ray25_tf_ppo_cartpole", "A2C"),
        ("PPO_baseline", "ray27_tf_dqn", "DQN"),
        ("APEX_x", "ray27_tf_dqn", "APEX"),
    ],
)
def test_a_folder_names_the_algorithm_only_if_the_weights_agree(folder, case, algorithm, tmp_path):
    single_file(tmp_path / folder, {"default_policy": weights_of(case)}, {"env": "x"})
    assert load_checkpoint(tmp_path / folder).algorithm == algorithm


def test_the_rebuilt_policys_own_findings_reach_the_result():
    notes = open_worker(OPENING / "noisy-dqn", backend="rllib").notes
    assert "noisy-network" in [note.code for note in notes]


def test_the_ray_version_comes_from_tunes_metadata():
    facts = described(OPENING / "algorithm-from-folder/saved_models")
    assert (facts["algorithm"], facts["ray_version"]) == ("unknown", "1.2.0")


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        (INTACT / "flat_weights", "one flat vector"),
        (OPENING / "inspect-wrong-needs/attention", "attention network"),
        (OPENING / "inspect-wrong-needs/PPO_tf_custom", "TensorFlow.*custom model my_net"),
        (EARLY / "ray12_ddpg", "DDPG is not supported"),
        (EARLY / "ray12_dqn_noisy", "noisy"),
        (CASES / "faults/inf-weights", "pi.net.mlp.0.weight .* holds infinity"),
    ],
)
def test_inspect_describes_what_the_commands_refuse_and_gives_their_reason(path, cause):
    with pytest.raises(BadInput, match=cause) as caught:
        open_worker(path, "forward")
    result = rleval.inspect(path)
    assert result.checkpoint["refused"] == str(caught.value)
    assert result.checkpoint["policies"]["default_policy"]["parameters"] > 0
    text = rleval.render(result)
    assert "cannot run" in text and "runs as it is" not in text and "damaged" not in text


def test_an_evolution_strategies_file_is_named(tmp_path):
    saved = {"weights": np.zeros(9, "f4"), "filter": None, "episodes_so_far": 3}
    (tmp_path / "checkpoint-1").write_bytes(pickle.dumps(saved))
    assert "ES is not supported" in described(tmp_path)["refused"]


def test_an_intact_file_of_another_kind_is_not_called_damaged(tmp_path):
    (tmp_path / "checkpoint-1").write_bytes(pickle.dumps({"my_trainable": 1}))
    with pytest.raises(BadInput, match="is complete, but not in a layout"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({}, None),
        ({"env": "CartPole-v0"}, None),
        ({"env": "MyPlants-v1"}, "--import"),
        ({"env": "plants.envs.Fern"}, "--import plants.envs"),
        ({"env": None}, "--env"),
        ({"env_config": {"clock": os.times()}}, "--trust"),
        ({"env_config": {"xml_file": "body.xml"}}, "--trust"),
        ({"model": {"custom_model": "mine"}}, "--import"),
        ({"model": {"custom_action_dist": "mine"}}, "--import"),
        ({"env": "Hopper-v4"}, "pip install"),
        ({"env": "Hopper-v2"}, "pip install"),
    ],
)
def test_inspect_asks_for_just_what_the_commands_ask_for(settings, flag, tmp_path):
    folder = with_config(tmp_path, **settings)
    needs = described(folder)["needs"]
    if flag is None:
        assert not needs and len(act(in_env(folder)[0], steps=2)) == 2
        return
    assert len(needs) == 1 and flag in needs[0]["flag"]
    with pytest.raises(BadInput, match=flag):
        in_env(folder)


def test_inspect_sees_that_a_versioned_id_is_not_installed():
    (need,) = described(OPENING / "inspect-wrong-needs/own_env_id")["needs"]
    assert "MyPlants-v1" in need["reason"]


def test_layers_that_rllib_now_lists_twice_load_from_one_name():
    case = OPENING / "export-image-dict/checkpoint"
    checkpoint = load_checkpoint(case)
    weights = checkpoint.policies["default_policy"].weights
    twice = [name for name in weights if name.startswith(("cnns.", "flatten."))]
    for name in twice:
        del weights[name]
    rebuilt = rebuild.without_env(checkpoint, UserCode([], trust=False), None, True)
    assert twice and act(rebuilt, steps=30) == act(without_env(case), steps=30)


def test_a_custom_model_is_named_before_its_missing_spaces(tmp_path):
    params = {"env": "plant", "model": {"custom_model": "mine"}}
    single_file(tmp_path, {"default_policy": weights_of("old_ppo_cartpole")}, params)
    with pytest.raises(BadInput, match=r"custom model mine.*\n.*--import.*--env"):
        open_worker(tmp_path, "forward")


@pytest.mark.parametrize("seed", range(40))
def test_any_plain_network_is_read_back_from_its_weights(seed, tmp_path):
    rng = np.random.default_rng(seed)
    inputs, actions, *hiddens = rng.integers(2, 9, rng.integers(3, 7)).tolist()
    sizes, from_tensorflow, weights = [inputs, *hiddens, actions], seed % 2, {}
    for index, shape in enumerate(itertools.pairwise(sizes)):
        is_last, kernel = index == len(hiddens), rng.normal(size=shape).astype("f4")
        if from_tensorflow:
            name = "p/fc_out" if is_last else f"p/fc_{index + 1}"
            weights |= {f"{name}/kernel": kernel, f"{name}/bias": kernel[0]}
        else:
            name = "_logits._model.0" if is_last else f"_hidden_layers.{index}._model.0"
            weights |= {f"{name}.weight": kernel.T, f"{name}.bias": kernel[0]}
    policy = load_checkpoint(single_file(tmp_path, {"p": weights})).policies["p"]
    seen, given = inferred.assume_spaces(policy)
    assert [*seen.shape, *policy.model_config["fcnet_hiddens"], given.choices] == sizes


@pytest.mark.slow
@pytest.mark.parametrize("case", ["ray082_multi", "ray087_dqn", "ray220_ppo", "ray12_eager_ppo"])
def test_changed_bytes_give_a_description_or_a_named_error(case, tmp_path):
    folder, rng, refused = shutil.copytree(EARLY / case, tmp_path / case), random.Random(case), 0
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    for _ in range(60):
        changed = bytearray(intact := (file := rng.choice(files)).read_bytes())
        for _ in range(rng.choice([1, 1, 4])):
            changed[rng.randrange(len(changed))] = rng.randrange(256)
        file.write_bytes(changed)
        try:
            json.dumps(described(folder))
        except BadInput as error:
            assert "\n" in str(error), "a cause, then a fix"
            refused += 1
        file.write_bytes(intact)
    assert 0 < refused < 60


def test_an_infinite_mask_constant_is_no_divergence(tmp_path):
    folder = shutil.copytree(CORPUS / "new_action_mask/checkpoint", tmp_path / "ckpt")
    edit(folder / MODULE / "module_state.pkl", lambda w: w.update(masked=np.float32([-np.inf])))
    assert described(folder)["refused"] is None


def test_a_dqn_without_its_runner_keeps_its_timestep(tmp_path):
    folder = shutil.copytree(CORPUS / "new_dqn_cartpole/checkpoint", tmp_path / "ckpt")
    shutil.rmtree(folder / "env_runner")
    stats = {"env_runners--num_env_steps_sampled_lifetime": {"lifetime_sum": 4000.0}}
    edit(folder / "algorithm_state.pkl", lambda s: s["metrics_logger"].update(stats=stats))
    assert load_checkpoint(folder).policies["default_policy"].timestep == 4000


def test_spaces_survive_their_pickles():
    class_name_differs = type("Starts", (gym.spaces.MultiDiscrete,), {"__module__": __name__})
    globals()["Starts"] = class_name_differs
    starts = read_space(unpickle.loads(pickle.dumps(class_name_differs([3, 4], start=[1, -1]))))
    assert to_gym(starts) == gym.spaces.MultiDiscrete([3, 4], start=[1, -1])
    assert from_gym(to_gym(starts)).start.tolist() == [1, -1]

    overflowed = {"space": "box", "low": np.zeros(2, "i4"), "high": np.int32([5, -(2**31)])}
    assert read_space(overflowed | {"dtype": "int32"}).high.tolist() == [5, 2**31 - 1]


def cartpole_at(*folders):
    for folder in folders:
        shutil.copytree(CORPUS / "old_ppo_cartpole/checkpoint", folder)


def test_an_experiment_stands_for_the_latest_checkpoint_of_each_trial():
    found = [load_checkpoint(path) for path in trials(CORPUS / "new_tune_experiment")]
    assert [c.path.name for c in found] == ["checkpoint_000002"] * 2
    assert "_00000_" in str(found[0].path) and "_00001_" in str(found[1].path)
    assert all(c.notes[0].code == "latest-checkpoint" for c in found)
    assert trials(found[0].path) == [found[0].path]


def test_links_count_once_and_shadows_not_at_all(tmp_path):
    root, away = tmp_path / "experiment", tmp_path / "away/checkpoint_1"
    cartpole_at(root / "a/checkpoint_1", root / "__MACOSX/a", root / ".trash/b", away)
    link(root / "a/best", "checkpoint_1")
    link(root / "a/loop", root)
    link(root / "up", tmp_path)
    assert trials(root) == [root] and load_checkpoint(root).path == root / "a/checkpoint_1"
    link(root / "b", away.parent)
    link(root / "c", away)
    assert trials(root) == [root / "a", root / "b", root / "c"]


def test_a_folder_called_policies_may_hold_whole_checkpoints(tmp_path):
    cartpole_at(tmp_path / "policies/small", tmp_path / "policies/large")
    assert [path.name for path in trials(tmp_path)] == ["large", "small"]


def test_a_renamed_single_file_opens(tmp_path):
    file = single_file(tmp_path, {"p": weights_of("old_ppo_cartpole")}, name="best.pkl")
    assert list(load_checkpoint(file).policies) == ["p"]


def test_an_archive_is_to_be_unpacked(tmp_path):
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(CORPUS / "old_ppo_cartpole/checkpoint", "checkpoint")
    for path in (tmp_path / "model.tar.gz", tmp_path):
        with pytest.raises(BadInput, match=r"model\.tar\.gz.*\nUnpack it"):
            load_checkpoint(path)
