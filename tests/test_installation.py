"""rleval installs beside the user's libraries, and says when those are not the tested ones."""

import runpy

from helpers import TESTS
from packaging.requirements import Requirement

from evaluator import installation

SETUP = runpy.run_path(str(TESTS.parent / "setup.py"))


def requirements(installed, bundles_only=False):
    lines = SETUP["adapted"](SETUP["declared"](), installed, bundles_only)
    return {wanted.name: wanted for wanted in map(Requirement, lines)}


def test_an_empty_environment_gets_all_that_the_headline_needs():
    wanted = requirements({})
    assert wanted.keys() >= {"torch", "ale-py", "opencv-python-headless", "onnxruntime"}
    assert wanted["ray"].extras == {"rllib"}
    for minor in range(40, 70):
        version = f"2.{minor}.1"
        assert (version in wanted["ray"].specifier) == installation.is_tested_ray(version)


def test_the_users_libraries_are_left_as_they_are():
    installed = {"ray": "2.49.2", "gymnasium": "1.2.0", "torch": "2.99.0+cu130", "numpy": "1.26.4"}
    wanted = requirements(installed | {"onnxruntime-gpu": "1.22", "opencv-python": "4.10"})
    assert not wanted.keys() & {"torch", "onnxruntime", "opencv-python-headless"}
    assert not wanted["ray"].extras and "2.0" not in wanted["numpy"].specifier
    assert all(v in wanted[name].specifier for name, v in installed.items() if name in wanted)
    assert "onnxruntime-gpu" not in requirements({"onnxruntime": "1.22"})


def test_a_machine_for_bundles_gets_no_training_library():
    wanted = requirements({}, bundles_only=True)
    assert "onnxruntime" in wanted and not wanted.keys() & {"ray", "torch", "gymnasium", "ale-py"}


def test_an_untested_ray_is_named_as_the_likely_cause_of_an_error(monkeypatch):
    assert installation.fix_for_untested_ray() is None
    monkeypatch.setattr(installation, "installed_versions", lambda _: {"ray": "2.30.0"})
    assert "installed Ray 2.30.0" in installation.fix_for_untested_ray()
