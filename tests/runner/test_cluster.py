import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from unittest import mock

import pytest
from helpers import CORPUS, EXAMPLES, SUPPORT, TESTS, invoke, invoke_json, only_on_linux

import rleval
from rleval.options.reading import read_options
from rleval.runner.driver import DriverConnection
from rleval.runner.spec import Plan

WITNESS = """
import os
from helper import note
from user_code import KnownEnv

class Env(KnownEnv):
    def __init__(self, config):
        super().__init__(config)
        note(config["folder"], __file__)
"""
HELPER = """
import pathlib, ray

def note(folder, file):
    pathlib.Path(folder, ray.get_runtime_context().get_node_id()).write_text(file)
"""


@pytest.mark.slow
@only_on_linux("Ray supports several nodes only there")
def test_workers_on_two_nodes_get_the_weights_and_the_users_code(tmp_path):
    code, notes = tmp_path / "code", tmp_path / "notes"
    code.mkdir(), notes.mkdir()
    (code / "user_code.py").write_bytes((CORPUS / "known_cost/user_code.py").read_bytes())
    (code / "witness.py").write_text(WITNESS)
    (code / "helper.py").write_text(HELPER)
    auth = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with (
        tempfile.TemporaryDirectory() as scratch,
        subprocess.Popen(
            [sys.executable, SUPPORT / "two_nodes.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | auth | {"RAY_TMPDIR": scratch},
        ) as cluster,
    ):
        command = [
            "throughput",
            CORPUS / "known_cost/checkpoint",
            "--address",
            cluster.stdout.readline().strip(),
        ]
        command += [
            "--import",
            code / "witness.py",
            "--env",
            "witness:Env",
            "--episodes",
            4,
            "--repeats",
            1,
        ]
        command += ["--env-config", json.dumps({"folder": str(notes)}), "--envs-per-worker", 2]
        command += ["--backend", "onnx"]  # which rebuilds the policy in RLlib too
        result = invoke_json(*command, "--workers", 2, "--seed", 123, env=auth)
        refusal = invoke(*command, "--workers", 3, code=2, env=auth).stderr
        assert cluster.poll() is None
    for run in result["runs"]:
        assert len({worker["node"] for worker in run["per_worker"]}) == 2
        assert run["episodes"][0]["return"] == 30 and run["steps"] == 200
    imported = [note.read_text() for note in notes.iterdir()]
    assert len(imported) == 2 and not any(file.startswith(str(code)) for file in imported)
    assert "needs 3 cores, but the cluster has 2" in refusal


@pytest.mark.slow
@pytest.mark.parametrize("address", ["127.0.0.1:{}", "localhost"])
def test_an_address_without_a_cluster_exits_2(address):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = address.format(unused.getsockname()[1])
        done = invoke("throughput", EXAMPLES / "cartpole", "--address", address, code=2)
    assert "Cannot join a Ray cluster" in done.stderr


def test_the_driver_has_its_token_before_it_imports_ray():
    """Ray 2.52 to 2.60 read the mode once, at import. Their cluster would not start otherwise."""
    workspace, tokens = mock.Mock(), set()
    for address in (None, None, "127.0.0.1:1"):
        DriverConnection(workspace, Plan([], [], read_options("throughput", {"address": address})))
        variables = workspace.spawn.call_args.args[2]
        assert variables.get("RAY_AUTH_MODE") == (None if address else "token")
        tokens.add(variables.get("RAY_AUTH_TOKEN"))
    assert len(tokens) == 3, "a new one for each private cluster, and the user's own for theirs"


@pytest.mark.slow
def test_short_turns_on_workers_keep_the_work_equal_and_the_books_whole():
    bundle = TESTS / "saved/bundle-1"
    runs = rleval.throughput(bundle, workers="0,1,2", steps=32_000, repeats=2).runs
    assert [(run.steps, run.turns_per_block) for run in runs] == [(64_000, 4)] * 3
    for run in runs:
        assert sum(run.seconds.values()) == pytest.approx(run.wall_s * max(1, run.workers))
        assert run.agreement.lowest == 1
    first_episodes = [(run.episodes[0].steps, run.episodes[0].return_) for run in runs]
    assert len(set(first_episodes)) == 1
    evaluation = rleval.throughput(bundle, workers="0,1", episodes=8, repeats=1)
    assert [run.turns_per_block for run in evaluation.runs] == [None, None]
