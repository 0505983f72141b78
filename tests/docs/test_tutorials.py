"""Every command and snippet of the README and the tutorials, run in a small form."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml
from helpers import TESTS, invoke, only_on_linux

import rleval

ROOT = TESTS.parent
pytestmark = [pytest.mark.slow, only_on_linux("the pages are written for a Unix shell")]
TEXT = (".py", ".tex", ".yml")
#: Less work, and limits that hold beside the other tests.
LESS_WORK = {
    "latency": "--steps 40 --repeats 3",
    "gate": "--steps 200 --return-episodes 60",
    "delay": "--steps 10 --repeats 1",
    "study": "--steps 40 --repeats 2 --return-episodes 4",
}
LOOSER = {"p99=5ms": "p50=1s", "--fail-if-slower 10": "--fail-if-slower 10000"}
OWN_ENV = """
import gymnasium as gym
from ray import tune

def make(config):
    env = gym.make("CartPole-v1")
    return gym.wrappers.TransformObservation(env, lambda x: {factor} * x, env.observation_space)

tune.register_env("CartPole-v1", make)
"""


@pytest.fixture
def clone(tmp_path, monkeypatch):
    written = shutil.ignore_patterns("results", "study", "bundle", "checks.xml", "result.json")
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=written)
    (tmp_path / "checkpoints").symlink_to(ROOT / "checkpoints")
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    sys.modules.pop("reach_env", None)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


def commands(text):
    return [
        " ".join(line.split()) for line in text.replace("\\\n", "").splitlines() if line.strip()
    ]


def run(line):
    """Returns what it printed. A comment says if it is meant to fail."""
    code = int("# exits 1" in line)
    for strict, loose in LOOSER.items():
        line = line.replace(strict, loose)
    program, *words = shlex.split(line, comments=True)
    if program == "cd":
        return os.chdir(*words)
    if program in ("rleval", "scripts/rleval"):
        less = LESS_WORK.get("gate" if "--fail-if-slower" in words else words[0], "")
        return invoke(*words, *less.split(), code=code).stdout
    if program == "python":
        program = sys.executable
        words += ["--iterations", "1"] * (words == ["train.py"])
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *words], capture_output=True, text=True, input="", timeout=900)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


def follow(name):
    """Runs a tutorial. Its other code must be that of its example's files."""
    page, folder = f"docs/tutorials/{name}.md", ROOT / "examples" / name
    typed = commands("".join(blocks(page, "sh")))
    assert typed[0] == f"cd examples/{name}"
    assert commands((folder / "run.sh").read_text().partition('")"\n')[2]) == typed[1:]
    files = " ".join(
        " ".join(f.read_text().split()) for f in folder.glob("*.*") if f.suffix in TEXT
    )
    for snippet in blocks(page, "(?:python|latex|yaml)"):
        assert " ".join(snippet.split()) in files
    return [run(line) for line in typed][1:]


def test_the_thesis_tutorial(clone):
    _, inspected, studied, *_ = follow("thesis")
    assert "6 trials" in inspected and "2 groups" in inspected and "--import" in inspected
    assert "is_success" in studied
    study = rleval.load("study")
    assert [(group.label, group.n) for group in study.groups if group.comparison] == [
        ("fcnet_hiddens=512x512", 3)
    ] * 2
    assert (clone / "examples/thesis/thesis.pdf").stat().st_size
    assert "undefined" not in (clone / "examples/thesis/thesis.log").read_text("latin-1")


def test_the_deployment_tutorial(clone):
    timed, delayed, exported, verified, on_target, played = follow("deployment")
    assert "passed" in timed and "Choose" in timed and "passed" in on_target
    assert "holds within 10% up to a delay of 1 step (20 ms)" in " ".join(delayed.split())
    assert "policy.onnx" in exported and "passed" in verified
    assert float(played) == 500


def test_the_ci_tutorial_and_its_workflow(clone):
    passed, failed = (" ".join(each.split()) for each in follow("ci"))
    assert "gate on the time passed" in passed and "gate on the return passed" in passed
    assert "gate on the return FAILED: undertrained returns" in failed
    assert len(ElementTree.parse("checks.xml").findall(".//failure")) == 1

    steps = yaml.safe_load((clone / "examples/ci/policy-check.yml").read_text())["jobs"]["check"]
    (command,) = [s["run"] for s in steps["steps"] if s.get("run", "").startswith("rleval")]
    shutil.copytree(ROOT / "checkpoints/cartpole", "old/policy")
    shutil.copytree("smaller", "new/policy")
    summary = run(command.partition(">>")[0])
    assert len(re.findall(r"\| +passed +\|", summary)) == 2
    assert len(ElementTree.parse("checks.xml").findall(".//testcase")) == 2
    assert [check.outcome for check in rleval.load("result.json").checks] == ["passed"] * 2


@pytest.mark.parametrize(("sign", "code"), [(1, 0), (-1, 1)])
def test_the_step_for_an_own_env_catches_a_change_that_breaks_the_env(clone, sign, code):
    for side, factor in (("old", 1), ("new", sign)):
        shutil.copytree(ROOT / "checkpoints/cartpole", clone / side / "policy")
        (clone / side / "my_env.py").write_text(OWN_ENV.format(factor=factor))
    (step,) = yaml.safe_load((clone / "examples/ci/own-env.yml").read_text())
    script = 'rleval() { "$PYTHON" -m rleval "$@"; }\n' + step["run"]
    done = subprocess.run(
        ["bash", "-ec", script.replace("--return-episodes 500", LESS_WORK["gate"])],
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stdout + done.stderr
    assert f"return {'FAILED:' if code else 'passed'}" in " ".join(done.stdout.split())


def test_the_readme(clone):
    first, test, *others = commands("".join(blocks("README.md", "sh")))
    assert re.match(r"onnx takes .* us per action \(median\)", run(first))
    assert others and all("time per action" in run(line) for line in others)
    assert not blocks("README.md", "python")

    # All of the tests are running already, so the scripts get less to do.
    if sys.prefix == str(ROOT / ".venv"):
        quick = ["-n0", "tests/docs/test_pages.py::test_the_flag_tables_are_current"]
        assert b"1 passed" in subprocess.check_output([ROOT / test.split()[0], *quick])
        assert b"rleval" in subprocess.check_output([ROOT / first.split()[0], "--version"])
