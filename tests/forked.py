"""Workers that are forked from a server which has imported torch and RLlib already.

They are real processes on the real pipes, and start in a moment instead of in seconds. Commands
that run through `helpers.rleval` start their own workers, as they do for a user.
"""

import multiprocessing
import os
import subprocess
from multiprocessing.connection import Connection

from evaluator.offline import MULTI_NODE
from evaluator.runner import child
from evaluator.runner.serve import serve

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["tests.preloaded"])


def _serve(streams, environment):
    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    serve()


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
        is_driver = MULTI_NODE in variables  # it needs its variables before it imports Ray
        if module != "serve" or is_driver:
            return spawn(module, args, variables, stdout=stdout, stderr=stderr)
        return ForkedProcess(variables, stderr.fileno() if stderr else 2)

    monkeypatch.setattr(child, "_spawn", fork_a_worker)
