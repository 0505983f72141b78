"""Notices a worker that has stopped stepping, and words what happened to it."""

import time
from collections.abc import Sequence

from rleval.measure.heartbeat import CREATING, ENV, STARTING, TRACING, Position
from rleval.messages.errors import RlevalError, RunFailed
from rleval.options.declarations import Options
from rleval.runner.spec import Setup
from rleval.runner.worker import WorkerFault

POLL_SECONDS = 0.5
#: Importing, exporting and compiling have no steps to watch, but must not hang for ever either.
STARTUP_SECONDS = 900.0
#: After this long in an env's constructor, the user is told.
SLOW_START_SECONDS = 10.0
#: A simulator that two envs share may spin for ever in a step. So the check of the envs waits less.
SHARED_STEP_SECONDS = 10.0


class Watch:
    """Follows one worker's position from outside."""

    def __init__(self, worker: int, setup: Setup, options: Options) -> None:
        self._name = f"The {setup.target.backend} run's worker {worker}"
        self._stall_timeout = options.stall_timeout
        self._startup_limits = {STARTING: max(options.stall_timeout, STARTUP_SECONDS)}
        self._traced_step_limit = options.stall_timeout
        if "stall_timeout" not in options.given:
            self._startup_limits[CREATING] = STARTUP_SECONDS  # some simulators take minutes
            self._traced_step_limit = SHARED_STEP_SECONDS
        self.restart(starting=True)

    def restart(self, starting: bool) -> None:
        self._position = Position()
        self._since = time.monotonic()
        self._starting = starting

    def has_stalled(self, position: Position) -> bool:
        if position != self._position:
            self._position = position
            self._since = time.monotonic()
        limits = self._startup_limits if self._starting else {}
        if (position.stage, position.phase) == (TRACING, ENV):
            limits = {TRACING: self._traced_step_limit}
        return time.monotonic() - self._since > limits.get(position.stage, self._stall_timeout)

    def slow_start(self) -> str | None:
        if self._position.stage != CREATING or time.monotonic() - self._since < SLOW_START_SECONDS:
            return None
        return "Still waiting for the env to be created. --stall-timeout SECONDS bounds this wait."

    def hung(self, stack: Sequence[str]) -> RunFailed:
        waited = time.monotonic() - self._since
        position = self._position
        where = "between repeats" if position.stage == STARTING and not self._starting else position
        cause = f"{self._name} hangs {where}: no step for {waited:.0f} s."
        failure = RunFailed(cause, "If it is only slow, raise --stall-timeout.", stack)
        return failure.changed(is_the_envs=position.is_in_env)

    def died(self, position: Position, cause: str | None, stack: Sequence[str]) -> RunFailed:
        frames = [line for line in stack if line.startswith(" ")]
        crash = next((f"it crashed ({line})" for line in stack if line not in frames), None)
        cause = cause or crash or "it was killed, perhaps by SIGKILL"
        fix = (
            "The fault is in native code called from there."
            if frames
            else "Check whether the system ran out of memory, or something else ended it."
        )
        failure = RunFailed(f"{self._name} died {position}: {cause}.", fix, frames)
        return failure.changed(is_the_envs=position.is_in_env)

    def named(self, error: RlevalError) -> RlevalError:
        if not isinstance(error, WorkerFault):
            return error
        failure = RunFailed(f"{self._name} {error.cause}", error.fix)
        return failure.changed(details=error.details, is_the_envs=error.is_the_envs)
