"""Find out whether the envs of a command get in each other's way, and plan with fewer if so.

Many simulators exist once in a process, or once on a machine.
"""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from rleval.messages.errors import RlevalError, RunFailed, Unsupported
from rleval.runner.env_trace import Alone
from rleval.runner.requests import request
from rleval.runner.session import Session
from rleval.runner.spec import Plan, RunSpec
from rleval.runner.worker import Worker

#: The runs take turns of so many batches, until TRACE_SECONDS have passed. The first two always.
TURNS = (2, 2, 4, 8, 16, 32, 64, 128, 256)
TRACE_SECONDS = 0.3
#: An env that is random now and then can seem disturbed once, but hardly so many times.
ATTEMPTS = 3
DISTURBED = (
    "Two envs disturb each other: with the same seed and actions, one plays otherwise alone."
)
UNKNOWN = (
    "The env does not repeat itself with the same seed and actions, so no test can show that two "
    "in one process leave each other alone."
)


class EnvsClash(RunFailed):
    is_the_envs = True


def check_envs(session: Session) -> None:
    """Raises EnvsClash unless the envs that will be open together can play together."""
    runs = [run for run in session.logs if run in session.may_share]
    for together in [[run] for run in runs] if session.plan.closes_envs else [runs]:
        if sum(run.slots for run in together) < 2:
            continue
        for _ in range(ATTEMPTS):
            found = _play_together_then_alone(session, together)
            if Alone.DIFFERENT not in found.values():
                break
        else:
            raise EnvsClash(DISTURBED, "Give each env a simulator of its own.")
        in_process = Counter(run.setup for run in together)
        if any(in_process[run.setup] > 1 for run in found if found[run] is Alone.UNKNOWN):
            raise EnvsClash(UNKNOWN, "Make it follow the seed that reset() is given.")


def _play_together_then_alone(session: Session, runs: Sequence[RunSpec]) -> dict[RunSpec, Alone]:
    start = time.perf_counter()
    for number, batches in enumerate(TURNS):
        if number > 1 and time.perf_counter() - start > TRACE_SECONDS:
            break
        for run in runs:
            works = run.shares(session.logs[run].work)
            session.ask(run, [request(Worker.trace, run.key, w, batches) for w in works], True)
    found = {}
    for run in runs:
        # Making an env may have changed the settings of the simulator, for all of them.
        settings = session.logs[run].run.env_settings
        anew = any(session.logs[other].run.env_settings != settings for other in runs)
        (found[run],) = session.ask(run, [request(Worker.retrace, run.key, anew)], True)
        session.ask(run, [request(Worker.end_trace, run.key)] * run.processes, True)
    return found


def with_fewer_envs(plan: Plan, error: RlevalError) -> Plan | None:
    """The next of three steps. None if the plan never has a second env open.

    Its `clash` is shown only once it has worked, which proves that the other envs were the cause.
    """
    clash = error.cause
    if not isinstance(error, EnvsClash):
        clash = f"The env works alone, but not while another is open ({error.cause.rstrip('.')})."
    plan = replace(plan, clash=clash)
    if not plan.closes_envs and sum(run.slots for run in plan.runs) > 1:
        jobs = [replace(job, meets_other_envs=False, closes_envs=True) for job in plan.jobs]
        remedy = "The runs opened their envs one at a time, and played each repeat without a pause."
        return replace(plan, jobs=jobs, remedies=[remedy] if len(plan.runs) > 1 else [])
    if any(run.settings().envs_per_worker > 1 for run in plan.runs):
        runs = [replace(run, size=1) for run in plan.runs]
        return _with_runs(plan, runs, "Each worker played one env.", "Use --envs-per-worker 1.")
    if any(run.workers > 1 for run in plan.runs):
        runs = [replace(run, workers=min(run.workers, 1)) for run in plan.runs]
        return _with_runs(plan, runs, "Each run had one worker.", "Use --workers 0 or 1.")
    return None


def _with_runs(plan: Plan, runs: Sequence[RunSpec], remedy: str, fix: str) -> Plan:
    dropped = {run: Unsupported(plan.clash, fix) for run in plan.runs if run not in runs}
    return replace(
        plan,
        runs=list(dict.fromkeys(runs)),
        dropped=dropped | plan.dropped,
        remedies=[*plan.remedies, remedy],
    )
