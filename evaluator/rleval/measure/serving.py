"""The open loop: requests arrive by a schedule, whatever the server does.

The schedule is the queue, so no thread that sends requests competes with the server.
"""

import math
import struct
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from rleval.measure.agent import Step
from rleval.measure.heartbeat import EPISODE, FORWARD, PHASE, PROGRESS
from rleval.measure.ledger import Ledger
from rleval.measure.loops import Play
from rleval.measure.samples import Load
from rleval.result.histogram import Histogram

#: The server spins while it waits, since a sleep ends too late. It skips the rest of a longer wait.
LONGEST_IDLE_NS = 1_000_000
#: An overloaded server is stopped once it has taken this factor of its schedule, and this long.
OVERRUN_FACTOR, OVERRUN_NS = 1.25, 100_000_000
#: Waits are not independent, so a long schedule is judged by so many stretches of it.
STRETCHES = 20
#: A schedule with more batches than this needs no replay of its queue, and so does not keep them.
MOST_KEPT_BATCHES = 150_000
#: Over so many batches a growing queue fills them, so the schedule itself tells whether it grew.
TELLING_BATCHES = 10_000
#: No rate nearer to full load is reported.
HIGHEST_UTILISATION = 0.97
#: One batch: its four stamps, the requests answered so far, and when, on the schedule's clock.
BATCH = struct.Struct("6q")


class Stages(NamedTuple):
    """The action path for one batch of requests."""

    #: How many observations `preprocess` takes. Any beyond the requests only fill the batch.
    rows: int
    #: It is given a slice of the server's `requests`.
    preprocess: Callable[[Any], None]
    forward: Callable[[], None]
    postprocess: Callable[[], Sequence[Any]]
    #: For a policy with state. Given the requests' agents, they fetch it and put it back.
    recall: Callable[[np.ndarray], None] | None = None
    remember: Callable[[np.ndarray], None] | None = None

    def answer(self, requests: Any, agents: np.ndarray) -> None:
        if self.recall:
            self.recall(agents)
        self.preprocess(requests[: self.rows])
        self.forward()
        self.postprocess()
        if self.remember:
            self.remember(agents)


class Server(Protocol):
    #: By the number of requests in a batch, from 1 to the largest.
    stages: list[Stages]
    #: What the agents send, and then its start again, so that any batch is one slice of it.
    requests: Sequence[Step] | np.ndarray

    def admit(self, agents: int) -> int:
        """Give each agent a fresh state. Returns for how many there is room."""


NO_POLICY = Stages(1, lambda latest: None, lambda: None, list)


def arrivals(load: Load, generator: np.random.Generator) -> np.ndarray:
    """In nanoseconds. They are Poisson, but the last one comes when the rate is exact."""
    if load.burst:
        ticks = np.arange(load.requests) // load.burst
        return (ticks * (load.burst / load.per_s * 1e9)).astype(np.int64)
    times = generator.standard_exponential(load.requests)
    times.cumsum(out=times)
    times *= load.requests / load.per_s * 1e9 / times[-1]
    return times.astype(np.int64)


def in_stretches(responses: np.ndarray) -> list[Histogram]:
    parts = np.array_split(responses, min(STRETCHES, len(responses)))
    histograms = [Histogram() for _ in parts]
    for histogram, part in zip(histograms, parts, strict=True):
        histogram.add(part)
    return histograms


def _longest_idle_ns(due: np.ndarray, real_seconds: float) -> int:
    """The least that leaves the schedule so many real seconds."""
    longest = LONGEST_IDLE_NS
    if due[-1] < 1.01e9 * real_seconds:
        return int(due[-1]) + longest
    gaps = np.diff(due, prepend=0) if real_seconds else due[:0]
    while np.minimum(gaps, longest).sum() < 1e9 * real_seconds:
        longest += longest // 10
    return longest


def serving_loop(server: Server, ledger: Ledger) -> Play:
    """A schedule is played in one turn."""
    ledger.cells[PHASE] = FORWARD
    ledger.cells[EPISODE] = -1
    if ledger.work.load is None:
        return partial(_back_to_back, server, ledger)
    return OpenLoop(server, ledger, ledger.work.load).play


def _back_to_back(server: Server, ledger: Ledger, start_at: int | None) -> None:
    stages = server.stages[-1]
    agents = np.arange(server.admit(stages.rows))
    clock = ledger.clock
    ledger.open_slots = 1
    ledger.start(start_at)
    for _ in range(ledger.work.steps or 1):
        t0 = clock()
        stages.answer(server.requests, agents)
        t3 = clock()
        ledger.stamps += t0, t0, t3, t3
        if t3 >= ledger.next_flush:
            ledger.flush()
        if not ledger.open_slots:
            break
    ledger.open_slots = 0


class OpenLoop:
    """Serves one schedule. Nothing is summed up before its end, since that would be a stall."""

    def __init__(self, server: Server, ledger: Ledger, load: Load) -> None:
        self._ledger = ledger
        self._load = load
        self._requests = server.requests
        self._recorded = len(server.requests) - server.stages[-1].rows
        self._stages = [NO_POLICY] if load.without_policy else server.stages
        generator = np.random.default_rng([ledger.work.seed, load.number])
        self._due = arrivals(load, generator)
        self._agents = ledger.samples.agents_kept = server.admit(load.agents)
        self._largest = len(self._stages)
        self._order = np.empty(0, np.intp)
        if self._stages[0].recall:
            # An agent's request needs the state that its last one left. So the agents ask in turn,
            # and no batch is long enough to hold one twice.
            self._largest = min(self._largest, self._agents)
            asking = generator.choice(self._agents, min(self._agents, load.requests), replace=False)
            self._order = np.resize(asking, load.requests)
        self._longest_idle_ns = _longest_idle_ns(self._due, load.real_seconds)
        #: In the form of BATCH. Lists of Python's integers would take five times the memory.
        self._batches = bytearray()

    def play(self, start_at: int | None) -> None:
        ledger = self._ledger
        ledger.start(start_at)
        idle_ns, skipped_ns, is_overrun = self._serve(self._due.data)
        ledger.stop_clock()
        ledger.samples.ns["idle"] += idle_ns
        ledger.book_skipped(skipped_ns)
        batches = np.frombuffer(self._batches, np.int64).reshape(-1, 6)
        answered, answered_at = batches[:, 4], batches[:, 5]
        sizes = np.diff(answered, prepend=0)
        self._book_responses(sizes, answered_at)
        ledger.book_batches(batches[:, :4])
        self._book_load(sizes, self._busy_ns(answered, answered_at), answered_at[-1], is_overrun)

    def _busy_ns(self, answered: np.ndarray, answered_at: np.ndarray) -> np.ndarray:
        """For each batch: from when it could have begun, so with any stall before its start."""
        heads = np.append(0, answered[:-1])
        ready = self._due[heads]
        if wait := self._load.wait_ns if self._largest > 1 else 0:
            last = heads + self._largest - 1
            is_full_at = np.where(last < len(self._due), self._due.take(last, mode="clip"), np.inf)
            ready = np.minimum(ready + wait, is_full_at).astype(np.int64)
        return answered_at - np.maximum(ready, np.append(0, answered_at[:-1]))

    def _serve(self, due: Sequence[int]) -> tuple[int, int, bool]:
        """Returns the idle nanoseconds that were waited and skipped, and whether it overran."""
        ledger = self._ledger
        load = self._load
        clock = ledger.clock
        cells = ledger.cells
        batches = self._batches
        pack = BATCH.pack
        stages: list[Any] = list(map(tuple, self._stages))  # plain tuples unpack sooner
        requests = self._requests
        recorded = self._recorded
        order = self._order
        largest = self._largest
        count = len(due)
        wait = load.wait_ns if largest > 1 else 0
        longest_idle = self._longest_idle_ns
        late_ns = load.late_ns
        may_be_late = load.most_late
        stop_at = round(count / load.per_s * 1e9 * OVERRUN_FACTOR) + OVERRUN_NS + wait
        head = idle = now = 0
        start = first_start = clock()
        while head < count:
            go = oldest = due[head]
            if wait:
                is_full_at = due[head + largest - 1] if head + largest <= count else go + wait
                go = min(go + wait, is_full_at)
            t0 = clock()
            if t0 - start < go:
                if go - t0 + start > longest_idle:
                    start = t0 + longest_idle - go
                idle -= t0
                go += start
                while t0 < go:
                    t0 = clock()
                idle += t0
            if largest == 1:
                tail = head + 1
            else:
                tail = bisect_right(due, t0 - start, head, min(head + largest, count))
            rows, preprocess, forward, postprocess, recall, remember = stages[tail - head - 1]
            if recall:
                agents = order[head:tail]
                recall(agents)
            first = head % recorded
            preprocess(requests[first : first + rows])
            t1 = clock()
            forward()
            t2 = clock()
            postprocess()
            if remember:
                remember(agents)
            t3 = clock()
            now = t3 - start
            batches += pack(t0, t1, t2, t3, tail, now)
            if now - oldest > late_ns:
                may_be_late -= bisect_right(due, now - late_ns, head, tail) - head
                if may_be_late < 0:
                    break
            cells[PROGRESS] = head = tail
            if now > stop_at:
                break
        return idle, first_start - start, now > stop_at and head < count

    def _book_responses(self, sizes: np.ndarray, answered_at: np.ndarray) -> None:
        samples = self._ledger.samples
        self._ledger.requests = answered = int(sizes.sum())
        # A request that was never answered has waited at least until the end.
        waiting = int(self._due.searchsorted(answered_at[-1], "right")) - answered
        responses = np.repeat(np.append(answered_at, answered_at[-1]), np.append(sizes, waiting))
        responses -= self._due[: len(responses)]
        samples.stretches = in_stretches(responses)
        for stretch in samples.stretches:
            samples.histograms["response"].merge(stretch)

    def _book_load(
        self, sizes: np.ndarray, busy_ns: np.ndarray, wall_ns: int, is_overrun: bool
    ) -> None:
        """From a utilisation of 1 on, even full batches are slower than the requests arrive."""
        samples = self._ledger.samples
        full = busy_ns[sizes == self._largest]
        # A few full batches may only have met a stall, and a slowly growing queue has filled none.
        was_mostly_full = full.sum() > wall_ns / 2
        full_ns = full.mean() if was_mostly_full else self._full_batch_ns()
        utilisation = float(full_ns / 1e9 * self._load.per_s / self._largest)
        if len(sizes) >= TELLING_BATCHES and not was_mostly_full:
            utilisation = min(utilisation, HIGHEST_UTILISATION)
        samples.utilisation = math.inf if is_overrun else utilisation
        if len(sizes) <= MOST_KEPT_BATCHES:
            rows = np.column_stack([sizes, busy_ns])
            samples.batches = np.vstack([rows, [self._largest, round(full_ns)]])

    def _full_batch_ns(self) -> int:
        """The median of three more, after the schedule."""
        clock = self._ledger.clock
        agents = np.arange(self._largest)
        times = []
        for _ in range(3):
            start = clock()
            self._stages[self._largest - 1].answer(self._requests, agents)
            times.append(clock() - start)
        return sorted(times)[1]
