"""Ends the processes that rleval started, and removes its scratch folder, however rleval ends.

It runs as a process of its own and reads process ids from a pipe. The pipe closes when rleval
exits or is killed, so this works even when a worker is hung inside C code.
"""

import contextlib
import shutil
import sys
from collections.abc import Iterable, Iterator

import psutil

from rleval.system.os_differences import WORKSPACE, session_of


def end_trees(leaders: Iterable[psutil.Process], scratch: str) -> None:
    """Each leader started a session, which its descendants stay in even once they are orphans."""
    for _ in range(3):  # a dying Ray node may still start a worker
        doomed = {member for leader in leaders for member in _members(leader)}
        doomed |= set(_marked(scratch))
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                process.kill()
        if not doomed:
            return
        psutil.wait_procs(doomed, timeout=0.1)


def _marked(scratch: str) -> Iterator[psutil.Process]:
    """Finds an env's simulator that left its session, once the worker that started it is gone."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(WORKSPACE) == scratch:
                yield process


def _members(leader: psutil.Process) -> list[psutil.Process]:
    members = []
    if leader.is_running():
        with contextlib.suppress(psutil.Error):
            members += [leader, *leader.children(recursive=True)]
    elif psutil.pid_exists(leader.pid):  # the id now belongs to someone else
        return []
    members += [each for each in psutil.process_iter() if session_of(each.pid) == leader.pid]
    return [member for member in members if not _is_dead(member)]


def _is_dead(process: psutil.Process) -> bool:
    try:
        return bool(process.status() == psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return True


if __name__ == "__main__":
    watched = []
    for line in sys.stdin:
        with contextlib.suppress(psutil.Error):
            watched.append(psutil.Process(int(line)))
    end_trees(watched, sys.argv[1])
    shutil.rmtree(sys.argv[1], ignore_errors=True)
