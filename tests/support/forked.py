"""Workers, local or on Ray, forked from a server that has imported torch and RLlib already.

They are real processes on the real pipes, and start in a moment instead of in seconds. Commands
that run through `helpers.run_rleval` start their own workers, as they do for a user.
"""

import functools
import multiprocessing
import os
import runpy
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Listener
from pathlib import Path

from rleval.runner import child
from rleval.runner.serve import serve
from rleval.system.offline import MULTI_NODE

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["tests.support.preloaded"])
#: Ray reads its token when it is imported, so all that the server forks must keep the server's.
TOKEN = {"RAY_AUTH_TOKEN": os.environ["RAY_AUTH_TOKEN"]}


def _take_on(environment):
    os.environ.clear()
    os.environ.update(environment)


def _serve(streams, environment):
    os.setsid()
    _take_on(environment)
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    _start_stand_ins_for_ray_workers()
    serve()


def _start_stand_ins_for_ray_workers():
    from ray._private.parameter import RayParams

    set_defaults = RayParams.update_if_absent

    def with_stand_in(params, **defaults):
        params.setup_worker_path = str(Path(__file__).with_name("ray_stand_in.py"))
        set_defaults(params, **defaults)

    RayParams.update_if_absent = with_stand_in


def _be_ray_worker(stand_in):
    def end_with_the_stand_in():
        stand_in.poll(None)
        os._exit(1)

    arguments, environment, folder = stand_in.recv()
    threading.Thread(target=end_with_the_stand_in, daemon=True).start()
    _take_on(environment)
    os.chdir(folder)
    for_the_stand_in = ("--language", "--serialized-runtime-env-context")
    sys.argv = [each for each in arguments if not each.startswith(for_the_stand_in)]
    runpy.run_path(sys.argv[0], run_name="__main__")


@functools.cache
def _address_for_stand_ins():
    listener = Listener()

    def fork_a_worker_for_each():
        while True:
            with listener.accept() as stand_in:
                SERVER.Process(target=_be_ray_worker, args=(stand_in,), daemon=True).start()

    threading.Thread(target=fork_a_worker_for_each, daemon=True).start()
    return listener.address


class ForkedProcess:
    """As much of `subprocess.Popen` as `child.Child` uses."""

    def __init__(self, variables, log):
        their_input, our_input = os.pipe()
        our_output, their_output = os.pipe()
        # A Connection is how multiprocessing carries an open file to another process.
        theirs = [Connection(fd) for fd in (their_input, their_output, os.dup(log))]
        self._process = SERVER.Process(target=_serve, args=(theirs, os.environ | variables))
        self._process.start()
        for stream in theirs:
            stream.close()
        self.stdin, self.stdout = os.fdopen(our_input, "wb"), os.fdopen(our_output, "rb")
        self.pid, self.kill, self.wait = self._process.pid, self._process.kill, self._process.join

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode


def use_forked_workers(monkeypatch):
    spawn = child._spawn

    def fork_a_worker(module, args, variables, stdout=subprocess.PIPE, stderr=None):
        joins_a_cluster = MULTI_NODE in variables and "RAY_AUTH_TOKEN" not in variables
        if module != "serve" or joins_a_cluster:  # it needs that cluster's token from the start
            return spawn(module, args, variables, stdout=stdout, stderr=stderr)
        variables = variables | TOKEN | {"TEST_FORK_SERVER": _address_for_stand_ins()}
        return ForkedProcess(variables, stderr.fileno() if stderr else 2)

    monkeypatch.setattr(child, "_spawn", fork_a_worker)
