"""The open loop: requests arrive by a schedule, whatever the server does.

The schedule is the queue, so no thread that sends requests competes with the server.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from evaluator.measure.agent import Step
from evaluator.measure.heartbeat import EPISODE, FORWARD, PHASE, PROGRESS
from evaluator.measure.ledger import Ledger
from evaluator.measure.loops import Play
from evaluator.measure.samples import Load

#: The server spins while it waits, since a sleep ends too late. It skips the rest of a longer wait.
LONGEST_IDLE_NS = 1_000_000
#: An overloaded server is stopped once it has taken this factor of its schedule, and this long.
OVERRUN_FACTOR, OVERRUN_NS = 1.25, 100_000_000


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
    """In nanoseconds. Given their number, Poisson arrivals are uniform, so the rate is exact."""
    length_ns = load.requests / load.per_s * 1e9
    return np.sort(generator.uniform(0, length_ns, load.requests)).astype(np.int64)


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
        #: For each batch: the requests answered so far, and when, on the schedule's clock.
        self._answered: list[int] = []
        self._answered_at: list[int] = []

    def play(self, start_at: int | None) -> None:
        ledger = self._ledger
        due = self._due.tolist()
        ledger.start(start_at)
        idle_ns, skipped_ns = self._serve(due)
        ledger.stop_clock()
        ledger.samples.ns["idle"] += idle_ns
        ledger.book_skipped(skipped_ns)
        self._book_responses(idle_ns + skipped_ns)

    def _serve(self, due: list[int]) -> tuple[int, int]:
        """Returns the idle nanoseconds that were waited, and those that were skipped."""
        ledger = self._ledger
        clock = ledger.clock
        cells = ledger.cells
        stamp = ledger.stamps.extend
        stages: list[Any] = list(map(tuple, self._stages))  # plain tuples unpack sooner
        requests = self._requests
        recorded = self._recorded
        order = self._order
        largest = self._largest
        count = len(due)
        wait = self._load.wait_ns if largest > 1 else 0
        answered = self._answered.append
        answered_at = self._answered_at.append
        stop_at = round(count / self._load.per_s * 1e9 * OVERRUN_FACTOR) + OVERRUN_NS + wait
        head = idle = 0
        start = first_start = clock()
        while head < count:
            go = due[head]
            if wait:
                is_full_at = due[head + largest - 1] if head + largest <= count else go + wait
                go = min(go + wait, is_full_at)
            t0 = clock()
            if t0 - start < go:
                start = min(start, t0 + LONGEST_IDLE_NS - go)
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
            stamp((t0, t1, t2, t3))
            cells[PROGRESS] = head = tail
            answered(tail)
            answered_at(now := t3 - start)
            if now > stop_at:
                break
        return idle, first_start - start

    def _book_responses(self, idle_ns: int) -> None:
        ledger = self._ledger
        sizes = np.diff(self._answered, prepend=0)
        ledger.requests = self._answered[-1]
        # A request that was never answered has waited at least until the end.
        finished = np.full(len(self._due), self._answered_at[-1])
        finished[: ledger.requests] = np.repeat(self._answered_at, sizes)
        responses = finished - self._due
        ledger.samples.histograms["response"].add(responses[responses >= 0])
        was_stopped = ledger.requests < len(self._due)
        ledger.samples.utilisation = math.inf if was_stopped else self._utilisation(sizes, idle_ns)

    def _utilisation(self, sizes: np.ndarray, idle_ns: int) -> float:
        """From 1 on, even full batches are answered more slowly than requests arrive."""
        stamps = np.array(self._ledger.stamps).reshape(-1, 4)
        actions = stamps[:, 3] - stamps[:, 0]
        wall_ns = self._answered_at[-1]
        between_batches = (wall_ns - idle_ns - actions.sum()) / len(actions)
        is_full = sizes == self._largest
        full_s = (actions[is_full] + between_batches).sum() / 1e9
        if full_s > wall_ns / 1e9 / 2:
            return float(full_s * self._load.per_s / sizes[is_full].sum())
        # A few full batches may only have met a stall, and a slowly growing queue has filled none.
        return self._full_batch_ns() / 1e9 * self._load.per_s / self._largest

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
