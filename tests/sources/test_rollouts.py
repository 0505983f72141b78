"""Every corpus case acts as it did in the Ray that wrote it, on every path."""

import pytest
from helpers import CORPUS, assert_same_actions, case_input, expected, open_worker, play

from rleval.checkpoint.load import load_checkpoint

CASES = sorted(path.parent.name for path in CORPUS.glob("*/expected.json"))


PATHS = [("latency", "torch"), ("latency", "onnx"), ("throughput", "onnx")]
PATHS += [("latency", "rllib"), ("throughput", "rllib")]
#: The quick tests take one case of each kind.
QUICK = {"new_ppo_pendulum_filter", "new_multi_agent", "old_ppo_lstm", "ray25_tf_ppo_cartpole"}


@pytest.mark.whole_check
@pytest.mark.parametrize(
    "case", [pytest.param(case, marks=() if case in QUICK else pytest.mark.slow) for case in CASES]
)
def test_every_path_reproduces_the_reference(case):
    path, options = case_input(case)
    reference = expected(case)["rollout"]["actions"]
    worker = open_worker(path, **options)
    # One rebuild and one recording serve all paths. RLlib's own come last, since they add hooks.
    for mode, backend in PATHS:
        worker.switch(mode, backend)
        envs = 1 if mode == "latency" else 2
        seed = options["seed"] - (envs - 1)  # so that the reference is in the batch's last row
        samples = play(worker, envs, steps=len(reference), seed=seed)
        assert_same_actions(samples.episodes[envs - 1].actions, reference)
        assert min(samples.ns.values()) >= 0
        assert backend == "rllib" or worker.run.agreement.actions == 1.0


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_every_policy_acts_without_its_env(case):
    path, options = case_input(case)
    options.pop("env", None)
    options.pop("map", None)
    policy = next(iter(load_checkpoint(path).policies))
    worker = open_worker(path, no_env=True, policy=policy, **options)
    assert play(worker, steps=5).steps == 5 and worker.run.agreement.inputs == "synthetic"
