"""Run with `pytest -m gpu`. These need a GPU, torch and ONNX Runtime, but no Ray or gymnasium."""

from pathlib import Path

import pytest

import rleval
from rleval.backends.backend import find_backend
from rleval.backends.engine import Target

pytestmark = pytest.mark.gpu
TESTS = Path(__file__).parents[1]
MLP = TESTS / "saved/bundle-1"
BUNDLES = [MLP, *(TESTS / "gpu-bundles" / name for name in ("lstm", "old-stack", "conv"))]


def require(backend, precision="fp32"):
    """What the machine cannot run is skipped with the reason, and so never counts as passed."""
    try:
        find_backend(backend).prepare(Target(backend, "cuda", precision))
    except rleval.BadInput as refusal:
        pytest.skip(str(refusal).splitlines()[0])


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
@pytest.mark.parametrize("backend", ["torch", "torch-compile", "onnx"])
def test_policies_that_share_a_gpu_agree_on_varied_inputs(backend, precision):
    require(backend, precision)
    target = {"backend": backend, "device": "cuda", "precision": precision}
    result = rleval.forward(BUNDLES, batch_size=[1, 64], steps=640, repeats=2, **target)
    assert len(result.runs) == 2 * len(BUNDLES)
    assert "cuda-graphs" in result.runs[0].accelerations
    for run in result.runs:
        assert run.device == "cuda" and run.gpu["name"] and run.gpu["uuid"]
        assert run.agreement.actions >= (0.995 if precision == "fp32" else 0.95)
        assert all(run.seconds[phase] > 0 for phase in ("preprocess", "forward", "postprocess"))
        assert "pinned-memory" in run.accelerations
        assert ("half-weights" in run.accelerations) == (precision == "fp16")


def test_cpu_and_gpu_end_in_one_verdict():
    require("torch")
    result = rleval.forward(MLP, device="cpu,cuda", batch_size="1,8,64,512", steps=5120, repeats=3)
    verdicts = [finding for finding in result.findings if finding.code == "gpu-verdict"]
    assert [len(verdict.evidence["sizes"]) for verdict in verdicts] == [4]


@pytest.mark.parametrize("backend", ["torch", "onnx"])
def test_a_gpu_that_is_not_there_is_refused(backend):
    require(backend)
    with pytest.raises(rleval.BadInput, match="cuda:99"):
        rleval.forward(MLP, backend=backend, device="cuda:99")
