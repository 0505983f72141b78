"""--backend c acts as RLlib does."""

import os

import pytest
from helpers import (
    EXAMPLES,
    TESTS,
    assert_same_actions,
    case_input,
    expected,
    open_worker,
    play,
    rleval_json,
)

from rleval.backends.backend import find_backend
from rleval.backends.engine import Target
from rleval.messages.errors import Unsupported

#: One case for each kind of work in a graph.
CASES = [
    "new_action_mask",
    "new_appo_nested",
    "new_dqn_cartpole",
    "new_multi_agent",
    "old_dqn_frozenlake",
    "old_multi_agent_custom",
    "old_ppo_lstm",
    "ray27_tf_free_std",
]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_batch_reproduces_the_reference(case):
    path, options = case_input(case)
    reference = expected(case)["rollout"]["actions"]
    worker = open_worker(path, "throughput", "c", **options)
    samples = play(worker, 7, steps=len(reference), seed=options["seed"] - 1)
    assert_same_actions(samples.episodes[1].actions, reference)
    assert worker.run.agreement.actions == 1.0


@pytest.mark.slow
def test_it_explores_as_onnx_does():
    worker = open_worker(EXAMPLES / "cartpole", backend="c", explore=True)
    actions = play(worker, steps=100).episodes[0].actions
    worker.switch("latency", "onnx")
    assert play(worker, steps=100).episodes[0].actions == actions


@pytest.mark.slow
def test_a_bundle_runs_without_torch(tmp_path):
    (tmp_path / "torch.py").write_text("raise ImportError('not installed')")
    flags = "--backend", "c", "--batch-size", 5, "--steps", 50, "--repeats", 1
    environment = {"PYTHONPATH": f"{tmp_path}{os.pathsep}{TESTS.parent}"}
    (run,) = rleval_json("forward", TESTS / "saved/bundle-1", *flags, env=environment)["runs"]
    assert (run["backend"], run["agreement"]["actions"]) == ("c", 1.0)


@pytest.mark.slow
def test_convolutions_are_refused():
    path, options = case_input("ray27_tf2_vision")
    with pytest.raises(Unsupported, match="it has convolutions"):
        open_worker(path, backend="c", **options).build()


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (Target("c", device="cuda"), "CPU only"),
        (Target("c", threads=2), "one thread"),
        (Target("c", precision="int8"), "int8"),
    ],
)
def test_it_says_what_it_cannot_run(target, cause):
    assert cause in find_backend("c").why_not(target).cause
