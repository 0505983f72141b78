"""--backend c acts as RLlib does, and so does the policy.c that a bundle ships."""

import subprocess
from functools import partial

import numpy as np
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

from evaluator.backends.backend import find_backend
from evaluator.backends.engine import Target
from evaluator.messages.errors import Unsupported
from evaluator.pipeline.export import export_bundle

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
#: Reads "first, reward, observation" rows of floats, and prints each step's status and action.
CONTROLLER = """
#include <stdio.h>
#include "policy.h"

int main(void)
{
    policy_state state;
    policy_input input;
    policy_output output;
    float head[2];
    while (fread(head, sizeof head, 1, stdin)) {
        if (!fread(input.observation, sizeof input.observation, 1, stdin)) return 1;
#ifdef READS_REWARD
        input.reward[0] = head[1];
#endif
        if (head[0]) policy_reset(&state);
        printf("%d", policy_step(&state, &input, &output));
        printf(" %.9g\\n", (double)output.action[0]);
    }
    return 0;
}
"""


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
    environment = {"PYTHONPATH": f"{tmp_path}:{TESTS.parent}"}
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


@pytest.mark.slow
@pytest.mark.parametrize("case", ["new_ppo_cartpole", "new_ppo_pendulum_filter", "new_ppo_lstm"])
def test_policy_c_reproduces_the_samples_of_its_bundle(case, tmp_path):
    path, options = case_input(case)
    worker = open_worker(path, "export", **options)
    worker.apply(partial(export_bundle, folder=tmp_path, checkpoint={}))

    (tmp_path / "main.c").write_text(CONTROLLER)
    command = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]
    if "reward[1]" in (tmp_path / "policy.h").read_text():
        command.append("-DREADS_REWARD")
    subprocess.run([*command, "main.c", "policy.c", "-lm"], cwd=tmp_path, check=True)

    samples = np.load(tmp_path / "samples.npz")
    assert samples["first"].sum() > 1
    steps = np.column_stack([samples["first"], samples["reward"], samples["obs"]])
    # A reading that is NaN is reported, and leaves the episode as it was.
    steps = np.insert(steps, 3, [0, 0, *[np.nan] * samples["obs"].shape[1]], 0).astype(np.float32)
    done = subprocess.run(
        [tmp_path / "a.out"], input=steps.tobytes(), capture_output=True, check=True
    )
    status, actions = np.array(done.stdout.split(), float).reshape(-1, 2).T
    assert np.flatnonzero(status).tolist() == [3]
    np.testing.assert_allclose(np.delete(actions, 3), samples["action"].ravel(), atol=1e-4)
