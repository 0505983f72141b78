"""What scripts/gpu-check concludes."""

import importlib
import time
import zipfile
from types import SimpleNamespace

import pytest
from helpers import TESTS

import rleval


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


def test_a_software_adapter_is_no_checked_gpu(script):
    assert script.conclude([script.Outcome(script.SOFTWARE, "", "passed", 0, "")])[0] == 2


@pytest.mark.slow
def test_without_a_gpu_its_checks_are_not_run(script, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PYTHONPATH", str(TESTS.parent))
    steps = script.plan(script.Checks(tmp_path, tmp_path, time.monotonic() + 300), ["cuda"])
    outcomes = [script.attempt(*step) for step in steps]
    assert {outcome.status for outcome in outcomes} == {"not run"}
    assert all("--device cuda cannot be used" in outcome.detail for outcome in outcomes)


@pytest.mark.parametrize("seconds", [0, 0.01], ids=["before its start", "while it runs"])
def test_a_check_that_runs_out_of_time_fails(script, seconds, tmp_path):
    checks = script.Checks(tmp_path, tmp_path, time.monotonic() + seconds)
    late = script.attempt("cuda", "sweep", checks.sweep_network)
    assert late.status == "FAILED" and "--minutes" in late.detail
    assert script.conclude([script.Outcome("cuda", "", "passed", 0, ""), late])[0] == 1


def test_one_archive_holds_every_result(script, tmp_path):
    (tmp_path / "sweep.json").write_text("{}")
    for status in ("not run", "passed"):
        script.save([script.Outcome("cuda", "sweep", status, 0, "")], tmp_path)
    with zipfile.ZipFile(tmp_path / script.ARCHIVE) as archive:
        assert archive.namelist() == ["report.json", "report.txt", "sweep.json"]
        assert archive.read("report.txt").startswith(b"passed")


def test_the_stopwatch_makes_a_few_calls_at_any_batch_size(script):
    stopwatch, calls = importlib.import_module("clocks"), []
    engine = SimpleNamespace(
        batch=16, inputs={}, load=len, compute=lambda: calls.append(1), fetch=list
    )
    stopwatch.rleval_us(engine)
    assert len(calls) == stopwatch.CALLS


@pytest.mark.slow
def test_the_sweeps_network_is_a_bundle_that_forward_runs(script, tmp_path):
    importlib.import_module("atari").write_bundle(tmp_path / "atari")
    runs = rleval.forward(tmp_path / "atari", batch_size=2, steps=4, repeats=1).runs
    assert [(run.backend, run.agreement.actions) for run in runs] == [("torch", 1), ("onnx", 1)]
