"""The C files of a bundle: policy.c as a firmware uses it, and selftest.c."""

import json
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from helpers import TESTS, case_input, codes, invoke, invoke_json, open_worker

import rleval
from rleval.backends.c.controller import _meaning
from rleval.backends.c.library import compiler
from rleval.pipeline.export import export_bundle

pytestmark = pytest.mark.slow
STRICT = [*compiler(), "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]
PROGRAM = "a.exe" if sys.platform == "win32" else "a.out"
FILTER, LSTM = "new_ppo_pendulum_filter", "new_ppo_lstm"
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
    FILE *steps = fopen("steps", "rb");
    while (fread(head, sizeof head, 1, steps)) {
        if (!fread(input.observation, sizeof input.observation, 1, steps)) return 1;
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


def export(case, folder, **options):
    path, needs = case_input(case)
    folder.mkdir(exist_ok=True)
    worker = open_worker(path, "export", **needs)
    worker.apply(partial(export_bundle, folder=folder, checkpoint={}, **options))
    return folder


def self_test(folder, *flags, code=0):
    subprocess.run([*STRICT, *flags, "selftest.c", "policy.c", "-lm"], cwd=folder, check=True)
    done = subprocess.run([folder / PROGRAM], capture_output=True)
    assert done.returncode == code, done.stdout
    (folder / "board.json").write_bytes(done.stdout)
    return rleval.load(folder / "board.json")


def assert_reproduces_the_samples(folder):
    (folder / "main.c").write_text(CONTROLLER)
    flags = ["-DREADS_REWARD"] if "reward[1]" in (folder / "policy.h").read_text() else []
    subprocess.run([*STRICT, *flags, "main.c", "policy.c", "-lm"], cwd=folder, check=True)
    samples = np.load(folder / "samples.npz")
    assert samples["first"].sum() > 1
    steps = np.column_stack([samples["first"], samples["reward"], samples["obs"]])
    # A reading that is NaN or infinite is reported, and leaves the episode as it was.
    broken = np.zeros((3, steps.shape[1]))
    broken[:, 2] = np.nan, np.inf, -np.inf
    steps = np.insert(steps, 3, broken, 0).astype(np.float32)
    steps.tofile(folder / "steps")
    done = subprocess.run([folder / PROGRAM], cwd=folder, capture_output=True, check=True)
    status, actions = np.array(done.stdout.split(), float).reshape(-1, 2).T
    assert np.flatnonzero(status).tolist() == [3, 4, 5]
    np.testing.assert_allclose(actions[status == 0], samples["action"].ravel(), atol=1e-4)


def edited(file, pattern, replacement):
    text, count = re.subn(pattern, replacement, file.read_text(), count=1)
    assert count
    file.write_text(text)


@pytest.mark.parametrize("case", [FILTER, LSTM])
def test_policy_c_acts_as_rllib_and_the_self_test_can_tell(case, tmp_path):
    assert_reproduces_the_samples(export(case, tmp_path))
    (run,) = self_test(tmp_path).runs
    assert run.agreement.actions == 1 and run.agreement.samples >= 100
    action = run.latency_us["action"]
    assert run.intervals["action_p50_us"].low <= action.p50 <= action.max
    assert sum(run.seconds.values()) == pytest.approx(action.mean * run.steps / 1e6, rel=1e-3)

    intact = (tmp_path / "policy.c").read_text()
    edited(tmp_path / "policy.c", r"(weights\d+\[\d+\] ALIGNED = \{\s*)", r"\g<1>0.5f + ")
    failed = self_test(tmp_path, code=1)
    assert not failed.runs and "does not act here as RLlib did" in failed.error
    if case == LSTM:
        (tmp_path / "policy.c").write_text(intact.replace("*state = next;", ""))
        assert "first in step 1." in self_test(tmp_path, code=1).error


def test_a_board_supplies_its_clock_and_its_result_compares(tmp_path):
    export("new_ppo_cartpole", tmp_path)
    assert_reproduces_the_samples(tmp_path)
    # Each step takes 40 us of a counter that wraps, and a reading of it 0.1 us.
    (tmp_path / "board.h").write_text("extern unsigned counter;\n")
    edited(tmp_path / "policy.c", r"\*state = next;", "*state = next; counter += 400;")
    edited(tmp_path / "policy.c", "$", "unsigned counter = 4294000000u;")
    board = ["-O0", "-include", "board.h", '-DSELFTEST_MACHINE="my \\"board\\""']
    edited(
        tmp_path / "policy.c",
        r"evaluate\(1,",
        "if (counter < 4294090000u && counter > 4e9) evaluate(1,",
    )

    fine = self_test(
        tmp_path, *board, "-DSELFTEST_NOW()=counter++", "-DSELFTEST_TICKS_PER_SECOND=1e7"
    )
    action = fine.runs[0].latency_us["action"]
    assert (action.p50, action.p99, action.max) == pytest.approx([40.1] * 3), (
        "nothing is subtracted"
    )
    assert codes(fine) == ["selftest"] and 'my "board"' in str(fine)
    (tmp_path / "board.json").rename(saved := tmp_path / "fine.json")
    invoke("report", saved, "--budget", "p99=50us")
    invoke("report", saved, "--budget", "p99=30us", code=1)
    invoke("compare", saved, saved, "--metric", "p99", "--fail-if-slower", 10)

    in_ms = ["-DSELFTEST_NOW()=(counter++ / 5000)", "-DSELFTEST_TICKS_PER_SECOND=1000"]
    edited(tmp_path / "selftest.c", r"    check\(\);", "    check(); counter = 0;")
    coarse = self_test(tmp_path, *board, *in_ms)
    action = coarse.runs[0].latency_us["action"]
    assert action.p50 == pytest.approx(80, rel=0.02) and action.p99 is None
    assert codes(coarse) == ["selftest", "timed-in-batches"]

    (change,) = invoke_json("compare", tmp_path / "fine.json", tmp_path / "board.json")[
        "comparisons"
    ]
    assert change["verdict"] == "slower" and change["ratio"] == pytest.approx(2, rel=0.03)
    for form in ("table", "html", "csv"):
        assert "c-native" in invoke("report", tmp_path / "board.json", "--format", form).stdout
    stopped = ["-DSELFTEST_NOW()=0", "-DSELFTEST_TICKS_PER_SECOND=1"]
    assert "clock does not run" in self_test(tmp_path, *board[1:], *stopped, code=2).error


TWO_POLICIES = """
#include "arm/policy.h"
#include "leg/policy.h"

int test_arm(void), test_leg(void);
typedef char sizes_are_right[sizeof(arm_state) == ARM_STATE_BYTES ? 1 : -1];

int main(void) { return LEG_WEIGHT_BYTES < 1 || test_arm() || test_leg(); }
"""


def test_two_prefixed_policies_run_in_one_program(tmp_path):
    path, options = case_input(LSTM)
    rleval.export(path, tmp_path / "arm", c_prefix="arm", **options)
    export("new_action_mask", tmp_path / "leg", c_prefix="leg")
    for name in ("arm", "leg"):
        self_test_of = [
            f"-DSELFTEST_MAIN=test_{name}",
            "-c",
            f"{name}/selftest.c",
            "-o",
            f"{name}.o",
        ]
        subprocess.run([*STRICT, *self_test_of], cwd=tmp_path, check=True)
    (tmp_path / "main.c").write_text(TWO_POLICIES)
    sources = ["main.c", "arm.o", "leg.o", "arm/policy.c", "leg/policy.c", "-lm"]
    subprocess.run([*STRICT, *sources], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / PROGRAM], text=True)
    results = map(json.loads, re.split(r'(?=\{"schema")', printed)[1:])
    assert [each["runs"][0]["label"] for each in results] == ["arm", "leg"]

    for flag in ("-ffast-math", "-Ofast", "-ffinite-math-only"):
        done = subprocess.run(
            [*STRICT, flag, "-E", "arm/policy.c"], cwd=tmp_path, capture_output=True
        )
        assert done.returncode and b"Fast math removes" in done.stderr


@pytest.mark.parametrize("prefix", ["left-arm", "2", "_x", "a" * 26, "a b", "é"])
def test_a_prefix_must_be_a_name_in_c(prefix, tmp_path):
    done = invoke(
        "export", TESTS / "corpus" / LSTM, "--out", tmp_path, "--c-prefix", prefix, code=2
    )
    assert "cannot start a name in C" in done.stderr


def test_the_header_says_which_key_each_field_holds(tmp_path):
    header = (export("new_action_mask", tmp_path) / "policy.h").read_text()
    keys = re.findall(r'float (observation_\d)\[5\]; /\* the key "(\w+)"', header)
    assert keys == [("observation_0", "action_mask"), ("observation_1", "observations")]


def test_no_key_can_end_its_comment():
    meaning = _meaning("observation", "obs.a*/b??/\n\u00e9")
    assert meaning.startswith('the key "a<2A><2F>b<3F><3F><2F><A><E9>"')


def test_the_self_test_builds_after_a_header_that_includes_the_systems(tmp_path):
    folder = export(FILTER, tmp_path)
    (folder / "board.h").write_text('#include <stdio.h>\n#define SELFTEST_MACHINE "my board"\n')
    assert self_test(folder, "-include", "board.h").machine["cpu"] == "my board"


def test_a_number_that_is_no_choice_gives_no_action(tmp_path):
    folder = export("old_dqn_frozenlake", tmp_path)
    (folder / "main.c").write_text(CONTROLLER)
    steps = np.zeros(4, [("head", np.float32, 2), ("observation", np.int64)])
    steps["head"], steps["observation"] = 1, [15, 16, -1, 0]
    steps.tofile(folder / "steps")
    subprocess.run([*STRICT, "main.c", "policy.c", "-lm"], cwd=folder, check=True)
    printed = subprocess.check_output([folder / PROGRAM], cwd=folder, text=True)
    assert [line[0] for line in printed.splitlines()] == list("0110")
