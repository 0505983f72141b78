"""Notices a worker that has stopped stepping, and words what happened to it."""

import time
from collections.abc import Sequence

from evaluator.errors import RlevalError, RunFailed
from evaluator.measure.heartbeat import STARTING, Position
from evaluator.runner.worker import WorkerFault
from evaluator.sources.spec import Setup

POLL_SECONDS = 0.5
#: Start-up has no steps to watch, but must not hang for ever either.
STARTUP_SECONDS = 900.0


class Watch:
    """Follows one worker's position from outside."""

    def __init__(self, worker: int, setup: Setup, stall_timeout: float) -> None:
        self._name = f"The {setup.target.backend} run's worker {worker}"
        self._stall_timeout = stall_timeout
        self.restart()

    def restart(self) -> None:
        self._position, self._since = Position(), time.monotonic()

    def has_stalled(self, position: Position) -> bool:
        if position != self._position:
            self._position, self._since = position, time.monotonic()
        starting = position.stage == STARTING
        limit = max(self._stall_timeout, STARTUP_SECONDS) if starting else self._stall_timeout
        return time.monotonic() - self._since > limit

    def hung(self, stack: Sequence[str]) -> RunFailed:
        waited = time.monotonic() - self._since
        lines = [f"{self._name} hangs {self._position}: no step for {waited:.0f} s.", *stack]
        return RunFailed("\n".join([*lines, "If it is only slow, raise --stall-timeout."]))

    def died(self, position: Position, cause: str | None, stack: Sequence[str]) -> RunFailed:
        frames = [line for line in stack if line.startswith(" ")]
        crash = next((f"it crashed ({line})" for line in stack if line not in frames), None)
        cause = cause or crash or "it was killed, perhaps by SIGKILL"
        fix = (
            "The fault is in native code called from there."
            if frames
            else "Check whether the system ran out of memory, or something else ended it."
        )
        return RunFailed("\n".join([f"{self._name} died {position}: {cause}.", *frames, fix]))

    def named(self, error: RlevalError) -> RlevalError:
        if not isinstance(error, WorkerFault):
            return error
        failure = RunFailed(f"{self._name} {error}")
        failure.details = error.details
        return failure
