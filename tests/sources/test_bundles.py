import json
import os
import random
import re
import shutil
import subprocess
import sys
from functools import partial

import numpy as np
import onnxruntime as ort
import pytest
import tree
from helpers import (
    CORPUS,
    TESTS,
    assert_same_actions,
    case_input,
    expected,
    invoke,
    open_worker,
    play,
    rleval_json,
)

from rleval import BadInput
from rleval.pipeline.export import export_bundle
from rleval.sources.bundle.format import open_bundle
from rleval.sources.bundle.samples import BundleSamples

SAVED = TESTS / "saved/bundle-1"
CASES = [
    "new_action_mask",
    "new_appo_nested",
    "new_dict_tuple_custom",
    "new_dqn_cartpole",
    "new_ppo_lstm",
    "new_ppo_pendulum_filter",
    "new_ppo_pong",
    "new_sac_pendulum",
    "old_appo_nested",
    "old_dqn_frozenlake",
    "old_ppo_filter",
    "ray27_tf_free_std",
    "old_ppo_lstm",
    "old_sac_pendulum",
    "ray1_tf_ppo_pong",
]


def export(case, folder):
    path, options = case_input(case)
    return (
        open_worker(path, "export", **options)
        .apply(partial(export_bundle, folder=folder, checkpoint={}))
        .manifest
    )


@pytest.fixture
def blocked(tmp_path):
    """Environment variables under which these packages cannot be imported."""

    def block(*names):
        (tmp_path / "blocked").mkdir(exist_ok=True)
        for name in names:
            (tmp_path / "blocked" / f"{name}.py").write_text("raise ImportError('not installed')")
        return {"PYTHONPATH": str(tmp_path / "blocked")}

    return block


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_policy_onnx_alone_gives_the_reference_actions(case, tmp_path):
    export(case, tmp_path)
    session = ort.InferenceSession(tmp_path / "policy.onnx", providers=["CPUExecutionProvider"])
    samples, state = (
        dict(np.load(tmp_path / "samples.npz")),
        dict(np.load(tmp_path / "initial_state.npz")),
    )
    names = [output.name for output in session.get_outputs()]
    for step, wanted in enumerate(expected(case)["rollout"]["actions"]):
        feed = {
            i.name: state[i.name] if i.name in state else samples[i.name][step][None]
            for i in session.get_inputs()
        }
        out = dict(zip(names, session.run(None, feed), strict=True))
        state = {name: out[f"next_{name}"] for name in state}
        action = np.concatenate([out[name].ravel() for name in names if name.startswith("action")])
        np.testing.assert_allclose(action, tree.flatten(wanted), atol=1e-3)
    for backend in ("torch", "onnx"):
        assert play(open_worker(tmp_path, "forward", backend), envs=3, steps=2).steps == 6

    wanted = expected(case)["rollout"]["actions"]
    options = case_input(case)[1]
    (episode, *_) = play(open_worker(tmp_path, **options), steps=len(wanted)).episodes
    assert_same_actions(episode.actions, wanted)


@pytest.mark.parametrize(
    ("case", "name"), [("known_cost", "KnownConnector"), ("new_main_classes", "AddGap")]
)
def test_a_custom_connector_is_refused_by_name(case, name, tmp_path):
    with pytest.raises(BadInput, match=name):
        export(case, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "missing"), [("tutorials/deployment.md", ()), ("bundles.md", ("rleval", "onnx"))]
)
def test_the_documented_loops_run_on_a_live_env(page, missing, tmp_path, blocked):
    invoke("export", CORPUS / "new_ppo_lstm", "--out", tmp_path / "bundle")
    text = (TESTS.parent / "docs" / page).read_text()
    code = re.findall(r"```python\n(.*?)```", text, re.S)[0].replace("seed=0", "seed=123")
    environment = os.environ | blocked("ray", "torch", *missing)
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert float(printed) == expected("new_ppo_lstm")["rollout"]["episode_return"]
    assert str(TESTS.parent).encode() not in b"".join(
        f.read_bytes() for f in (tmp_path / "bundle").iterdir()
    )


@pytest.mark.slow
@pytest.mark.parametrize(("first", "missing"), [("torch", ()), ("onnx", ("torch", "tree"))])
def test_forward_on_a_saved_bundle_needs_no_ray(first, missing, blocked):
    flags = ["--precision", "fp32,int8", "--batch-size", 4, "--steps", 40]
    result = rleval_json(
        "forward", SAVED, *flags, env=blocked("ray", "gymnasium", "ale_py", *missing)
    )
    assert result["runs"][0]["backend"] == first, "without torch, the default skips it"
    assert [run["precision"] for run in result["runs"]][-2:] == ["fp32", "int8"]
    assert {run["agreement"]["inputs"] for run in result["runs"]} == {"bundle"}
    assert result["runs"][-1]["agreement"]["samples"] == 400, "not those it was calibrated on"


@pytest.mark.slow
def test_export_keeps_off_other_files(tmp_path):
    (tmp_path / "thesis.tex").write_text("keep")
    assert (
        "holds other files"
        in invoke("export", CORPUS / "old_ppo_lstm", "--out", tmp_path, code=2).stderr
    )
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_newer_bundle_asks_for_an_upgrade(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"bundle_format": 2}))
    with pytest.raises(BadInput, match="newer rleval"):
        open_bundle(tmp_path)


def test_a_damaged_bundle_opens_or_gives_a_named_error(tmp_path):
    folder, rng, refused = shutil.copytree(SAVED, tmp_path / "bundle"), random.Random(0), 0
    for _ in range(100):
        file = folder / rng.choice(
            ["manifest.json", "manifest.json", "samples.npz", "network.onnx"]
        )
        intact = file.read_bytes()
        at = rng.randrange(len(intact))
        file.write_bytes(intact[:at] + rng.choice([b"", b"7" + intact[at + 1 :]]))
        try:
            opened = open_bundle(folder)
            BundleSamples(opened).of_network(), opened.read("network.onnx")
        except BadInput:
            refused += 1
        file.write_bytes(intact)
    assert refused > 60


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "env"), [(["--no-env", "--rate", 500], None), ([], "CartPole-v1")]
)
def test_latency_on_a_saved_bundle_needs_no_ray_or_torch(flags, env, blocked):
    missing = ("ray", "torch", "tree", *(() if env else ("gymnasium", "ale_py")))
    result = rleval_json("latency", SAVED, *flags, "--steps", 30, env=blocked(*missing))
    (run,) = result["runs"]
    assert (run["backend"], run["env"], run["agreement"]["actions"]) == ("onnx", env, 1)
    assert bool(run["deadline"]) == bool(flags)
    assert "skipped" not in [finding["code"] for finding in result["findings"]]
