"""Books every nanosecond of a repeat to exactly one phase."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np
import psutil

from rleval.measure import heartbeat
from rleval.measure.probe import PROBE_EVERY_NS, Probe, Reading
from rleval.measure.samples import Samples, Stretch, Work, thinned
from rleval.result.model import ACTION_PHASES

FLUSH_NS = 250_000_000
MAX_STRETCHES = 64
#: The int64 columns that the ledger streams for --samples, one row per batch of actions.
SPOOL_COLUMNS = ("start", *ACTION_PHASES, "env")


class Ledger:
    """The hot loops only append to lists. A few times a second, `flush` folds them away."""

    def __init__(
        self,
        work: Work,
        cells: memoryview | None = None,
        clock: Callable[[], int] = time.perf_counter_ns,
        sleep: Callable[[float], None] = time.sleep,
        spool: BinaryIO | None = None,
    ) -> None:
        self.work = work
        self.clock = clock
        self.sleep = sleep
        self.spool = spool
        self.cells = heartbeat.Heartbeat().cells if cells is None else cells
        self.samples = Samples()
        #: Four per batch: before and after preprocess, after forward, after postprocess.
        self.stamps: list[int] = []
        self.env_ns: list[int] = []
        #: When spooling: how many env steps came before each batch.
        self.env_marks: list[int] = []
        self.extra_ns: defaultdict[Any, list[int]] = defaultdict(list)
        self.action_ns = 0
        self.envs: list[Any] = []
        #: For envs that only step together: it is given all their actions before any of them steps.
        self.step_together: Callable[[Sequence[Any]], None] | None = None
        #: Given the first env, it returns a wrapper to play in its place.
        self.around_first_env: Callable[[Any], Any] | None = None
        #: Envs that still owe work. The loops end when none does.
        self.open_slots = 0
        self.flush_ns = FLUSH_NS
        #: Called after each flush with the action times in it; True ends the repeat.
        self.on_flush: Callable[[np.ndarray], bool | None] = lambda _: False
        #: The batches of actions left in this turn. None lets the loop play the repeat to its end.
        self.turn_batches: int | None = None
        #: For a turn that is a slice of time: the repeat's wall time at which it ends.
        self.turn_end_ns: int | None = None
        self._turn_actions: list[np.ndarray] = []
        self.started_at: int | None = None
        self._paused_at: int | None = None
        #: When the loop is to call `flush`. With a probe, that is more often than it folds.
        self.next_flush = 0
        self._next_fold = self._start = 0
        self.probe: Probe | None = None
        #: Whether the network is so large that it feels the shared cache.
        self.watches_cache = False
        #: The probe's, for the calls that are not folded yet.
        self.readings: list[Reading] = []
        #: Added to the time on the clock, for resets that belong to the work or do not.
        self._correction_ns = 0
        self._flushed = (0, tuple(self.samples.ns.values()))
        self._held_row = np.empty((0, len(SPOOL_COLUMNS)), np.int64)
        self._process = psutil.Process()
        #: Memory that rleval's own copies of the network have added. It is no leak of the run's.
        self.own_bytes = 0
        #: The steps of a loop whose batches differ in size. It counts them itself.
        self.requests = 0

    def start(self, at: int | None = None) -> None:
        """Begin now, or at a moment agreed with other workers; lateness counts as idle.

        After `pause`, the clock goes on as if there had been none.
        """
        if self.probe:
            self.probe.read(self.clock())
            self.readings = list(self.probe.history)
        if self._paused_at is not None:
            now = self.clock()
            self._start += now - self._paused_at
            self._paused_at = None
            self._plan_fold(now)
            return
        self._start = self.started_at = self.clock() if at is None else at
        if at is not None:
            self.wait_until(at)
            self.samples.ns["idle"] = self.clock() - at
        self._plan_fold(self._start)

    def stop_clock(self) -> None:
        if self._paused_at is None:
            self._paused_at = self.clock()

    def pause(self) -> None:
        """End a turn, and keep its median action time."""
        self.stop_clock()
        if self.probe:
            self.readings.append(self.probe.read(self.clock()))
        self._fold()
        actions = np.concatenate(self._turn_actions or [np.empty(0)])
        if actions.size:
            self.samples.turn_p50_ns.append(float(np.median(actions)))
        self._turn_actions.clear()

    @property
    def turn_is_over(self) -> bool:
        if self.turn_end_ns is not None:
            return self.samples.wall_ns >= self.turn_end_ns
        return self.turn_batches is not None and self.turn_batches <= 0

    def return_to(self, position: list[int]) -> None:
        """Show this repeat's episode and step again, after others have used the cells."""
        for cell in (heartbeat.EPISODE, heartbeat.STEP):
            self.cells[cell] = position[cell]

    def take_stamps(self) -> np.ndarray:
        """For a ledger that keeps no books: a row for each batch since the last call."""
        stamps = np.array(self.stamps, np.int64).reshape(-1, 4)
        self._clear()
        return stamps

    def _clear(self) -> None:
        for pending in (self.stamps, self.env_ns, self.env_marks, *self.extra_ns.values()):
            pending.clear()

    def wait_until(self, moment: int) -> None:
        while (remaining := moment - self.clock()) > 0:
            self.cells[heartbeat.PHASE] = heartbeat.IDLE
            self.cells[heartbeat.PROGRESS] += 1
            self.sleep(min(remaining, FLUSH_NS) / 1e9)

    def book_skipped(self, ns: int) -> None:
        """Idle time that a loop jumped over. It counts as if it had passed."""
        self.samples.ns["idle"] += ns
        self.samples.skipped_ns += ns
        self._correction_ns += ns

    def book_batches(self, stamps: np.ndarray) -> np.ndarray:
        """Enter rows of four stamps. Returns their action times."""
        actions = stamps[:, 3] - stamps[:, 0]
        for name, durations in zip(ACTION_PHASES, np.diff(stamps).T, strict=True):
            self._book_phase(name, durations)
        self.samples.histograms["action"].add(actions)
        if self.samples.first_call_ns is None and actions.size:
            self.samples.first_call_ns = int(actions[0])
        return actions

    def _book_phase(self, name: str, durations: np.ndarray) -> None:
        self.samples.histograms[name].add(durations)
        self.samples.ns[name] = self.samples.histograms[name].total_ns

    def book(self, preprocess: int, forward: int, postprocess: int) -> None:
        """Enter a batch whose phases were timed in pieces."""
        total = preprocess + forward + postprocess
        start = self.clock() - total
        self.stamps += start, start + preprocess, start + preprocess + forward, start + total
        self.action_ns += total
        self.env_marks.append(len(self.env_ns))
        if self.turn_batches is not None:
            self.turn_batches -= 1

    def book_first_reset(self, spent: int, counts: bool) -> None:
        """It is made before the clock starts. But a number of episodes takes as many resets, so
        there it counts: otherwise a layout with more envs would get more of them for free."""
        if self.work.episodes and counts:
            self.samples.ns["reset"] += spent
            self._correction_ns += spent
        else:
            self.samples.first_resets_ns += spent

    def book_reset(self, spent: int, counts: bool) -> None:
        """An env that has played its episodes only keeps the batch full. Its resets are free."""
        if self.work.episodes and not counts:
            self._correction_ns -= spent
        else:
            self.samples.ns["reset"] += spent

    def book_policy(self, policy: str, agents: int, **phase_ns: int) -> None:
        """One policy's part in a multi-agent batch, which is already in the ledger as a whole."""
        self.samples.agent_steps[policy] += agents
        for phase, spent in phase_ns.items():
            self.extra_ns[policy, phase].append(spent)

    def flush(self) -> None:
        if self.probe:
            now = self.clock()
            self.readings.append(self.probe.read(now))
            self._correction_ns -= self.clock() - now
            if now < self._next_fold:
                # The loops compare it with the end of an action, so it counts from the last one's.
                last = self.stamps[-1] if self.stamps else now
                self.next_flush = min(last + PROBE_EVERY_NS, self._next_fold)
                return
        actions = self._fold()
        self.cells[heartbeat.PROGRESS] += 1
        now = self.clock()
        if self.on_flush(actions) or now >= self._time_limit():
            self.open_slots = 0
        self._plan_fold(now)

    def close(self, complete: bool = True) -> Samples:
        if self.started_at is not None:
            self._fold()
        for env in self.envs:
            env.stop_counting()
            self.samples.actions |= env.kept_actions()
        if self.spool:
            with contextlib.suppress(OSError):  # a full disk has already raised in `_fold`
                self.spool.write(self._held_row.tobytes())
                self.spool.flush()
            self._held_row = self._held_row[:0]
        self.samples.complete = complete
        return self.samples

    def _time_limit(self) -> float:
        return self._start + (self.work.seconds or np.inf) * 1e9

    def _plan_fold(self, now: int) -> None:
        moment = min(now + self.flush_ns, self._time_limit())
        if self.turn_end_ns is not None:  # so the loops need no other look at the clock
            moment = min(moment, self._start + self.turn_end_ns)
        self.next_flush = self._next_fold = int(moment)
        if self.probe:
            self.next_flush = min(now + PROBE_EVERY_NS, self._next_fold)

    def _fold(self) -> np.ndarray:
        samples = self.samples
        samples.wall_ns = (self._paused_at or self.clock()) - self._start + self._correction_ns
        stamps = np.array(self.stamps, np.int64).reshape(-1, 4)
        actions = self.book_batches(stamps)
        env = np.array(self.env_ns, np.int64)
        self._book_phase("env", env)
        for key, values in self.extra_ns.items():
            samples.histograms[key].add(np.array(values, np.int64))
        if self.turn_batches is not None:
            self._turn_actions.append(actions)
        if self.probe:
            samples.rated.add(stamps, self.readings, turn=len(samples.turn_p50_ns))
            samples.best_probe_ns = self.probe.best_ns
            samples.best_cache_ns = self.probe.cache.best_ns
            self.readings = list(self.probe.history)
        rows = self._rows(stamps, np.diff(stamps), env) if self.spool else None
        self._clear()
        samples.ns["other"] += samples.wall_ns - sum(samples.ns.values())
        self._count_steps()
        if self.spool and rows is not None and rows.size:  # last, since a full disk raises
            self.spool.write(rows.tobytes())
            self.spool.flush()
        return actions

    def _rows(self, stamps: np.ndarray, phases: np.ndarray, env: np.ndarray) -> np.ndarray:
        """A turn ends between an action and its env step, so the last row waits for the next."""
        marks = [0, *self.env_marks, env.size] if self.envs else [0] * (len(stamps) + 2)
        late, *env_by_batch = np.diff(np.concatenate([[0], env.cumsum()])[marks])
        fresh = np.column_stack([stamps[:, 0] - self._start, phases, env_by_batch]).astype(np.int64)
        self._held_row[:, -1] += late
        rows = np.concatenate([self._held_row, fresh])
        ready = len(rows) - 1 if self.open_slots > 0 and len(rows) else len(rows)
        self._held_row = rows[ready:]
        return rows[:ready]

    def _count_steps(self) -> None:
        samples = self.samples
        if self.envs:
            played = samples.histograms["env"].n
            samples.steps = sum(env.counted_steps for env in self.envs)
            samples.discarded_steps = played - samples.steps
        else:
            played = self.requests or samples.histograms["action"].n * self.work.envs
            samples.steps = played
        played_before, ns_before = self._flushed
        ns = tuple(samples.ns.values())
        if played > played_before:
            spent = tuple(now - before for now, before in zip(ns, ns_before, strict=True))
            memory = self._process.memory_info().rss - self.own_bytes
            stretch = Stretch(played - played_before, spent, memory)
            samples.series = thinned([*samples.series, stretch], MAX_STRETCHES)
            self._flushed = played, ns
