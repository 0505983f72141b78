"""Time RLlib's action path from the inside, with hooks on the calls that it makes."""

from collections.abc import Callable
from typing import Any

from rleval.measure.heartbeat import FORWARD, OTHER, PHASE, POSTPROCESS
from rleval.measure.ledger import Ledger

Stage = Callable[..., Any]


def waiting(call: Stage, wait: Callable[[], None] | None) -> Stage:
    """RLlib never waits for the GPU, so its work would be booked to whatever comes next."""
    if wait is None:
        return call

    def call_and_wait(*args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        wait()
        return result

    return call_and_wait


class PhaseTimer:
    """Splits one batch's action time into preprocess, forward and postprocess.

    One phase is current at a time, so hooks can nest and no nanosecond counts twice.
    """

    ledger: Ledger
    #: The batch's nanoseconds so far, by phase.
    spent: list[int]

    def __init__(self, wait: Callable[[], None] | None = None) -> None:
        self.wait = wait
        self._phase = OTHER
        self._since = 0

    def begin(self, ledger: Ledger) -> None:
        """A new batch starts, on this ledger's clock."""
        self.ledger = ledger
        self.spent = [0, 0, 0]
        self._phase = OTHER

    def switch(self, phase: int) -> int:
        """Make `phase` the current one. Returns the one that it ends."""
        ledger = self.ledger
        ended = self._phase
        now = ledger.clock()
        if ended != OTHER:
            self.spent[ended] += now - self._since
        self._since = now
        self._phase = ledger.cells[PHASE] = phase
        return ended

    def timed(self, call: Stage, phase: int) -> Stage:
        def timed_call(*args: Any, **kwargs: Any) -> Any:
            outer = self.switch(phase)
            result = call(*args, **kwargs)
            self.switch(outer)
            return result

        return timed_call

    def network(self, call: Stage) -> Stage:
        """For a network deep inside a timed call: whatever follows it there is postprocessing."""
        wait = self.wait

        def timed_call(*args: Any, **kwargs: Any) -> Any:
            # It calls itself, and a sampler also calls it between batches for value estimates.
            if self._phase in (FORWARD, OTHER):
                return call(*args, **kwargs)
            if wait:
                wait()
            self.switch(FORWARD)
            result = call(*args, **kwargs)
            if wait:
                wait()
            self.switch(POSTPROCESS)
            return result

        return timed_call

    def for_policy(self, call: Stage, policy: str, agents: Callable[[Any], int]) -> Stage:
        """Also books the forward time inside `call` to one policy of a multi-agent batch."""

        def call_then_book(batch: Any, **kwargs: Any) -> Any:
            rows = agents(batch)
            before = self.spent[FORWARD]
            result = call(batch, **kwargs)
            self.ledger.book_policy(policy, rows, forward=self.spent[FORWARD] - before)
            return result

        return call_then_book
