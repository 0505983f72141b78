"""How much each run plays, and in which turns. These are functions of the warm-up's figures.

A shared machine changes speed within seconds, so the runs of a command take short turns. The clock
stops between turns, so the episodes and the phases' times are those of an uninterrupted repeat.
A turn opens with untimed calls that warm the caches, and resumes with an env step, so that every
timed action follows one. The env cannot be warmed without moving it, so that step counts cold.
"""

import dataclasses
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple, TypeVar

from rleval.measure.samples import Work
from rleval.messages.errors import BadInput
from rleval.result.model import ENOUGH
from rleval.runner.repeat import Turn
from rleval.runner.spec import Plan, RunSpec

#: By default, a repeat lasts this long on the slowest run.
REPEAT_SECONDS = 1.7
#: It is this much shorter where disturbances are probed for, since that takes time too.
PROBING_SECONDS = 0.2
#: The same where the times only show which run is fastest.
GLIMPSE_SECONDS = 0.1
#: A whole episode that was played in turns takes the place of part of that, down to this.
SHORTEST_REPEAT_SECONDS = 0.4
#: So many short turns share a copy of the network.
TURNS_PER_BLOCK = 4
#: The largest batch gets at least this many calls in a repeat.
MIN_BATCHES = 8
#: The same in a turn.
MIN_TURN_BATCHES = 12
#: The slowest run's turn lasts this long.
TURN_SECONDS = 0.03
#: It grows, up to LONGEST_TURN_SECONDS, until the fastest run's turn lasts this long.
SHORTEST_TURN_SECONDS = 0.005
LONGEST_TURN_SECONDS = 0.08
#: The turns of a whole episode are this many times as long, since it has so many of them.
EPISODE_TURN_FACTOR = 4
#: On Ray workers, a turn is a slice of time. It is this long, since each costs a round trip.
SLICE_SECONDS = 0.05
#: A sampler of RLlib's loses about 4 ms to cold caches in each turn, so its turns last this long.
SAMPLER_TURN_SECONDS = 0.15
#: After a switch between runs, the replay warms the caches for this long.
WARMING_SECONDS = 0.002
#: The fewest and the most calls of that.
WARMING_CALLS = (3, 200)
#: `action_alone` gets this many calls for each call in the loop.
ALONE_SHARE = 0.25
MOST_ALONE_CALLS = 2000

#: The default work is cut to fill this share of --max-seconds, which leaves room for the switches.
MAX_SECONDS_SHARE = 0.7
#: --steps is refused if one repeat would take twice --max-seconds, and this much longer.
OVERRUN_SECONDS = 30

Item = TypeVar("Item")


class NextRepeat(NamedTuple):
    #: What the progress bar is to show meanwhile.
    status: str
    #: The places of the runs that play it. None stands for all.
    places: Collection[int] | None = None


#: Given the repeats played, the seconds since the timing began and those of the last repeat.
#: It returns None if there is to be no further repeat.
ChooseRepeat = Callable[[int, float, float], NextRepeat | None]


def repeats(choose: ChooseRepeat, start: float) -> Iterator[tuple[int, NextRepeat]]:
    """Each repeat to play, with its number."""
    last_seconds = 0.0
    for number in count():
        began = time.perf_counter()
        if not (chosen := choose(number, began - start, last_seconds)):
            return
        yield number, chosen
        last_seconds = time.perf_counter() - began


@dataclass(frozen=True)
class Pace:
    """How fast a run was in its warm-up."""

    steps_per_s: float
    action_s: float
    may_pin: bool
    #: Whether it has a replay to warm the caches with, and whether that is timed too.
    has_replay: bool
    times_replay: bool


class Schedule:
    """All runs play the same steps, unless a large batch needs more for a percentile."""

    def __init__(self, plan: Plan, paces: Mapping[RunSpec, Pace]) -> None:
        self._plan = plan
        self._paces = paces
        self._plays_late = any(
            run.setup.scenario and run.setup.scenario.plays_late for run in paces
        )
        self._work = dataclasses.replace(plan.jobs[0].work, drops_ticks=self._plays_late)
        self._on_workers = any(run.workers for run in paces)
        self._turn_steps = self._choose_turn_steps()
        self.choose_steps(seconds_timed=0)

    def choose_steps(self, seconds_timed: float) -> None:
        """`seconds_timed` is how long the slowest run has played in turns already."""
        self._steps = self._work.steps
        if self._work.steps or self._work.episodes:
            return
        options = self._plan.options
        rates = [1 / self._step_seconds(run) for run in self._paces]
        rates = [min(rate, self._work.rate_hz or math.inf) for rate in rates]
        usual = min(rates) * REPEAT_SECONDS
        probing = PROBING_SECONDS if any(map(self.is_probed, self._paces)) else 0
        spent = probing + seconds_timed / options.repeats
        seconds = max(REPEAT_SECONDS - spent, SHORTEST_REPEAT_SECONDS)
        for_a_p99 = math.ceil(ENOUGH["p99"] / options.repeats)
        steps = max(min(rates) * seconds, min(usual, for_a_p99))
        if self._plays_late and not self._work.rate_hz:
            steps = min(rates) * GLIMPSE_SECONDS
        if options.max_seconds:
            one_step_of_each = sum(1 / rate for rate in rates)
            share = MAX_SECONDS_SHARE * options.max_seconds / options.repeats
            steps = min(steps, share / one_step_of_each)
        self._steps = self._even(max(steps, MIN_BATCHES * max(run.slots for run in self._paces)))

    def refuse_endless_steps(self) -> None:
        """The first repeat is always played, so --max-seconds alone would not end it."""
        steps, limit = self._plan.options.steps, self._plan.options.max_seconds
        if not (steps and limit):
            return
        tick = 1 / self._work.rate_hz if self._work.rate_hz else 0
        seconds = steps * sum(max(self._step_seconds(run), tick) for run in self._paces)
        if seconds > limit + max(limit, OVERRUN_SECONDS):
            raise BadInput(
                f"One repeat of --steps {steps} would take about {seconds:,.0f} s, far beyond "
                f"--max-seconds {limit:g}.",
                "Lower --steps, or leave it out so that the work is made to fit.",
            )

    @property
    def has_short_turns(self) -> bool:
        """If not, a run plays each repeat in one turn."""
        return self._turn_steps is not None

    def _choose_turn_steps(self) -> int | None:
        """The steps of a short turn, or None if each repeat is to be played in one turn."""
        runs = list(self._paces)
        if len(runs) == 1 or self._work.seconds or self._plan.closes_envs:
            return None
        if self._work.rate_hz:
            return None  # a pause would break a paced loop's rhythm
        if self._on_workers and self._work.episodes:
            return None  # that times a whole evaluation, with its wait for the last worker
        rates = [pace.steps_per_s for pace in self._paces.values()]
        if self._on_workers:
            steps = min(rates) * SLICE_SECONDS
        elif all(pace.has_replay for pace in self._paces.values()):
            for_fastest = min(max(rates) * SHORTEST_TURN_SECONDS, min(rates) * LONGEST_TURN_SECONDS)
            steps = max(min(rates) * TURN_SECONDS, for_fastest)
        else:
            # A turn then starts with cold caches. Even the fastest run's must be long enough for
            # those first calls not to matter.
            steps = max(
                pace.steps_per_s * _cold_turn_seconds(run, TURN_SECONDS)
                for run, pace in self._paces.items()
            )
        return self._even(max(steps, MIN_TURN_BATCHES * max(run.slots for run in runs)))

    def _step_seconds(self, run: RunSpec) -> float:
        """The time of one step, with its share of the replay's calls."""
        pace = self._paces[run]
        calls = 0.0
        if self._turn_steps and pace.has_replay:
            calls += self._warming(run) / self._turn_steps
        if pace.times_replay:
            calls += ALONE_SHARE
        return 1 / pace.steps_per_s + calls * pace.action_s

    def _even(self, steps: float) -> int:
        """A count that every layout can split evenly, where that is not much more."""
        common = math.lcm(*(run.slots for run in self._paces))
        return math.ceil(steps / common) * common if common <= steps else math.ceil(steps)

    def _warming(self, run: RunSpec) -> int:
        least, most = WARMING_CALLS
        return min(max(math.ceil(WARMING_SECONDS / self._paces[run].action_s), least), most)

    def is_probed(self, run: RunSpec) -> bool:
        """More threads or a GPU's driver could disturb the probe, or be disturbed unseen."""
        has_typical_time = run.setup.scenario and run.setup.scenario.has_typical_time
        return bool(has_typical_time and self._paces[run].may_pin and not self._work.deadline_ms)

    def work(self, run: RunSpec) -> Work:
        """What each of the run's envs plays in a repeat."""
        work = dataclasses.replace(self._work, is_probed=self.is_probed(run))
        if self._steps is None:
            return work
        calls = math.ceil(self._steps / run.slots)
        if not self._work.steps:
            calls = max(calls, self._plan.least_calls)
        return dataclasses.replace(work, steps=calls)

    def turn(self, run: RunSpec, number: int, core: int | None) -> Turn:
        pace = self._paces[run]
        batches = None
        if self._turn_steps:
            batches = max(1, round(self._turn_steps / run.slots))
        alone = 0
        if pace.times_replay:
            limits = [calls for calls in (batches, self.work(run).steps) if calls]
            calls = min(limits, default=MOST_ALONE_CALLS)
            alone = min(math.ceil(ALONE_SHARE * calls), MOST_ALONE_CALLS)
        # Only a replay can warm a fresh copy's caches outside the clock.
        renews_often = run.setup.backend.renews_each_turn and pace.has_replay
        turn = Turn(
            batches=batches,
            is_first=number == 0,
            renews=number > 0 and (renews_often or number % TURNS_PER_BLOCK == 0),
            warming=self._warming(run) if batches or alone else 0,
            alone=alone,
            core=core if pace.may_pin else None,
        )
        if self._in_slices:  # so that no worker plays on alone, and faster, while the others wait
            for_batches = MIN_TURN_BATCHES * run.slots / pace.steps_per_s
            seconds = max(_cold_turn_seconds(run, SLICE_SECONDS), for_batches)
            return turn._replace(batches=None, ns=round(seconds * 1e9))
        return turn

    def episode_turn(self, run: RunSpec, number: int, core: int | None) -> Turn:
        turn = self.turn(run, number, core)
        assert turn.batches, "an episode is played in turns only if those are short"
        return turn._replace(batches=turn.batches * EPISODE_TURN_FACTOR, alone=0)

    @property
    def _in_slices(self) -> bool:
        return self._on_workers and self.has_short_turns

    def order(self, done: Mapping[RunSpec, float], repeat: int) -> Iterator[RunSpec]:
        """Whose turn it is, until all have ended.

        `done` has the runs that still play, each with the share of its work that it has played.
        The caller keeps it up to date.
        """
        for number in count(repeat):
            if not done:
                return
            runs = round_order(list(done), number)
            yield from furthest_behind(runs, done) if self._in_slices else runs


def _cold_turn_seconds(run: RunSpec, usual: float) -> float:
    return usual if run.setup.backend.lean else SAMPLER_TURN_SECONDS


def furthest_behind(runs: Sequence[RunSpec], done: Mapping[RunSpec, float]) -> Iterator[RunSpec]:
    """That run, and then the other policies of its setup that it has overtaken.

    So a fast run's few slices are spread among a slow run's many, and rivals stay neighbours.
    """
    behind = min(runs, key=done.__getitem__)
    yield behind
    for run in runs:
        is_rival = run != behind and run.without_policy() == behind.without_policy()
        if is_rival and done[run] < done.get(behind, 1):
            yield run


def round_order(runs: Sequence[RunSpec], number: int) -> list[RunSpec]:
    """On workers, a turn can be a whole repeat, in which the machine changes speed.

    So there, runs that differ only in their policy stay neighbours.
    """
    if not any(run.workers for run in runs):
        return balanced(runs, number)
    alike: dict[RunSpec, list[RunSpec]] = {}
    for run in runs:
        alike.setdefault(run.without_policy(), []).append(run)
    groups = balanced(list(alike.values()), number)
    return [run for group in groups for run in balanced(group, number)]


def balanced(items: Sequence[Item], number: int) -> list[Item]:
    """The order for a round: each item is early as often as late, and after different others."""
    first = number // 2 % len(items)
    rotated = [*items[first:], *items[:first]]
    return rotated[::-1] if number % 2 else rotated
