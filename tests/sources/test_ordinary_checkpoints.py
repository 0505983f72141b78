"""Set-ups that people really have. Each return is the one that RLlib's own EnvRunner earned."""

import importlib.util
import pkgutil
from collections import OrderedDict

import lab
import numpy as np
import pytest
import ray.rllib.algorithms
from helpers import ACTING, SIMULATORS, codes, invoke, invoke_json, open_worker, play
from lab import lab_envs, lab_pieces
from opening_helpers import described

from rleval.checkpoint import algorithms
from rleval.checkpoint.needs import is_initializer
from rleval.checkpoint.stubs import Ref
from rleval.messages.errors import Unsupported

DUEL = {"map": ["hero=main", "foe=random"]}
CASES = {
    "new_half_weights": ({"imports": SIMULATORS}, 11),
    "new_iql": ({}, -945.545),
    "new_tqc": ({}, -1624.587),
    "new_torch_initializer": ({}, 15),
    "new_reused_observation": ({"imports": SIMULATORS}, 769),
    "new_scripted_opponent": ({"imports": SIMULATORS, **DUEL}, 356),
    "new_vector_env": ({"imports": SIMULATORS}, 11),
}


@pytest.mark.parametrize("case", CASES)
def test_every_path_earns_rllibs_return(case):
    if case[4:] in ("iql", "tqc") and not importlib.util.find_spec(
        f"ray.rllib.algorithms.{case[4:]}"
    ):
        pytest.skip("this Ray does not have the algorithm")
    options, right = CASES[case]
    worker = open_worker(ACTING / case, **options)
    for path in (("latency", "onnx"), ("latency", "rllib"), ("throughput", "rllib")):
        worker.switch(*path)
        assert play(worker, episodes=1).episodes[0].total_reward == pytest.approx(right, rel=1e-5)


def test_each_algorithm_of_the_installed_ray_loads_or_is_refused_by_name():
    found = pkgutil.iter_modules(ray.rllib.algorithms.__path__)
    names = {each.name.upper() for each in found if each.ispkg} - {"TESTS"}
    assert {"PPO", "DREAMERV3"} <= names
    # The drawn configs and the cases above play all of these.
    played = {*lab.CONFIGS, "TQC", "IQL"}
    for name in names:
        family = algorithms.family_of(algorithms.name_algorithm(name), {}, ())
        if family in algorithms.UNSUPPORTED:
            assert name in str(algorithms.unsupported(family))
        else:
            assert algorithms.ACTS_LIKE.get(name, name) == family and family in played


def test_only_torchs_initializers_need_no_flag():
    assert not described(ACTING / "new_torch_initializer")["needs"]
    assert is_initializer(Ref("torch.nn.init", "orthogonal_"))
    others = ("torch.nn.init", "warnings"), ("torch.nn.init", "torch.load_"), ("os", "fork_")
    assert not any(is_initializer(Ref(*each)) for each in others)


@pytest.mark.slow
def test_inspect_says_that_a_float16_network_runs_at_fp32():
    assert "float16-network" in codes(invoke_json("inspect", ACTING / "new_half_weights"))


@pytest.mark.slow
def test_a_scripted_opponent_plays_the_same_moves_everywhere_and_is_not_timed_alone(tmp_path):
    common = (ACTING / "new_scripted_opponent", "--import", SIMULATORS, "--repeats", 2)
    playing = (*common, "--map", "hero=main", "--map", "foe=random", "--episodes", 4)
    scoring = ("--env-config", '{"foe_scores": true}', "--info", "won")
    result = invoke_json("latency", *playing, *scoring)
    first, second = result["runs"]
    assert first["policy_returns"] == second["policy_returns"]
    assert first["policy_returns"]["main"]["value"] == 356
    assert first["policy_returns"]["random"]["low"] < first["policy_returns"]["random"]["high"]
    won = {key: mean["value"] for key, mean in first["info"].items()}
    assert won == {"won": 0.5, "main.won": 1, "random.won": 0}
    layouts = ("--workers", 0, "--envs-per-worker", "1,2")
    assert "episodes-differ" not in codes(invoke_json("throughput", *playing, *scoring, *layouts))
    alone = invoke_json("latency", *common, "--no-env", "--steps", 20)
    assert len(alone["checkpoints"]) == 1 and "scripted-policy" in codes(alone)
    assert "scripted" in invoke("forward", *common, "--policy", "random", code=2).stderr
    invoke("export", *common[:3], "--out", tmp_path / "main")


@pytest.mark.parametrize("names", [("Integrator", "Counter"), ("Arguments",), ("ReadsShared",)])
def test_connectors_are_called_as_an_env_runner_calls_them(names, tmp_path):
    settings = lab.Settings("new", env={"seeded": True, "length": 6}, connectors=names)
    rllibs = lab.save(settings, tmp_path)
    worker = open_worker(tmp_path, imports=lab.LAB_PIECES)
    for command, backend, envs in (
        ("latency", "torch", 1),
        ("latency", "rllib", 1),
        ("throughput", "torch", 2),
    ):
        worker.switch(command, backend)
        play(worker, envs, steps=4)  # it leaves an episode unfinished, as a warm-up does
        assert [each.actions for each in play(worker, envs, episodes=5).episodes] == rllibs(envs, 5)


@pytest.mark.parametrize(
    "path", [("latency", "torch"), ("latency", "rllib"), ("throughput", "rllib")]
)
def test_a_connectors_state_goes_on_in_later_repeats_so_that_a_leak_adds_up(path, tmp_path):
    lab.save(lab.Settings("new", connectors=("Counter",)), tmp_path)
    worker = open_worker(tmp_path, *path, imports=lab.LAB_PIECES)
    first, later, anew = (play(worker, episodes=1, resumes=each) for each in (False, True, False))
    assert first.episodes[0].actions == anew.episodes[0].actions != later.episodes[0].actions


def test_a_lean_backend_tells_a_connector_that_it_explores(tmp_path, monkeypatch):
    lab.save(lab.Settings("new", connectors=("Counter",)), tmp_path)
    worker = open_worker(tmp_path, backend="torch", imports=lab.LAB_PIECES, explore=True)
    worker.build()
    told = set()
    monkeypatch.setattr(lab_pieces.Counter, "look", lambda _, __, given: told.add(given["explore"]))
    play(worker, steps=3)
    assert told == {True}


def test_a_lean_backend_refuses_to_explore_where_the_module_does_so_in_its_own_way(tmp_path):
    lab.save(lab.Settings("new", modules={"pa": lab_pieces.Dropping}), tmp_path)
    with pytest.raises(Unsupported, match="explores in a way that only rllib can"):
        open_worker(tmp_path, backend="torch", imports=lab.LAB_PIECES, explore=True).build()


@pytest.mark.parametrize("style", [None, "plain dict", "reversed"])
def test_the_old_stack_flattens_a_dict_in_the_order_that_the_env_gives(
    style, tmp_path, monkeypatch
):
    space = lab_envs.S.Dict(OrderedDict(z=lab_envs.V, a=lab_envs.V, m=lab_envs.V))
    monkeypatch.setitem(lab_envs.OBS, "three", space)
    settings = lab.Settings("old", env={"obs": "three", "style": style, "act": "box"})
    reference = lab.save_and_play(settings, tmp_path)
    worker = open_worker(tmp_path, imports=lab.LAB_PIECES)
    np.testing.assert_allclose(play(worker, episodes=1).episodes[0].actions, reference, atol=1e-4)
    assert not worker.notes  # so no connector of RLlib's runs, and it can be exported
    without_env = open_worker(tmp_path, no_env=True)
    assert "assumed-config" in [note.code for note in without_env.notes]


def test_a_dict_that_is_not_sorted_runs_without_its_env(tmp_path):
    lab.save(lab.Settings("old", env={"obs": "unsorted"}), tmp_path)
    for command in ("forward", "latency"):
        worker = open_worker(
            tmp_path, command, **({"no_env": True} if command == "latency" else {})
        )
        assert worker.build().agreement.actions == 1
        assert [note.code for note in worker.notes] == ["synthetic-inputs"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", [["latency"], ["throughput", "--workers", 0, "--envs-per-worker", 1]]
)
def test_a_turn_based_game_is_replayed_and_cut_and_has_no_stale_win_rate(words, monkeypatch):
    monkeypatch.setattr("rleval.measure.replay.TAPE_STEPS", 7)
    game = [*words, ACTING / "new_scripted_opponent", "--import", SIMULATORS, "--repeats", 2]
    game += ["--env", "simulators:DuelInTurns", "--map", "hero=main", "--map", "foe=random"]
    result = invoke_json(*game, "--episodes", 4, "--info", "hero.won")
    assert [run["mean_return"]["value"] for run in result["runs"]] == [30.5] * 2
    assert "info" not in result["runs"][0] and "info-missing" in codes(result)
    result = invoke_json(*game, "--episodes", 2, "--max-episode-steps", 9)
    assert [run["mean_return"]["value"] for run in result["runs"]] == [9] * 2


@pytest.mark.slow
def test_envs_that_disturb_only_each_others_success_are_kept_apart():
    flags = ["--import", SIMULATORS, "--env", "simulators:SharedScore", "--episodes", 8]
    result = invoke_json("throughput", ACTING / "new_shared_simulator", *flags, "--workers", 0)
    assert [run["info"]["success"]["value"] for run in result["runs"]] == [1, 1]
