"""A worker that fails, hangs or dies becomes a message and a partial result, and leaves nothing."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from multiprocessing import forkserver

import psutil
import pytest
from helpers import CORPUS, KNOWN, RLEVAL, TESTS, codes, invoke, invoke_json, run_rleval

from rleval.api.planning import make_setup
from rleval.backends.engine import Target
from rleval.measure.heartbeat import Position
from rleval.options.reading import read_options
from rleval.runner.supervision import Watch
from rleval.scenarios.latency import LatencyScenario

#: A bundle in this env needs neither torch nor RLlib, so its workers start in a moment.
BUNDLE = TESTS / "saved/bundle-1"
ODD = ["--import", TESTS / "cases/faults/odd_env.py", "--env", "ToyOdd-v0"]
TWO_WORKERS = ["--workers", 2, "--envs-per-worker", 1, "--oversubscribe"]
SERIAL, ON_RAY = ["latency", BUNDLE, *ODD], ["throughput", BUNDLE, *ODD, *TWO_WORKERS]
#: RLlib's sampler catches an env's errors itself.
IN_RLLIB = ["throughput", CORPUS / "new_ppo_cartpole", *ODD, "--workers", 1, "--backend", "rllib"]
IN_RLLIB += ["--envs-per-worker", 1]
CAUSES = {
    "raise": "RuntimeError: lost",
    "hang": r"(?s)hangs.*odd_env\.py.*step",
    "segv": "Segmentation fault",
    "kill": "SIGKILL",
    "nan": "NaN",
}


@pytest.fixture
def marked():
    """Environment variables that mark every process of a run; none may be left at the end."""
    if sys.platform != "linux":
        pytest.skip("these faults are made with Linux's signals and sessions")
    forkserver.ensure_running()  # now, or it would get the mark too
    mark = uuid.uuid4().hex
    yield {"TEST_MARK": mark}
    wait_for(lambda: not processes(mark), 15)


def processes(mark):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("TEST_MARK") == mark:
                found.append(process)
    return found


def wait_for(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "fault"),
    [
        *(pytest.param(SERIAL, fault, id=f"serial-{fault}") for fault in CAUSES),
        *(pytest.param(ON_RAY, fault, id=f"ray-{fault}") for fault in ("hang", "segv", "kill")),
        pytest.param(IN_RLLIB, "raise", id="ray-raise"),
    ],
)
def test_a_fault_is_named_and_what_was_measured_is_saved(command, fault, tmp_path, marked):
    # At 1 ms a step, the fault comes after the check, the warm-up and a first snapshot.
    config = {"step_ms": 1, "mode": fault, "at": 900, "once": str(tmp_path / "once")}
    flags = ["--env-config", json.dumps(config), "--steps", 10**6, "--stall-timeout", 2]
    # Ray's workers take seconds to start, so only one of its cases goes the whole way.
    run = run_rleval if command is SERIAL or fault == "kill" else invoke
    done = run(*command, *flags, "--out", tmp_path / "r.json", code=1, env=marked)
    assert re.search(r"worker \d .*episode \d+, step \d+, phase env", done.stderr), done.stderr
    assert re.search(CAUSES[fault], done.stderr), done.stderr
    result = json.loads((tmp_path / "r.json").read_text())
    assert result["status"] == "partial" and re.search(CAUSES[fault], result["error"])
    assert result["runs"][0]["steps"] > 0 and not result["runs"][0]["repeats"][0]["complete"]


@pytest.mark.slow
def test_a_fault_before_the_first_repeat_is_located_too():
    flags = ["--backend", "onnx", "--env-config", '{"fault": "raise", "fault_at": 70}']
    done = invoke("latency", *KNOWN, *flags, "--format", "json", code=1)
    assert "episode 1, step 20, phase env (during the agreement check)" in done.stderr
    assert json.loads(done.stdout)["status"] == "partial"


@pytest.mark.slow
def test_an_endless_episode_is_cut_and_flagged():
    flags = [
        "--env-config",
        '{"lengths": [1000000000]}',
        "--max-episode-steps",
        300,
        "--episodes",
        2,
    ]
    result = invoke_json("throughput", *KNOWN, *flags, "--workers", 0, "--repeats", 1)
    for run in result["runs"]:
        assert [(e["steps"], e["complete"]) for e in run["episodes"]] == [(300, False)] * 2
    assert "endless-episode" in codes(result)


def start(command, tmp_path, marked, config):
    flags = ["--steps", 10**8, "--out", tmp_path / "r.json", "--env-config", json.dumps(config)]
    arguments = [*RLEVAL, *map(str, [*command, *flags])]
    return subprocess.Popen(
        arguments, env=os.environ | marked, start_new_session=True, stdout=subprocess.DEVNULL
    )


@pytest.mark.slow
@pytest.mark.parametrize("command", [SERIAL, ON_RAY], ids=lambda command: command[0])
def test_ctrl_c_saves_the_partial_result(command, tmp_path, marked):
    config = {"step_ms": 1, "mark_at": 900, "mark": str(tmp_path / "on")}  # once it measures
    process = start(command, tmp_path, marked, config)
    wait_for((tmp_path / "on").exists, 180)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 130
    result = json.loads((tmp_path / "r.json").read_text())
    assert result["status"] == "partial" and result["runs"][0]["steps"] > 0


@pytest.mark.slow
def test_killing_rleval_leaves_no_process_even_of_a_hung_worker(tmp_path, marked):
    process = start(ON_RAY, tmp_path, marked, {"mode": "hang", "once": str(tmp_path / "on")})
    wait_for((tmp_path / "on").exists, 180)
    started = psutil.Process(process.pid).children(recursive=True)
    listening = [c.laddr.ip for p in started for c in p.net_connections() if c.status == "LISTEN"]
    assert listening and set(listening) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not [p for p in started if "dashboard.py" in " ".join(p.cmdline())]

    own = psutil.Process().nice()
    assert {p.nice() for p in started if p.name().startswith("ray::Actor")} == {own}

    # A second run neither joins that cluster nor ends it.
    invoke("throughput", BUNDLE, "--workers", 1, "--steps", 80, "--repeats", 1)
    assert process.poll() is None

    process.kill()
    process.wait()
    wait_for(lambda: not [p for p in started if p.is_running() and p.status() != "zombie"], 15)


@pytest.mark.slow
def test_a_hangup_and_further_signals_keep_the_result_and_close_the_env(tmp_path, marked):
    config = {"step_ms": 1, "mark_at": 900, "mark": str(tmp_path / "on"), "spawn": "daemon"}
    process = start(SERIAL, tmp_path, marked, config | {"closed": str(tmp_path / "closed")})
    wait_for((tmp_path / "on").exists, 180)
    for number in (signal.SIGHUP, signal.SIGTERM, signal.SIGTERM):
        process.send_signal(number)
        time.sleep(0.05)
    assert process.wait(30) == 130 and (tmp_path / "closed").exists()
    assert json.loads((tmp_path / "r.json").read_text())["runs"][0]["steps"] > 0


@pytest.mark.slow
def test_a_crashed_envs_simulator_is_ended(marked):
    run_rleval(*SERIAL, "--env-config", '{"mode": "segv", "spawn": "session"}', code=1, env=marked)


@pytest.mark.slow
def test_an_env_that_hangs_in_its_constructor_is_named(marked):
    flags = ["--env-config", '{"mode": "ctor_hang"}', "--stall-timeout", 2]
    done = run_rleval(*SERIAL, *flags, code=1, env=marked)
    assert re.search(r"(?s)hangs while creating the env.*odd_env\.py", done.stderr)


@pytest.mark.parametrize(("starting", "stalled"), [(True, False), (False, True)])
def test_the_stall_timeout_holds_between_repeats(starting, stalled):
    options = read_options("latency", {"stall_timeout": 0.01})
    watch = Watch(0, make_setup(LatencyScenario(), Target("onnx")), options)
    watch.restart(starting)
    time.sleep(0.02)
    assert watch.has_stalled(Position()) == stalled
