import shutil

import pandas as pd
import pytest
import torch
from helpers import CORPUS, TESTS, invoke, words_typed

import rleval
from rleval.api.studying import command as studies

FLAGS = {"backend": "onnx", "workers": 0, "batch_size": "1,4", "steps": 64, "repeats": 2}


@pytest.mark.slow
def test_a_study_resumes_and_carries_on_past_a_failed_cell(tmp_path, monkeypatch):
    good, bad, out = CORPUS / "new_ppo_cartpole", tmp_path / "empty", tmp_path / "my study"
    bad.mkdir()
    measure = studies.measure

    def interrupt_the_second(mode, *arguments):
        if mode.name == "throughput":
            raise KeyboardInterrupt
        return measure(mode, *arguments)

    monkeypatch.setattr(studies, "measure", interrupt_the_second)
    with pytest.raises(KeyboardInterrupt):
        rleval.study([good, bad], out, **FLAGS)
    (first,) = out.glob("results/new*")
    measured = first.read_bytes()
    monkeypatch.setattr(studies, "measure", measure)

    done = invoke(*words_typed((out / "command.txt").read_text())[1:], code=1)
    assert "3 of 6 measurements failed" in done.stderr and first.read_bytes() == measured
    table = pd.read_csv(out / "results.csv")
    assert table.status.tolist() == ["complete"] * 4 + ["partial"] * 3
    assert (table.steps_per_s[:4] > 0).all()
    assert "FAILED" in (out / "report.html").read_text()
    assert all(
        "tabular" in (out / f"tables/{mode}.tex").read_text()
        for mode in ("latency", "throughput", "forward")
    )
    drawn = {file.stem for file in out.glob("figures/*.pdf")}
    assert drawn == {file.stem for file in out.glob("figures/*.png")}
    assert "new-ppo-cartpole-forward-batch-size" in drawn
    assert "new-ppo-cartpole-throughput-scaling" not in drawn, "it would be a single point"

    with pytest.raises(rleval.BadInput, match="other flags"):
        rleval.study([good], out, **FLAGS | {"steps": 65})


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.usefixtures("no_figures")
def test_a_study_without_its_gpu_fails_but_keeps_the_cpu_runs(tmp_path):
    with pytest.raises(rleval.RunFailed) as failure:
        rleval.study(
            CORPUS / "new_ppo_cartpole", tmp_path, device="cpu,cuda", only="forward", **FLAGS
        )
    (cell,) = failure.value.result.details["cells"]
    assert cell["status"] == "failed" and "--device cuda" in cell["error"]
    assert [run.device for run in rleval.load(tmp_path / cell["file"]).runs] == ["cpu", "cpu"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_so_does_one_beside_the_cpu_build_of_onnx_runtime(tmp_path, monkeypatch, inline_workers):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    flags = FLAGS | {"backend": "onnx", "device": "cpu,cuda", "only": "forward"}
    with pytest.raises(rleval.RunFailed) as failure:
        rleval.study(TESTS / "saved/bundle-1", tmp_path, **flags)
    (cell,) = failure.value.result.details["cells"]
    assert "the CPU build" in cell["error"]
    assert {run.device for run in rleval.load(tmp_path / cell["file"]).runs} == {"cpu"}


@pytest.mark.slow
@pytest.mark.usefixtures("no_figures")
def test_a_study_that_a_release_finished_still_resumes(tmp_path, monkeypatch):
    out = shutil.copytree(TESTS / "saved/study-1", tmp_path / "study")
    shutil.copytree(CORPUS / "new_ppo_cartpole/checkpoint", tmp_path / "cartpole")
    before = {file: file.read_bytes() for file in (out / "results").iterdir()}
    monkeypatch.setattr(studies, "measure", lambda *_: pytest.fail("measured again"))
    assert rleval.study(tmp_path / "cartpole", out, **FLAGS).status == "complete"
    assert {file: file.read_bytes() for file in (out / "results").iterdir()} == before
