"""Logged observations and env configs are checked when they come in, and saved whole."""

import json
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import CORPUS, EXAMPLES, TESTS, codes, invoke, open_worker, play

import rleval
from rleval import BadInput
from rleval.report.plots import overview, scatter
from rleval.report.plots.drawing import Figure

INPUTS, BUNDLE = TESTS / "cases/inputs", TESTS / "saved/bundle-1"
CARTPOLE, PONG = CORPUS / "new_ppo_cartpole/checkpoint", EXAMPLES / "pong"
TRACK = {"imports": INPUTS / "track_env.py", "env": "track_env:Track"}
QUICK = {"steps": 20, "repeats": 1}
pytestmark = pytest.mark.usefixtures("inline_workers")


def test_frames_far_outside_the_space_are_refused_with_both_ranges(tmp_path):
    with pytest.raises(BadInput, match=r"from \d+ to 2\d\d, and .* space from -1 to 1"):
        rleval.export(
            PONG, tmp_path / "b", precision="int8", observations=INPUTS / "pong_uint8.npz"
        )
    assert not (tmp_path / "b").exists()


def test_observations_a_little_outside_the_space_are_a_finding(tmp_path):
    np.savez(tmp_path / "log.npz", obs=np.array([[0, 0, 0, 0], [5, 0, 0, 0]] * 5, np.float32))
    worker = open_worker(CARTPOLE, observations=tmp_path / "log.npz")
    assert "outside-space" in [note.code for note in worker.notes]


def test_agreement_on_a_single_action_says_that_it_proves_little(tmp_path):
    np.savez(tmp_path / "log.npz", obs=np.tile(np.float32([0, 0, 0.2, 1]), (40, 1)))
    result = rleval.latency(BUNDLE, observations=tmp_path / "log.npz", **QUICK)
    assert "one-action" not in codes(result), "a bundle is checked on its own samples"
    flags = {"observations": tmp_path / "log.npz", "backend": "torch"}
    assert "one-action" in codes(rleval.latency(CARTPOLE, **flags, **QUICK))


@pytest.mark.slow
def test_an_export_on_logged_frames_keeps_the_env_and_its_wrappers(tmp_path):
    rleval.export(PONG, tmp_path, observations=INPUTS / "pong_float.npz")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert "Pong" in manifest["env"] and "MaxAndSkipEnv" in str(manifest["env_wrappers"])
    with pytest.raises(BadInput, match="far outside"):
        open_worker(tmp_path, observations=INPUTS / "pong_uint8.npz")


@pytest.mark.parametrize(
    ("file", "named"), [(INPUTS / "cartpole_inf.npz", "cartpole_inf.npz"), ("", "--observations")]
)
def test_unusable_observations_name_the_file_or_the_flag(file, named):
    assert named in invoke("latency", BUNDLE, "--observations", file, code=2).stderr


def test_a_million_logged_rows_take_about_their_size_once(tmp_path):
    rows = np.random.default_rng(0).uniform(-0.2, 0.2, (10**6, 4)).astype(np.float32)
    np.savez(tmp_path / "log.npz", obs=rows)
    rleval.latency(BUNDLE, no_env=True, **QUICK)  # so that no import counts
    tracemalloc.start()
    try:
        rleval.latency([BUNDLE] * 3, observations=tmp_path / "log.npz", **QUICK)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * rows.nbytes


@pytest.mark.slow
def test_a_long_list_in_the_env_config_is_saved_whole(tmp_path):
    rleval.export(CARTPOLE, tmp_path, env_config=f"@{INPUTS / 'ones.json'}", **TRACK)
    (episode,) = play(open_worker(tmp_path, imports=TRACK["imports"]), episodes=1).episodes
    assert episode.total_reward == pytest.approx(episode.steps)


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_study_measures_again_when_a_long_list_changes(tmp_path):
    flags = TRACK | {"only": "latency", "backend": "rllib", "episodes": 1, "repeats": 1}
    returns = [
        rleval.study(CARTPOLE, tmp_path, env_config=f"@{INPUTS / name}", **flags).runs[0]
        for name in ("ones.json", "twos.json")
    ]
    assert returns[1].mean_return.value == 2 * returns[0].mean_return.value


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_return_from_cut_episodes_is_marked_wherever_a_study_shows_it(tmp_path):
    flags = {"episodes": 3, "max_episode_steps": 50, "repeats": 2, "backend": "onnx"}
    result = rleval.study([BUNDLE, BUNDLE], tmp_path, only="latency", **flags)
    assert result.runs[0].mean_return.value == 50 and "cut" in rleval.render(result)
    assert pd.read_csv(tmp_path / "results.csv").mean_return_cut.tolist() == [3, 3]
    scatter.returns(figure := Figure(), result)
    assert sum("episodes cut" in text.get_text() for text in figure.axes[0].texts) == 2
    overview.overview(figure := Figure(), result)
    assert figure.axes[1].get_xlabel() == "Mean return (episodes cut)"
    for file in (tmp_path / "report.html", *tmp_path.glob("tables/*.tex")):
        text = file.read_text()
        assert "cut" in text or "eturn" not in text, file.name


@pytest.mark.parametrize(
    ("keywords", "message"),
    [({"trust": "false"}, "trust"), ({"backends": "onnx"}, "[Dd]id you mean.*backend")],
)
def test_a_keyword_is_not_guessed_at(keywords, message):
    with pytest.raises((BadInput, TypeError), match=message):
        rleval.latency(CARTPOLE, **keywords)


def test_a_bundle_is_not_profiled_in_an_env_that_it_would_ignore():
    assert "--env" in invoke("profile", BUNDLE, "--env", "NoSuchEnv", code=2).stderr


def test_inspect_gives_a_bundle_as_csv():
    assert len(invoke("inspect", BUNDLE, "--format", "csv").stdout.splitlines()) > 1


def test_an_int8_bundle_has_the_same_parameters_in_inspect_and_in_forward():
    path = TESTS / "saved/3fdf8da/bundle-int8"
    timed = rleval.forward(path, batch_size=1, **QUICK).runs[0].model.parameters
    assert rleval.inspect(path / "network.onnx").details["network"]["parameters"] == timed


@pytest.mark.slow
def test_a_script_keeps_its_matplotlib_settings_and_resumes_a_study_of_its_own_env(tmp_path):
    script = f"""
import os, sys, rleval
from gymnasium.envs.classic_control import CartPoleEnv
class Own(CartPoleEnv):
    KINDS = {{"left", "right", "up", "down"}}
    def __init__(self, config=None):
        super().__init__()
rleval.study({str(BUNDLE)!r}, "study", env=Own, only="latency", steps=20, repeats=1)
print("MPLCONFIGDIR" in os.environ, "matplotlib" in sys.modules)
"""
    (tmp_path / "script.py").write_text(script)
    saved = []
    for hash_seed in ("1", "2"):
        variables = {k: v for k, v in os.environ.items() if k != "MPLCONFIGDIR"}
        variables |= {"PYTHONHASHSEED": hash_seed, "XDG_CACHE_HOME": os.environ["RLEVAL_CACHE"]}
        printed = subprocess.check_output(
            [sys.executable, "script.py"], cwd=tmp_path, env=variables
        )
        assert printed.split() == [b"False", b"True"]
        saved.append({file: file.read_bytes() for file in tmp_path.glob("study/results/*")})
    assert saved[0] == saved[1]
