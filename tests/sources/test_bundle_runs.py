"""What is exported is what was timed, and a bundle is timed as a checkpoint is."""

import hashlib
import io
import json
import os
import pickle
import shutil
import zipfile
from functools import partial

import numpy as np
import onnx
import pytest
import torch
from helpers import CORPUS, EXAMPLES, TESTS, case_input, codes, expected, open_worker, play

import rleval
from rleval import BadInput
from rleval.api import planning
from rleval.api.jobs import check_options
from rleval.api.policies import open_policies
from rleval.backends.engine import Port, Target
from rleval.backends.torch.graph import NetworkGraph
from rleval.messages.errors import Unsupported
from rleval.options.reading import read_options
from rleval.options.scenario_table import find_scenario
from rleval.pipeline.export import export_bundle
from rleval.sources.bundle import file_contents as bundle_files
from rleval.sources.bundle import format as bundle
from rleval.sources.bundle.folder import move_in
from rleval.sources.bundle.samples import BundleSamples
from rleval.sources.bundle.torch_program import load_program

RELEASED, INT8 = TESTS / "saved/bundle-1", TESTS / "saved/bundle-1-int8"
CARTPOLE, DEPLOY = CORPUS / "new_ppo_cartpole/checkpoint", TESTS / "cases/deploy"
OPENING = TESTS / "cases/opening"


@pytest.fixture(autouse=True)
def short_recordings(monkeypatch):
    monkeypatch.setattr("rleval.pipeline.steps.LOW_PRECISION_STEPS", 100)
    monkeypatch.setattr("rleval.pipeline.export.BUNDLE_STEPS", 100)
    monkeypatch.setattr("rleval.sources.rllib.source.CALIBRATION_STEPS", 100)


def export(path, folder, precision="fp32", **options):
    worker = open_worker(path, "export", precision=precision, **options)
    return worker.apply(partial(export_bundle, folder=folder, checkpoint={}))


def changed(tmp_path, files=None, **fields):
    """The released bundle with other contents, and hashes to match."""
    folder = shutil.copytree(RELEASED, tmp_path / "bundle", dirs_exist_ok=True)
    manifest = json.loads((folder / "manifest.json").read_text()) | fields
    for name, data in (files or {}).items():
        (folder / name).write_bytes(data)
        manifest["sha256"][name] = hashlib.sha256(data).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


def planned(command, *paths, **values):
    scenario, options = find_scenario(command), read_options(command, values)
    policies = open_policies(paths, scenario, options)
    check_options(options, scenario.subject, policies)
    plan, skipped = planning.make_plan(scenario, policies, options)
    targets = [(run.policy, run.setup.target) for run in plan.runs]
    return list(dict.fromkeys((policy, t.backend, t.precision) for policy, t in targets)), skipped


def actions(worker, **work):
    return [episode.actions for episode in play(worker, **work).episodes]


@pytest.mark.parametrize("backend", ["onnx", "c"])
def test_a_released_bundle_plays_its_env_as_rllib_did(backend):
    rollout = expected("new_ppo_cartpole")["rollout"]
    worker = open_worker(RELEASED, backend=backend, seed=rollout["reset_seed"])
    first = actions(worker, envs=3, episodes=3)[0]
    assert first[: len(rollout["actions"])] == rollout["actions"]
    assert (worker.run.env, worker.run.agreement.actions) == ("CartPole-v1", 1)


def test_without_an_env_a_bundle_acts_on_its_samples_or_on_logged_steps(tmp_path):
    samples = np.load(RELEASED / "samples.npz")
    worker = open_worker(RELEASED, no_env=True)
    assert actions(worker, steps=9)[0] == samples["action"][:9].tolist()
    assert worker.run.env is None
    np.savez(tmp_path / "log.npz", obs=samples["obs"][::-1])
    worker = open_worker(RELEASED, observations=tmp_path / "log.npz")
    assert actions(worker, steps=40)[0] == samples["action"][::-1][:40].tolist()
    for mode in ("latency", "forward"):
        run = open_worker(
            RELEASED, mode, precision="int8", observations=tmp_path / "log.npz"
        ).build()
        assert run.agreement.actions > 0.8 and run.agreement.max_abs_error > 1e-5


@pytest.mark.parametrize(("env", "kind"), [("Acrobot-v1", "observation"), ("Three", "action")])
def test_an_env_that_does_not_fit_is_refused(env, kind, tmp_path):
    (tmp_path / "three_actions.py").write_text(
        "import gymnasium as gym\n"
        "def Three():\n"
        "    env = gym.make('CartPole-v1')\n"
        "    env.action_space = gym.spaces.Discrete(3)\n"
        "    return env\n"
    )
    with pytest.raises(BadInput, match=f"The {kind} space of {env} does not fit"):
        open_worker(changed(tmp_path, env=env), imports=tmp_path / "three_actions.py")


@pytest.mark.parametrize("env", ["planted:Env", "planted.Env", "planted:Env-v0"])
def test_a_manifest_cannot_name_code_to_run(env, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(BadInput, match="--no-env"):
        open_worker(changed(tmp_path, env=env))
    assert not (tmp_path / "ran").exists()


def test_by_default_a_bundle_runs_as_it_was_saved_and_nothing_is_skipped():
    assert planned("latency", RELEASED) == ([(0, "onnx", "fp32")], {})
    assert planned("forward", RELEASED) == ([(0, "torch", "fp32"), (0, "onnx", "fp32")], {})
    assert planned("forward", INT8) == ([(0, "onnx", "int8")], {})
    assert planned("latency", CARTPOLE, INT8) == ([(0, "onnx", "fp32"), (1, "onnx", "int8")], {})


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"precision": "fp32"}, "was saved as int8"),
        ({"backend": "rllib"}, "RLlib cannot run it"),
        ({"explore": True}, "only RLlib knows how"),
    ],
)
def test_what_a_bundle_cannot_do_is_refused(values, cause):
    with pytest.raises(BadInput, match=cause):
        planned("latency", INT8, **values)


@pytest.mark.slow
def test_two_bundles_are_compared_across_precisions():
    result = rleval.latency(RELEASED, INT8, steps=200, repeats=3)
    assert [run.precision for run in result.runs] == ["fp32", "int8"]
    assert len(result.comparisons) == 1 and "skipped" not in codes(result)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["new_ppo_pendulum_filter", "old_ppo_lstm", "new_ppo_pong"])
def test_an_int8_bundle_acts_exactly_as_the_int8_run_did(case, tmp_path):
    path, options = case_input(case)
    manifest = export(path, tmp_path, "int8", **options).manifest
    timed, shipped = (open_worker(each, precision="int8", **options) for each in (path, tmp_path))
    assert actions(shipped, steps=150) == actions(timed, steps=150)
    assert timed.run.agreement.max_abs_error > 1e-5, "it is not the fp32 model"
    assert manifest["agreement"]["policy.onnx"] == timed.run.agreement.model_dump()
    assert set(manifest["left_out"]) == {"network.pt2", "policy.c"}


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8", "fp16"])
def test_logged_observations_serve_a_lower_precision(precision, tmp_path):
    manifest = export(CARTPOLE, tmp_path, precision, observations=RELEASED / "samples.npz").manifest
    assert (manifest["precision"], manifest["samples"]) == (precision, "observations")
    assert planned("latency", tmp_path) == ([(0, "onnx", precision)], {})
    run = open_worker(tmp_path, precision=precision, env="CartPole-v1").build()
    assert run.agreement.actions > 0.9 and run.agreement.max_abs_error > 1e-6


@pytest.mark.slow
def test_the_manifest_says_what_surrounds_the_policy(tmp_path):
    exported = export(DEPLOY / "wrappers-missing", tmp_path, imports=DEPLOY / "acme_rl/register.py")
    manifest, (note,) = exported.manifest, exported.notes
    assert "FrameStackObservation" in [wrapper["name"] for wrapper in manifest["env_wrappers"]]
    assert "NormalizeObservation keeps running statistics" in note.message
    assert manifest["warnings"] == [note.message]
    space = {"kind": "box", "shape": [1], "dtype": "float32", "low": [0], "high": [1]}
    assert manifest["action_space"] == space
    assert manifest["policy"]["outputs"] == ["action", "outputs"]
    assert manifest["policy"]["output_specs"][0] == {
        "name": "action",
        "shape": [1],
        "dtype": "float32",
    }
    outputs = onnx.load(tmp_path / "policy.onnx").graph.output
    assert [each.type.tensor_type.shape.dim[1].dim_value for each in outputs] == [1, 2]
    assert "stateful-wrappers" in codes(rleval.inspect(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("path", "code"),
    [
        (DEPLOY / "beta-export", DEPLOY / "acme_rl/models/beta.py"),
        (OPENING / "export-image-dict/checkpoint", OPENING / "export-image-dict/case_envs.py"),
    ],
)
def test_torch_export_cannot_block_a_bundle(path, code, tmp_path):
    manifest = export(path, tmp_path, imports=code).manifest
    assert ("network.pt2" in manifest["left_out"]) != (tmp_path / "network.pt2").exists()
    assert open_worker(tmp_path, imports=code).build(2).agreement.actions == 1


@pytest.mark.slow
def test_one_policy_of_several_agents_is_checked_in_the_order_of_its_steps(tmp_path):
    path, options = case_input("old_multi_agent_custom")
    export(path, tmp_path, **options)
    assert "outputs" in np.load(tmp_path / "samples.npz")
    assert open_worker(tmp_path, no_env=True).build().agreement.actions == 1

    # As the first release wrote it.
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    samples = dict(np.load(tmp_path / "samples.npz"))
    del samples["outputs"], manifest["action_space"]
    data = bundle_files.npz(samples)
    manifest["sha256"]["samples.npz"] = hashlib.sha256(data).hexdigest()
    (tmp_path / "samples.npz").write_bytes(data)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert open_worker(tmp_path, no_env=True).build(2).agreement.actions == 1


def test_a_batch_that_would_fill_the_memory_is_refused(monkeypatch):
    monkeypatch.setattr("rleval.pipeline.network_loop.MAX_BATCH_BYTES", 1600)
    with pytest.raises(BadInput, match=r"--batch-size 101 (.*\n)*.* 100 or less"):
        open_worker(RELEASED, "forward").build(101)


def test_a_new_bundle_leaves_none_of_the_earlier_ones_files_and_all_others(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "bundle")
    draft = shutil.copytree(INT8, tmp_path / "draft")
    (folder / "policy.c").write_text("my own")
    with pytest.raises(BadInput, match=r"policy\.c would be replaced"):
        move_in(draft, folder, {"sha256": {"policy.c": ""}})
    move_in(draft, folder, bundle.open_bundle(INT8).manifest)
    assert {file.name for file in folder.iterdir()} == {"policy.c", *os.listdir(INT8)}
    assert bundle.open_bundle(folder).precision == "int8"


def test_assumed_spaces_are_not_exported(tmp_path):
    with pytest.raises(BadInput, match="only a guess"):
        export(OPENING / "forward-needs-spaces/PPO_run", tmp_path)


@pytest.mark.parametrize("precision", ["fp32,int8", "tf32"])
def test_export_takes_one_precision_that_a_file_can_have(precision, tmp_path):
    with pytest.raises(BadInput, match="only one of them"):
        rleval.export(EXAMPLES / "cartpole", tmp_path, precision=precision)


def test_inspect_reads_a_bundle_and_names_a_changed_file(tmp_path):
    assert "policy.onnx (int8)" in rleval.render(rleval.inspect(INT8))
    folder = changed(tmp_path)
    (folder / "network.onnx").write_bytes(b"other")
    rleval.inspect(folder).save(tmp_path / "result.json")
    text = rleval.render(rleval.load(tmp_path / "result.json"))
    assert "network.onnx has changed" in text and "float32 [batch, 4]" in text


class Planted:
    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return open, (self.marker, "w")


def rewritten(name, changes):
    """A zip file of the released bundle, with some members put through a function."""
    stream = io.BytesIO()
    with zipfile.ZipFile(RELEASED / name) as old, zipfile.ZipFile(stream, "w") as new:
        for member in old.namelist():
            change = next((f for end, f in changes.items() if member.endswith(end)), bytes)
            new.writestr(member, change(old.read(member)))
    return stream.getvalue()


def test_nothing_in_a_torch_program_is_run_as_code(tmp_path):
    marker = tmp_path / "ran"
    payload, code = pickle.dumps(Planted(marker)), f"open('{marker.as_posix()}', 'w')".encode()
    ignored = {
        "model.pt": lambda _: payload,
        "model.json": lambda text: (
            text.replace(b"Symbol(", code + b" and Symbol(")
            .replace(b'"guards_code": []', b'"guards_code": ["' + code + b'"]')
            .replace(b"inputs_0", b"x=" + code)
        ),
    }
    folder = changed(tmp_path, {"network.pt2": rewritten("network.pt2", ignored)})
    assert open_worker(folder, "forward", "torch").build().agreement.actions == 1

    refused = [
        {
            "weight_0": lambda _: payload,
            "weights_config.json": lambda text: text.replace(
                b'pickle": false', b'pickle": true', 1
            ),
        }
    ]
    for call in (
        b"torch.os.system",
        b"torch.ops.aten.save.default",
        b"torch.ops.aten.from_file.default",
    ):
        refused.append(
            {
                "model.json": lambda text, call=call: text.replace(
                    b"torch.ops.aten.tanh.default", call
                )
            }
        )
    for changes in refused:
        with pytest.raises(Unsupported, match=r"could run any code.\n.*--trust"):
            load_program(rewritten("network.pt2", changes), Target("torch"))
    assert not marker.exists()


class Varied(torch.nn.Module):
    def forward(self, x):
        low, high = x.split(2, 1)
        best, where = high.max(1, keepdim=True)
        masked = torch.where(low > 0, low, -torch.inf).softmax(1).nan_to_num()
        with torch.autocast("cpu", enabled=False):
            rows = torch.arange(x.shape[0] * 2, device=x.device).view(-1, 2)
        picked = x[:, torch.tensor([3, 0])] + rows + where + best
        return [torch.cond(x.sum() > 0, torch.sin, torch.cos, (picked + masked,))]


@pytest.mark.slow
def test_a_torch_program_is_read_as_torch_wrote_it():
    graph = NetworkGraph(Varied(), [Port("x", (4,))], 0)
    loaded = load_program(bundle_files.program(graph), Target("torch"))
    x = torch.randn(3, 4, generator=torch.Generator().manual_seed(0))
    for sign in (1, -1):
        torch.testing.assert_close(loaded(sign * x)[0], graph(sign * x)[0])


def test_arrays_and_models_reach_nothing_outside_the_bundle(tmp_path, monkeypatch):
    stream = io.BytesIO()
    np.savez(stream, obs=np.array([Planted(tmp_path / "ran")], object))
    with pytest.raises(BadInput, match=r"samples\.npz is damaged"):
        open_worker(changed(tmp_path, {"samples.npz": stream.getvalue()}), "forward").build()
    assert not (tmp_path / "ran").exists()

    monkeypatch.chdir(tmp_path)
    model = onnx.load(RELEASED / "network.onnx")
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights")
    folder = changed(tmp_path, {"network.onnx": (tmp_path / "model.onnx").read_bytes()})
    with pytest.raises(BadInput, match="reads weights from other files"):
        open_worker(folder, "forward").build()


@pytest.mark.parametrize(("limit", "cause"), [(1000, "are over the limit"), (10**5, "unpacks to")])
def test_a_bundle_is_bounded_in_size(limit, cause, tmp_path, monkeypatch):
    folder = changed(tmp_path, {"samples.npz": bundle_files.npz({"obs": np.zeros(10**6)})})
    monkeypatch.setattr(bundle, "MAX_BYTES", limit)
    with pytest.raises(BadInput, match=cause):
        BundleSamples(bundle.open_bundle(folder)).of_network()
