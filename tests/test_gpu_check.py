"""What scripts/gpu-check concludes."""

import importlib
import time

import pytest
from helpers import TESTS


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(TESTS.parent / "scripts/gpu_check")
    return importlib.import_module("main")


@pytest.mark.parametrize(
    ("cpu", "gpu", "code"),
    [
        ("passed", "passed", 0),
        ("passed", "FAILED", 1),
        ("FAILED", "not run", 1),
        ("passed", "not run", 2),
    ],
)
def test_only_a_checked_gpu_exits_0(script, cpu, gpu, code):
    outcomes = [script.Outcome("cpu", "", cpu, 0, ""), script.Outcome("cuda", "", gpu, 0, "")]
    got, summary = script.conclude(outcomes)
    assert got == code and ("No GPU was checked" in summary) == (gpu == "not run")


@pytest.mark.slow
def test_without_a_gpu_its_checks_are_not_run(script, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PYTHONPATH", str(TESTS.parent))
    steps = script.plan(script.Checks(tmp_path, tmp_path, time.monotonic() + 300))
    outcomes = [script.attempt(*step) for step in steps if step[0] == "cuda"]
    assert {outcome.status for outcome in outcomes} == {"not run"}
    assert all("--device cuda cannot be used" in outcome.detail for outcome in outcomes)
