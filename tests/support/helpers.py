"""Ways to run rleval: as a user does, as a command in this process, or as one worker in it.

Importing torch and RLlib takes longer than most tests, so take the quickest way that serves.
"""

import contextlib
import dataclasses
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tree
from click.testing import CliRunner

from rleval.api.jobs import make_jobs
from rleval.api.planning import make_setup
from rleval.api.policies import Named
from rleval.backends.backend import find_backend
from rleval.backends.engine import Target
from rleval.cli import main
from rleval.options.reading import read_options
from rleval.options.scenario_table import SCENARIOS, find_scenario
from rleval.runner.repeat import Turn
from rleval.runner.requests import request
from rleval.runner.spec import LoopKey, RunSpec, Setup
from rleval.runner.worker import Worker
from rleval.sources.job import Seat, Subject
from rleval.sources.saved import open_saved

SUPPORT = Path(__file__).parent
TESTS = SUPPORT.parent
CORPUS, EXAMPLES = TESTS / "corpus", TESTS.parent / "checkpoints"
KNOWN = [CORPUS / "known_cost/checkpoint", "--import", CORPUS / "known_cost/user_code.py"]
RLEVAL = [sys.executable, "-P", "-m", "rleval"]


def only_on_linux(reason):
    return pytest.mark.skipif(sys.platform != "linux", reason=reason)


def run_rleval(*args, code=0, env=None, cwd=None):
    """The command in a new Python, with workers that start as a user's do."""
    environment = {**os.environ, **{key: str(value) for key, value in (env or {}).items()}}
    done = subprocess.run(
        [*RLEVAL, *map(str, args)],
        capture_output=True,
        text=True,
        env=environment,
        cwd=cwd,
        timeout=400,
    )
    assert done.returncode == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def rleval_json(*args, **kwargs):
    return json.loads(run_rleval(*args, "--format", "json", **kwargs).stdout)


def invoke(*args, code=0, env=None):
    """The command in this process, with forked workers. It saves several seconds of imports."""
    variables = {key: str(value) for key, value in (env or {}).items()}
    done = CliRunner().invoke(main, list(map(str, args)), env=variables, catch_exceptions=False)
    assert done.exit_code == code, done.stderr
    assert "Traceback" not in done.stderr
    return done


def invoke_json(*args, **kwargs):
    return json.loads(invoke(*args, "--format", "json", **kwargs).stdout)


def codes(result):
    findings = result["findings"] if isinstance(result, dict) else result.to_dict()["findings"]
    return [finding["code"] for finding in findings]


def link(path, folder):
    """Windows lets only some users make one, and Wine pretends to."""
    with contextlib.suppress(OSError):
        path.symlink_to(folder, target_is_directory=True)
    if not path.is_symlink():
        pytest.skip("this system makes no symbolic links")
    return path


def words_typed(line):
    """As this system's shell reads a command that has no quote within a word."""
    return [word.strip('"') for word in shlex.split(line, posix=sys.platform != "win32")]


def expected(case):
    return json.loads((CORPUS / case / "expected.json").read_text())


def case_input(case):
    """The checkpoint's path, and the options that the corpus README says it needs."""
    folder, facts = CORPUS / case, expected(case)
    options = {"seed": facts["rollout"]["reset_seed"]}
    if (folder / "user_code.py").exists():
        options["imports"] = folder / "user_code.py"
    if facts["env"].startswith("Toy"):
        options["imports"] = SUPPORT / "toy_envs.py"
    if case in ("new_main_classes", "new_multi_agent"):
        options["trust"] = True
        if sys.version_info[:2] != (3, 11):
            if case == "new_main_classes":
                pytest.skip("its embedded code runs only on Python 3.11, which saved it")
            options["map"] = ["chaser_*=chaser", "runner_*=runner"]
    if case == "new_rlmodule_only":
        options["env"] = facts["env"]
    return folder / facts.get("best_checkpoint", "checkpoint"), options


class InProcess:
    """A worker. `run` and `notes` are what it last reported, and `source` is what it loaded."""

    def __init__(self, job, setup):
        folder = Path(tempfile.mkdtemp(dir=os.environ["RLEVAL_CACHE"])) / "worker"
        self.job, self.setup, self.built = job, setup, set()
        self._worker = Worker([job], setup, folder, Seat())
        self._keep(self.ask(Worker.load, LoopKey(0, 1), RunSpec(setup).settings()))
        self.source = self._worker.pipelines[0].source

    def _keep(self, ready):
        self.run, self.notes = ready.run, ready.notes
        return ready.run

    def ask(self, method, *args):
        return self._worker.handle(request(method, *args))

    def build(self, size=1):
        self.built.add(size)
        return self._keep(
            self.ask(Worker.build, LoopKey(0, size), RunSpec(self.setup, size=size).settings())
        )

    def switch(self, mode, backend):
        """Go on with the loaded policy in another scenario and on another backend."""
        self.setup, self.built = make_setup(find_scenario(mode), Target(backend)), set()
        pipeline = self._worker.pipelines[0]
        self._worker.setup = pipeline.runtime = self.setup
        self.source._loading = dataclasses.replace(self.source._loading, runtime=self.setup)
        pipeline.target = self.setup.target

    def apply(self, step):
        return self.ask(Worker.apply, LoopKey(0, 1), step)

    def whole_episode(self):
        return self.ask(
            Worker.whole_episodes, LoopKey(0, 1), dataclasses.replace(self.job.work, episodes=1)
        )


def job_for(path, subject, **options):
    named = Named(Path(path), open_saved(path, subject))
    return make_jobs([named], read_options("latency", options))[0]


def open_worker(path, mode="latency", backend="onnx", precision="fp32", callbacks=False, **options):
    target = Target(backend, precision=precision)
    if mode in SCENARIOS:
        setup = make_setup(find_scenario(mode), target, callbacks)
    else:
        setup = Setup(Subject.ONE_POLICY, target, find_backend(backend))
    return InProcess(job_for(path, setup.subject, **options), setup)


def play(worker, envs=1, **work):
    """One repeat's samples, with its episodes in order and their actions recorded."""
    if envs not in worker.built:
        worker.build(envs)
    work = dataclasses.replace(worker.job.work, envs=envs, record_actions=True, **work)
    worker.ask(Worker.arm, LoopKey(0, envs), work, False)
    samples = worker.ask(Worker.play, LoopKey(0, envs), Turn())
    samples.episodes.sort(key=lambda episode: episode.number)
    return samples


def assert_same_actions(actions, reference):
    assert len(actions) == len(reference)
    for step, (mine, theirs) in enumerate(zip(actions, reference, strict=True)):
        tree.assert_same_structure(mine, theirs)
        np.testing.assert_allclose(
            tree.flatten(mine), tree.flatten(theirs), atol=1e-3, rtol=0, err_msg=f"step {step}"
        )


ACTING = TESTS / "cases/acting"
SIMULATORS = ACTING / "simulators.py"


def returns_by_run(result):
    return [[episode["return"] for episode in run["episodes"]] for run in result["runs"]]
