"""Run with `pytest -m gpu`. These need a GPU, the saved bundle, torch and ONNX Runtime."""

from pathlib import Path

import pytest

import evaluator

pytestmark = pytest.mark.gpu
BUNDLE = Path(__file__).parent / "saved/bundle-1"


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
@pytest.mark.parametrize("backend", ["torch", "torch-compile", "onnx"])
def test_the_gpu_agrees_on_varied_inputs(backend, precision):
    result = evaluator.forward(
        BUNDLE,
        backend=backend,
        device="cuda",
        precision=precision,
        batch_size=[1, 64],
        steps=6400,
        repeats=2,
    )
    for run in result.runs:
        assert run.device == "cuda" and run.gpu["name"] and run.gpu["memory_used_mb"] > 0
        assert run.agreement.actions >= (0.995 if precision == "fp32" else 0.95)
        assert all(run.seconds[phase] > 0 for phase in ("preprocess", "forward", "postprocess"))


def test_cpu_and_gpu_end_in_a_verdict():
    result = evaluator.forward(
        BUNDLE, device="cpu,cuda", batch_size="1,8,64,512", steps=5120, repeats=3
    )
    verdicts = [finding for finding in result.findings if finding.code == "gpu-verdict"]
    assert [len(verdict.evidence["sizes"]) for verdict in verdicts] == [4, 4]


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_a_gpu_that_is_not_there_is_refused(backend):
    with pytest.raises(evaluator.BadInput, match="cuda:99"):
        evaluator.forward(BUNDLE, backend=backend, device="cuda:99")
