"""Checks and doubts on real checkpoints, envs and bundles."""

import json
import pickle
import shutil

import pytest
from helpers import CORPUS, EXAMPLES, TESTS, codes, invoke, invoke_json

import rleval
from rleval import BadInput, RunFailed

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("inline_workers")]
WEIGHTS = "learner_group/learner/rl_module/default_policy"
ENVS = TESTS / "cases/verdicts/costly_falls.py"
QUICK = {"backend": "onnx", "steps": 40, "repeats": 2}
#: Controllers that never fall, that fall in a quarter of the episodes, and in one in 25.
STEADY, CLUMSY, UNLUCKY = (0.1, 0.5, 10, 2), (-0.2, 0, 10, 2), (0, -0.3, 10, 2)


def controller(folder, gains, coarse=False):
    """A checkpoint that pushes right where the gains times the observation are above 0."""
    shutil.copytree(CORPUS / "new_ppo_cartpole/checkpoint", folder)
    file = folder / WEIGHTS / "module_state.pkl"
    state = pickle.loads(file.read_bytes())
    for name in filter(lambda name: ".mlp." in name, state):
        state[name][:] = 0
    state["encoder.actor_encoder.net.mlp.0.weight"][0] = gains
    state["encoder.actor_encoder.net.mlp.2.weight"][0, 0] = 1
    state["pi.net.mlp.0.weight"][:, 0] = [-1, 1]
    if coarse:  # an unused unit with a large value widens the steps of int8
        state["encoder.actor_encoder.net.mlp.0.bias"][1] = coarse
    file.write_bytes(pickle.dumps(state))
    return folder


def failed(command, *arguments, **options):
    with pytest.raises(RunFailed) as failure:
        command(*arguments, **options)
    return failure.value.result


@pytest.fixture
def fewer_episodes(monkeypatch):
    for module in ("api.stopping", "analysis.checks.returns"):
        monkeypatch.setattr(f"rleval.{module}.FIRST_LOOK_EPISODES", 100)


@pytest.mark.parametrize("gains", [CLUMSY, UNLUCKY])
def test_a_crash_that_twenty_episodes_can_miss_fails_the_gate(gains, tmp_path):
    old, new = controller(tmp_path / "old", STEADY), controller(tmp_path / "new", gains)
    flags = {"imports": ENVS, "env": "costly_falls:Fragile", "fail_if_return_drops": 10}
    result = failed(rleval.latency, old, new, **flags, **QUICK)
    assert [(check.kind, check.outcome) for check in result.checks] == [("return", "failed")]
    assert result.runs[1].mean_return.n == 500 and result.runs[0].mean_return.value == 500


def test_episodes_that_are_played_in_parts_are_those_of_one_go(fewer_episodes):
    paths = [CORPUS / "new_ppo_cartpole"] * 2
    in_parts = rleval.latency(paths, fail_if_return_drops=20, seed=3, **QUICK)
    at_once = rleval.latency(paths[0], return_episodes=100, seed=3, **QUICK)
    assert in_parts.runs[1].return_episodes == at_once.runs[0].return_episodes


def test_groups_are_judged_against_groups_and_not_against_the_first_member(tmp_path):
    weak, strong = controller(tmp_path / "weak", (0, 0, -1, 0)), EXAMPLES / "cartpole"
    middling = CORPUS / "new_ppo_cartpole"
    flags = {"label": "old,old,new,new", "fail_if_return_drops": 10, "return_episodes": 10}
    (check,) = failed(rleval.latency, weak, strong, middling, middling, **flags, **QUICK).checks
    assert (check.subject, check.outcome) == ("new", "cannot judge") and "more seeds" in check.fix


def test_compare_gives_the_true_reason_for_a_missing_return(tmp_path):
    saved = rleval.latency(EXAMPLES / "cartpole", backend="onnx", steps=2100, repeats=2)
    (check,) = failed(rleval.compare, saved, saved, fail_if_return_drops=10).checks
    assert "only 4 episodes ended" in check.reason and "--return-episodes" in check.fix


@pytest.mark.whole_check
def test_a_lower_precision_whose_return_holds_is_fit(tmp_path, fewer_episodes):
    policy, bundle = controller(tmp_path / "p", STEADY, coarse=20), tmp_path / "int8"
    (check,) = rleval.export(policy, bundle, precision="int8").checks
    assert check.passed and "where 97% are needed, but its return holds within 5%" in check.reason
    flags = {"budget": "p50=1s", "steps": 100, "repeats": 2}
    assert rleval.latency(bundle, no_env=True, **flags).best == 0
    assert rleval.latency(policy, bundle, **flags).runs[1].fit.passed

    result = failed(rleval.latency, policy, precision="int8", backend="onnx", **flags)
    assert "is fast enough, but" in result.checks[0].reason and result.runs[0].budget.met
    assert "--precision fp32,int8" in result.checks[0].fix


@pytest.mark.whole_check
def test_export_refuses_a_lower_precision_that_is_another_policy(tmp_path, fewer_episodes):
    policy, bundle = controller(tmp_path / "p", STEADY, coarse=3000), tmp_path / "int8"
    command = ["export", policy, "--precision", "int8", "--out", bundle]
    done = invoke(*command, code=1)
    assert done.stdout.startswith("No bundle was written") and "does not hold" in done.stderr
    assert not bundle.exists() and not list(tmp_path.glob(".rleval-*"))
    manifest = invoke_json(*command, "--accept", "low-agreement")["details"]["manifest"]
    assert list(manifest["accepted"]) == ["low-agreement"] and "return_holds" not in manifest


def test_a_module_without_its_connectors_is_exported_only_if_vouched_for(tmp_path):
    module = tmp_path / "module"
    shutil.copytree(CORPUS / "new_ppo_pendulum_filter/checkpoint" / WEIGHTS, module)
    with pytest.raises(BadInput, match="accept='module-only'"):
        rleval.export(module, tmp_path / "bundle", env="Pendulum-v1")
    assert not (tmp_path / "bundle").exists()
    result = rleval.export(module, tmp_path / "bundle", env="Pendulum-v1", accept="module-only")
    manifest = json.loads((tmp_path / "bundle/manifest.json").read_text())
    assert result.options["accept"] == list(manifest["accepted"]) == ["module-only"]
    assert "no connectors" in manifest["warnings"][0]
    assert codes(rleval.inspect(tmp_path / "bundle")) == ["module-only"]
    assert rleval.latency(tmp_path / "bundle", episodes=2, repeats=1).runs[0].mean_return


@pytest.mark.parametrize(
    ("path", "flags", "code"),
    [
        (CORPUS / "new_rlmodule_only", {"env": "CartPole-v1"}, "module-only"),
        (TESTS / "saved/f145f45/bundle-module", {}, "module-only"),
        (
            CORPUS / "new_ppo_cartpole",
            {"imports": ENVS, "env": "costly_falls:Unseeded", "backend": "torch,onnx"},
            "episodes-differ",
        ),
    ],
)
def test_times_stand_and_returns_are_withheld_while_the_actions_are_in_doubt(path, flags, code):
    work = {"backend": "onnx", "episodes": 2, "repeats": 2, "return_episodes": 3} | flags
    result = failed(rleval.latency, path, path, fail_if_return_drops=10, budget="p50=1s", **work)
    outcomes = {check.kind: check.outcome for check in result.checks}
    assert outcomes == {"return": "cannot judge", "budget": "passed"}
    assert not any(run.mean_return for run in result.runs)
    assert result.to_dataframe("episodes")["return"].isna().all()
    opening = " ".join(rleval.render(result).partition("\n\n")[0].split())
    assert f"its return is withheld: see [{code}]" in opening
    vouched = json.loads(rleval.render(result, "json", accept=code))
    assert vouched["options"]["accept"] == [code] and vouched["runs"][0]["mean_return"]["n"] == 3


def test_cut_episodes_do_not_pass_the_gate_on_the_return(fewer_episodes):
    paths = EXAMPLES / "cartpole", CORPUS / "new_ppo_cartpole"
    flags = {"max_episode_steps": 20, "fail_if_return_drops": 10, **QUICK}
    assert "[cut-return]" in failed(rleval.latency, *paths, **flags).checks[0].reason
    assert rleval.latency(*paths, accept="cut-return", **flags).checks[0].passed


def test_steps_that_could_never_fit_max_seconds_are_refused_at_once():
    flags = ["--no-env", "--steps", 10**9, "--max-seconds", 3]
    assert "far beyond" in invoke("latency", TESTS / "saved/bundle-1", *flags, code=2).stderr
