"""Ways to run rleval: as a user does, or one host in this process, which is much quicker."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import tree

from evaluator.api.measuring import open_subject
from evaluator.api.options import PARSERS, make_job
from evaluator.backends.engine import Target
from evaluator.runner.spec import Setup
from evaluator.runner.worker import Worker

TESTS = Path(__file__).parent
CORPUS, EXAMPLES = TESTS / "corpus", TESTS.parent / "checkpoints"
KNOWN = [CORPUS / "known_cost/checkpoint", "--import", CORPUS / "known_cost/user_code.py"]
RLEVAL = [sys.executable, "-m", "evaluator"]


def rleval(*args, code=0, env=None, cwd=None):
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
    return json.loads(rleval(*args, "--format", "json", **kwargs).stdout)


def codes(result):
    findings = result["findings"] if isinstance(result, dict) else result.to_dict()["findings"]
    return [finding["code"] for finding in findings]


def expected(case):
    return json.loads((CORPUS / case / "expected.json").read_text())


def case_input(case):
    """The checkpoint's path, and the options that the corpus README says it needs."""
    folder, facts = CORPUS / case, expected(case)
    options = {"seed": facts["rollout"]["reset_seed"]}
    if (folder / "user_code.py").exists():
        options["imports"] = folder / "user_code.py"
    if facts["env"].startswith("Toy"):
        options["imports"] = TESTS / "toy_envs.py"
    if case in ("new_main_classes", "new_multi_agent"):
        options["trust"] = True
    if case == "new_rlmodule_only":
        options["env"] = facts["env"]
    return folder / facts.get("best_checkpoint", "checkpoint"), options


def open_worker(path, mode="latency", backend="onnx", precision="fp32", callbacks=False, **options):
    parsed = {k: PARSERS[k](k, v) if k in PARSERS else v for k, v in options.items()}
    job = make_job(open_subject(path, mode), parsed)
    folder = Path(tempfile.mkdtemp(dir=os.environ["RLEVAL_CACHE"])) / "host"
    worker = Worker(job, Setup(mode, Target(backend, precision=precision), callbacks), folder, 0, 0)
    worker.facts, worker.notes = worker.handle("set_up")
    return worker


def play(worker, envs=1, **work):
    """One repeat's samples, with its episodes in order and their actions recorded."""
    if envs not in worker._players:
        worker.facts = worker.facts | worker.handle("build", envs)
    worker.handle(
        "arm", dataclasses.replace(worker.job.work, envs=envs, record_actions=True, **work), False
    )
    samples = worker.handle("play", None)
    samples.episodes.sort(key=lambda episode: episode.number)
    return samples


def assert_same_actions(actions, reference):
    assert len(actions) == len(reference)
    for step, (mine, theirs) in enumerate(zip(actions, reference, strict=True)):
        tree.assert_same_structure(mine, theirs)
        np.testing.assert_allclose(
            tree.flatten(mine), tree.flatten(theirs), atol=1e-3, rtol=0, err_msg=f"step {step}"
        )
