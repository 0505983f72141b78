"""Finding and reading checkpoints: layouts, bad files, and code that must not run."""

import collections
import io
import os
import pickle
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import CORPUS, case_input, expected, open_worker, play

import rleval
from rleval import BadInput, RlevalError
from rleval.checkpoint import bytecode, unpickle
from rleval.checkpoint.files import Files
from rleval.checkpoint.load import load_checkpoint
from rleval.checkpoint.stubs import Call, Ref

MODULE = "learner_group/learner/rl_module/default_policy"
POLICY = "policies/default_policy/policy_state.pkl"


def copy(case, tmp_path, name="ckpt"):
    return shutil.copytree(CORPUS / case / "checkpoint", tmp_path / name)


def edit(file, change):
    saved = pickle.loads(file.read_bytes())
    change(saved)
    file.write_bytes(pickle.dumps(saved))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize(
    "inner", ["", "/", "/algorithm_state.pkl", f"/{MODULE}/module_state.pkl", "/env_runner", "/.."]
)
def test_every_way_of_naming_a_checkpoint_opens_the_whole_of_it(inner, tmp_path, monkeypatch):
    whole = load_checkpoint(copy("new_ppo_pendulum_filter", tmp_path, "mon modèle"))
    monkeypatch.chdir(tmp_path)
    assert load_checkpoint(f"mon modèle{inner}").sha256 == whole.sha256


def test_a_trial_gives_its_latest_checkpoint_and_says_so(tmp_path):
    for number in (9, 10):
        copy("old_ppo_cartpole", tmp_path, f"checkpoint_{number}")
    checkpoint = load_checkpoint(tmp_path)
    assert (
        checkpoint.path.name == "checkpoint_10" and checkpoint.notes[0].code == "latest-checkpoint"
    )


def test_an_experiment_lists_its_trials():
    with pytest.raises(BadInput, match=r"(?s)2 trials.*00000_0.*00001_1"):
        load_checkpoint(CORPUS / "new_tune_experiment")


def test_a_ray_0_8_file_takes_its_spaces_from_the_env(tmp_path):
    weights = load_checkpoint(CORPUS / "ray25_tf_ppo_cartpole").policies["default_policy"].weights
    worker = pickle.dumps({"filters": {}, "state": {"default_policy": weights}}, protocol=3)
    (tmp_path / "checkpoint_5").mkdir()
    (tmp_path / "checkpoint_5/checkpoint-5").write_bytes(pickle.dumps({"worker": worker}))
    (tmp_path / "params.json").write_text(
        '{"env": "CartPole-v1", "model": {"fcnet_hiddens": [32, 32]}}'
    )
    actions = play(open_worker(tmp_path, seed=123), episodes=1).episodes[0].actions
    assert actions == expected("ray25_tf_ppo_cartpole")["rollout"]["actions"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "is missing"),
        (b"", "is empty"),
        (b"\x80\x05\x95\xff\x00", "truncated or damaged"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (b"\x80\x04)" + b"\x85" * 100_000 + b".", "nested deeper"),
        (b"\x80\x04" + b"]" * 5000 + b"a" * 4999 + b".", "nested deeper"),
        (b"\x80\x04K\x01" + b"2\x86" * 60 + b".", "more than the limit"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize(
    ("case", "name"),
    [
        ("old_ppo_cartpole", POLICY),
        ("new_ppo_cartpole", f"{MODULE}/module_state.pkl"),
        ("new_ppo_pendulum_filter", "env_runner/env_to_module_connector/MeanStdFilter/state.pkl"),
        ("ray113_ppo_filter", "checkpoint_000001/checkpoint-1"),
    ],
)
def test_a_bad_file_is_named(case, name, content, message, tmp_path):
    file = copy(case, tmp_path) / name
    file.unlink() if content is None else file.write_bytes(content)
    with pytest.raises(BadInput, match=message) as caught:
        load_checkpoint(tmp_path / "ckpt")
    assert str(file) in str(caught.value)


def test_a_huge_file_is_refused_unread(tmp_path):
    os.truncate(copy("old_ppo_cartpole", tmp_path) / POLICY, 3 * 2**30)
    with pytest.raises(BadInput, match="limit of 2 GiB"):
        load_checkpoint(tmp_path)


def damage(data, rng):
    if rng.random() < 0.3:
        return data[: rng.randrange(len(data))]
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 8])):
        changed[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(changed)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        "new_ppo_pendulum_filter",
        "new_msgpack",
        "old_ppo_filter",
        "ray113_ppo_filter",
        "new_main_classes",
    ],
)
def test_damaged_files_load_or_give_a_named_error(case, tmp_path, monkeypatch):
    folder, rng, read = copy(case, tmp_path), random.Random(case), []
    original = Files.load
    monkeypatch.setattr(Files, "load", lambda self, path: read.append(path) or original(self, path))
    load_checkpoint(folder)
    files, outcomes = sorted(set(read)), collections.Counter()
    for attempt in range(120):
        file = rng.choice(files)
        intact = file.read_bytes()
        file.write_bytes(damage(intact, rng))
        try:
            rleval.render(rleval.inspect(folder), rng.choice(["table", "json", "csv"]))
            if attempt % 4 == 0:
                play(open_worker(folder, backend="rllib"), steps=3)
            outcomes["loaded"] += 1
        except RlevalError as error:
            assert "\n" in str(error), "a cause, then a fix"
            outcomes["refused"] += 1
        file.write_bytes(intact)
    assert outcomes["loaded"] and outcomes["refused"]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_and_tensors_read_back_exactly(protocol):
    rng = np.random.default_rng(protocol)
    arrays = [rng.normal(0, 9, (3, 4, 2)).astype(t) for t in ("f2", "<f4", ">f8", "i8", "?")]
    arrays += [arrays[1].T, arrays[1].transpose(1, 0, 2), arrays[1][::2], np.zeros((0, 3))]
    tensors = [torch.arange(24.0).reshape(4, 6)[1:, ::2], torch.nn.Parameter(torch.ones(3))]
    torch.save(tensors, zipped := io.BytesIO())
    found = unpickle.loads(pickle.dumps(arrays + tensors, protocol)) + unpickle.loads(
        zipped.getvalue()
    )
    for mine, theirs in zip(found, arrays + [t.detach().numpy() for t in tensors] * 2, strict=True):
        np.testing.assert_array_equal(mine, theirs)


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize("key", ["env", "env_config", "callbacks_class", "model", "nested"])
def test_a_checkpoint_runs_nothing_without_trust(key, tmp_path):
    folder, marker = copy("old_ppo_cartpole", tmp_path), Marker(tmp_path / "marker")
    value = {"env_config": {"x": marker}, "model": {"custom_model": marker}}.get(key, marker)
    value = pickle.dumps(marker) if key == "nested" else value
    edit(folder / "algorithm_state.pkl", lambda saved: saved["config"].update({key: value}))
    edit(folder / POLICY, lambda saved: saved["policy_spec"]["config"].update({key: value}))
    before = contents(folder)
    try:
        play(open_worker(folder, "throughput", "rllib", callbacks=True), steps=3)
    except BadInput as error:
        assert "--trust" in str(error)
    assert not marker.path.exists()
    assert contents(folder) == before


def test_the_marker_does_run_under_trust(tmp_path):
    folder, marker = copy("old_ppo_cartpole", tmp_path), Marker(tmp_path / "marker")
    edit(
        folder / "algorithm_state.pkl",
        lambda saved: saved["config"].update(env_config={"x": marker}),
    )
    with pytest.raises(BadInput, match="Cannot create the env"):
        open_worker(folder, trust=True)
    assert marker.path.exists()


@pytest.mark.parametrize("env", ["planted:Thing-v0", "planted.Env", "planted:Env", "os:system"])
def test_a_checkpoint_cannot_name_a_module_to_import(env, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    folder = copy("old_ppo_cartpole", tmp_path)
    edit(folder / "algorithm_state.pkl", lambda saved: saved["config"].update(env=env))
    with pytest.raises(BadInput, match="--import"):
        open_worker(folder)


@pytest.mark.parametrize(
    ("case", "python"), [("new_ppo_pendulum_filter", (3, 11)), ("py312_new_ppo_filter", (3, 12))]
)
def test_bytecode_is_told_apart_by_python_version(case, python):
    found = list(bytecode.code_in(load_checkpoint(CORPUS / case).config))
    assert found and all(map(bytecode.runs_here, found)) == (python == sys.version_info[:2])


def test_foreign_bytecode_gets_a_message():
    from rleval.user_code.lookup import UserCode

    case = "new_ppo_pendulum_filter" if sys.version_info >= (3, 12) else "py312_new_ppo_filter"
    function = load_checkpoint(CORPUS / case).config["_env_to_module_connector"]
    with pytest.raises(BadInput, match="another Python"):
        UserCode([], trust=True).find(function, "connector")


def test_unknown_objects_become_stubs():
    stub = unpickle.loads(pickle.dumps(Marker("x")))
    assert isinstance(stub, Call) and stub.target == Ref(open.__module__, "open")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w: w.pop("pi.net.mlp.0.bias"), "pi.net.mlp.0.bias is missing"),
        (lambda w: w.update({"pi.extra.weight": np.ones(2)}), "pi.extra.weight is left over"),
        (lambda w: w.update({"pi.net.mlp.0.bias": np.ones(7)}), r"is \(7,\) in the checkpoint"),
        (lambda w: w.update({"pi.net.mlp.0.bias": np.full(2, np.nan)}), "holds NaN"),
    ],
)
def test_weights_load_strictly(change, message, tmp_path):
    edit(copy("new_ppo_cartpole", tmp_path) / MODULE / "module_state.pkl", change)
    with pytest.raises(BadInput, match=message):
        open_worker(tmp_path)


def test_an_unsupported_algorithm_is_named(tmp_path):
    file = copy("old_ppo_cartpole", tmp_path) / "algorithm_state.pkl"
    file.write_bytes(file.read_bytes().replace(b"\x03PPO", b"\x03TD3"))
    with pytest.raises(BadInput, match="TD3 is not supported"):
        load_checkpoint(tmp_path)


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ("known_cost", {}, "KnownEnv.*\n.*--import user_code"),
        ("new_main_classes", {}, "FollowEnv.*\n.*--trust"),
        ("new_ppo_pong", {}, "no env named 'env'"),
        ("new_rlmodule_only", {}, "--env"),
        ("new_ppo_cartpole", {"env": "Pendulum"}, r"(?s)policy: .*\(4,\).*env: .*\(3,\)"),
        ("new_ppo_cartpole", {"env": "CartPol"}, "Near matches: CartPole-v1"),
        ("new_multi_agent", {"imports": CORPUS / "new_multi_agent/user_code.py"}, "--map"),
    ],
)
def test_what_is_missing_is_named_with_its_flag(case, options, message):
    with pytest.raises(BadInput, match=message):
        open_worker(CORPUS / case / "checkpoint", **options)


@pytest.mark.slow
def test_inspect_needs_neither_ray_nor_torch():
    script = (
        "import sys, rleval; print(rleval.render(rleval.inspect(sys.argv[1])));"
        "assert not {'ray', 'torch', 'gymnasium', 'scipy'} & sys.modules.keys()"
    )
    path, _ = case_input("known_cost")
    text = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    for fact in ("PPO", "2.61.0", "Discrete(2)", "KnownConnector", "--import user_code", "pi.net"):
        assert fact in text
