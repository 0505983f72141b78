"""rleval installs beside the user's libraries, and says when those are missing or untested."""

import subprocess
import sys
from importlib import metadata

import pytest
from helpers import EXAMPLES, TESTS, run_rleval
from packaging.requirements import Requirement

import rleval
from rleval.system import installation

BUNDLE = TESTS / "saved/bundle-1"


def requirements(extra=""):
    """By name: those of the installed package, with its own extras spelled out."""
    found = {}
    for wanted in map(Requirement, metadata.requires("rleval")):
        if not (wanted.marker.evaluate({"extra": extra}) if wanted.marker else not extra):
            continue
        if wanted.name != "rleval":
            found[wanted.name] = wanted
            continue
        for own in wanted.extras:
            found |= requirements(own)
    return found


def test_a_users_own_evaluator_py_is_not_in_the_way(tmp_path):
    (tmp_path / "evaluator.py").write_text("class Evaluator: pass")
    (tmp_path / "train.py").write_text(
        f"import rleval; from evaluator import Evaluator; print(rleval.inspect({str(BUNDLE)!r}))"
    )
    printed = subprocess.check_output([sys.executable, "train.py"], cwd=tmp_path, text=True)
    assert "policy.onnx" in printed
    assert metadata.distribution("rleval").read_text("top_level.txt").split() == ["rleval"]


def test_an_empty_environment_gets_all_that_the_headline_needs():
    wanted = requirements("all")
    assert wanted.keys() >= {"torch", "ale-py", "opencv-python-headless", "onnxruntime"}
    assert wanted["ray"].extras == {"rllib"} and "onnxruntime-gpu" not in wanted
    for minor in range(40, 70):
        version = f"2.{minor}.1"
        assert (version in wanted["ray"].specifier) == installation.is_tested_ray(version)


def test_a_plain_install_asks_for_none_of_the_users_libraries():
    wanted = requirements()
    assert not [n for n in wanted if n.startswith(("ray", "torch", "gym", "onnxruntime", "opencv"))]
    assert "1.26.4" in wanted["numpy"].specifier


@pytest.mark.parametrize(("extra", "build"), [("cpu", "onnxruntime"), ("gpu", "onnxruntime-gpu")])
def test_a_machine_for_bundles_gets_one_runtime_and_no_training_library(extra, build):
    assert list(requirements(extra)) == [build]


def test_results_do_not_name_the_version_that_two_releases_had():
    assert rleval.__version__ != "0.1.0"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("library", "arguments", "command"),
    [
        ("onnxruntime", ["latency", BUNDLE, "--no-env"], "pip install onnxruntime`"),
        ("gymnasium", ["latency", BUNDLE], "pip install gymnasium"),
        ("torch", ["forward", BUNDLE, "--backend", "torch"], "pip install torch"),
        ("ray", ["throughput", BUNDLE, "--workers", 1], 'pip install "ray[rllib]>=2.49,<2.62"'),
        ("ray", ["latency", EXAMPLES / "cartpole"], 'pip install "ray[rllib]>=2.49,<2.62" torch'),
    ],
)
def test_a_missing_library_gets_the_command_that_installs_it(library, arguments, command, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules[{library!r}] = None")
    assert command in run_rleval(*arguments, code=2, env={"PYTHONPATH": tmp_path}).stderr


def test_of_two_versions_on_the_path_the_first_is_named(tmp_path, monkeypatch):
    (tmp_path / "ray-2.55.1.dist-info").mkdir()
    (tmp_path / "ray-2.55.1.dist-info/METADATA").write_text("Name: ray\nVersion: 2.55.1\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert installation.installed_versions("ray", "absent") == {"ray": "2.55.1"}


def test_an_untested_ray_is_named_as_the_likely_cause_of_an_error(monkeypatch):
    assert installation.fix_for_untested_ray() is None
    monkeypatch.setattr(installation, "installed_versions", lambda _: {"ray": "2.30.0"})
    assert "installed Ray 2.30.0" in installation.fix_for_untested_ray()
