"""Ray starts this in place of a worker. It has the tests fork the real one, and lives as long."""

import os
import sys
from multiprocessing.connection import Client

with Client(os.environ["TEST_FORK_SERVER"]) as worker:
    worker.send((sys.argv[1:], dict(os.environ), os.getcwd()))
    worker.poll(None)
