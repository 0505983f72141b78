"""One repeat of one run, in its worker, from turn to turn."""

import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rleval.measure.ledger import Ledger
from rleval.measure.loops import Loop, Play
from rleval.measure.probe import Probe
from rleval.measure.samples import Samples
from rleval.system.os_differences import page_faults

#: A warming call this many times the median, and this much longer, is a stall and not a cold cache.
STALL_FACTOR, STALL_NS = 10, 1_000_000


class Turn(NamedTuple):
    """What a run does when it is next asked to play."""

    #: Stop after this many batches of actions. None plays the repeat to its end.
    batches: int | None = None
    #: Or stop after this long. So all workers of a run play for equally long.
    ns: int | None = None
    #: Whether it is the first turn of its repeat.
    is_first: bool = True
    #: Move to a fresh copy of the network first.
    renews: bool = False
    #: Calls of the replay before that: first to warm the caches, then timed as `action_alone`.
    warming: int = 0
    alone: int = 0
    core: int | None = None
    #: The moment to start at, on the worker's clock, if other workers start with it.
    start_at: int | None = None


class Replay:
    """The run's action path on recorded observations, with an agent and a state of its own."""

    def __init__(self, loop: Loop, ledger: Ledger) -> None:
        ledger.flush_ns = 10**18  # `take_stamps` empties it instead
        self._ledger = ledger
        self._play = loop(ledger)

    def run(self, calls: int, probe: Probe | None = None) -> None:
        self._ledger.turn_batches = calls
        self._ledger.probe = probe
        self._play(None)

    def book(self, warming: int, samples: Samples) -> None:
        """Enter the calls just made. A warming call counts only if it stalled, and only for the
        maximum: among the few timed calls, it would make stalls look frequent."""
        stamps = self._ledger.take_stamps()
        if self._ledger.probe:
            samples.rated_alone.add(stamps[warming:], self._ledger.readings, turn=0)
        alone = samples.histograms["action_alone"]
        actions = stamps[:, -1] - stamps[:, 0]
        cold = actions[:warming]
        warm = actions[warming:]
        alone.add(warm)
        if warm.size and cold.max(initial=0) > STALL_FACTOR * np.median(warm) + STALL_NS:
            alone.max_ns = max(alone.max_ns, int(cold.max()))


class RepeatInPlay:
    """Other runs play between its turns, so it keeps all that they share with it."""

    def __init__(self, loop: Loop, ledger: Ledger) -> None:
        seed_libraries(ledger.work.seed + ledger.work.worker)
        self.ledger = ledger
        self._play: Play = loop(ledger)
        self._leave()

    def _leave(self) -> None:
        self._generators = [(put, get()) for get, put in _generators()]
        self._position = self.ledger.cells.tolist()

    def take(self, turn: Turn, replay: Replay | None) -> bool:
        """Returns whether the repeat has ended."""
        ledger = self.ledger
        ledger.turn_batches = turn.batches
        ledger.turn_end_ns = turn.ns and ledger.samples.wall_ns + turn.ns
        if ledger.probe:
            ledger.probe.resume(ledger.clock(), ledger.watches_cache)
        if replay:
            replay.run(turn.warming + turn.alone, ledger.probe)
        for put, state in self._generators:
            put(state)
        ledger.return_to(self._position)
        faults = page_faults()
        self._play(turn.start_at)
        ledger.pause()
        ledger.samples.page_faults += page_faults() - faults
        self._leave()
        if replay:
            replay.book(turn.warming, ledger.samples)
        return ledger.open_slots <= 0


def _generators() -> list[tuple[Callable[[], Any], Callable[[Any], Any]]]:
    """How to get and put the state of each global generator."""
    found: list[Any] = [(random.getstate, random.setstate)]
    found.append((np.random.get_state, np.random.set_state))
    if torch := sys.modules.get("torch"):
        found.append((torch.get_rng_state, torch.set_rng_state))
        if torch.cuda.is_initialized():
            found.append((torch.cuda.get_rng_state, torch.cuda.set_rng_state))
    return found


def seed_libraries(seed: int) -> None:
    """For RLlib's sampling, and for envs that draw from the global generators."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
