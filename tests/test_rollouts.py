"""Every corpus case acts as it did in the Ray that wrote it, on every path."""

import pytest
from helpers import CORPUS, assert_same_actions, case_input, expected, open_worker, play

CASES = sorted(path.parent.name for path in CORPUS.glob("*/expected.json"))


@pytest.mark.parametrize("backend", ["rllib", "torch", "onnx"])
@pytest.mark.parametrize("case", CASES)
def test_serial_loop_reproduces_the_reference(case, backend):
    path, options = case_input(case)
    reference = expected(case)["rollout"]["actions"]
    worker = open_worker(path, backend=backend, **options)
    assert_same_actions(play(worker, steps=len(reference)).episodes[0].actions, reference)
    if backend != "rllib":
        assert worker.facts["agreement"]["actions"] == 1.0


@pytest.mark.parametrize("backend", ["rllib", "onnx"])
@pytest.mark.parametrize("case", CASES)
def test_batched_loop_reproduces_the_reference(case, backend):
    path, options = case_input(case)
    reference = expected(case)["rollout"]["actions"]
    options["seed"] -= 1  # so that the reference is not in the batch's first row
    worker = open_worker(path, "throughput", backend, **options)
    assert_same_actions(play(worker, envs=2, steps=len(reference)).episodes[1].actions, reference)
