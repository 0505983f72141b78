"""Paces the closed loop as a controller would, and counts missed deadlines."""

from rleval.measure.ledger import Ledger
from rleval.result.model import OWN_RESPONSE


class Pacer:
    """Ticks keep to a fixed schedule, so a slow step also counts against those it delays."""

    def __init__(self, ledger: Ledger) -> None:
        work = ledger.work
        self._ledger = ledger
        self._period = round(1e9 / work.rate_hz) if work.rate_hz else 0
        self._deadline = round((work.deadline_ms or 0) * 1e6)
        self._due: int | None = None
        #: How much of this tick's delay stems from the system waking the loop late.
        self._overslept = 0

    def restart(self) -> None:
        """A controller does not tick through a reset: start the next tick no earlier than now."""
        if self._due is not None:
            self._due = max(self._due, self._ledger.clock() - self._period)

    def wait(self) -> None:
        if not self._period:
            return
        ledger = self._ledger
        now = self._ledger.clock()
        self._due = now if self._due is None else self._due + self._period
        if now < self._due:
            ledger.wait_until(self._due)
            woken = ledger.clock()
            ledger.samples.ns["idle"] += woken - now
            self._overslept = woken - self._due
        elif ledger.work.drops_ticks:
            self._due, self._overslept = now, 0
        else:
            self._overslept = min(self._overslept, now - self._due)

    def answered(self, started: int, finished: int) -> None:
        response = finished - (started if self._due is None else self._due)
        self._ledger.extra_ns["response"].append(response)
        if self._period:
            self._ledger.extra_ns[OWN_RESPONSE].append(response - self._overslept)
        self._ledger.samples.missed_deadlines += response > self._deadline
