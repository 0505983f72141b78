"""How much each run plays, and in which turns. These are functions of the warm-up's figures."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from evaluator.measure.samples import Work
from evaluator.runner.repeat import Turn
from evaluator.runner.spec import Plan, RunSpec

REPEAT_SECONDS = 1.7
#: The largest batch gets at least this many calls in a repeat.
MIN_BATCHES = 8
#: The same in a turn.
MIN_TURN_BATCHES = 12
#: The slowest run's turn lasts this long.
TURN_SECONDS = 0.03
#: It grows, up to LONGEST_TURN_SECONDS, until the fastest run's turn lasts this long.
SHORTEST_TURN_SECONDS = 0.005
LONGEST_TURN_SECONDS = 0.08
#: After a switch between runs, the replay warms the caches for this long.
WARMING_SECONDS = 0.002
#: The fewest and the most calls of that.
WARMING_CALLS = (3, 200)
#: `action_alone` gets this many calls for each call in the loop.
ALONE_SHARE = 0.25
MOST_ALONE_CALLS = 2000

Item = TypeVar("Item")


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
        self._work = plan.jobs[0].work
        self._turn_steps = self._choose_turn_steps()
        self._steps = self._work.steps
        if not (self._work.steps or self._work.episodes):
            self._steps = self._choose_steps()

    @property
    def has_short_turns(self) -> bool:
        """If not, a run plays each repeat in one turn."""
        return self._turn_steps is not None

    def _choose_turn_steps(self) -> int | None:
        """The steps of a short turn, or None if each repeat is to be played in one turn."""
        runs = list(self._paces)
        if len(runs) == 1 or self._work.seconds:
            return None
        if self._work.rate_hz:
            return None  # a pause would break a paced loop's rhythm
        if any(run.workers for run in runs):
            return None  # each turn on Ray would end with a wait for its slowest worker
        rates = [pace.steps_per_s for pace in self._paces.values()]
        if all(pace.has_replay for pace in self._paces.values()):
            for_fastest = min(max(rates) * SHORTEST_TURN_SECONDS, min(rates) * LONGEST_TURN_SECONDS)
            steps = max(min(rates) * TURN_SECONDS, for_fastest)
        else:
            # A turn then starts with cold caches. Even the fastest run's must be long enough for
            # those first calls not to matter.
            steps = max(rates) * TURN_SECONDS
        return self._even(max(steps, MIN_TURN_BATCHES * max(run.size for run in runs)))

    def _choose_steps(self) -> int:
        rate = min(1 / self._step_seconds(run) for run in self._paces)
        rate = min(rate, self._work.rate_hz or math.inf)
        least = MIN_BATCHES * max(run.slots for run in self._paces)
        return self._even(max(rate * REPEAT_SECONDS, least))

    def _step_seconds(self, run: RunSpec) -> float:
        """The time of one step, with its share of the replay's calls."""
        pace = self._paces[run]
        calls = self._warming(run) / self._turn_steps if self._turn_steps else 0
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

    def work(self, run: RunSpec) -> Work:
        """What each of the run's envs plays in a repeat."""
        if self._steps is None:
            return self._work
        calls = math.ceil(self._steps / run.slots)
        if not self._work.steps:
            calls = max(calls, self._plan.least_calls)
        return dataclasses.replace(self._work, steps=calls)

    def turn(self, run: RunSpec, number: int, core: int | None) -> Turn:
        batches = None
        if self._turn_steps:
            batches = max(1, round(self._turn_steps / run.size))
        alone = 0
        if self._paces[run].times_replay:
            limits = [calls for calls in (batches, self.work(run).steps) if calls]
            calls = min(limits, default=MOST_ALONE_CALLS)
            alone = min(math.ceil(ALONE_SHARE * calls), MOST_ALONE_CALLS)
        return Turn(
            until=batches * (number + 1) if batches else None,
            warming=self._warming(run) if batches or alone else 0,
            alone=alone,
            core=core if self._paces[run].may_pin else None,
        )


def balanced(items: Sequence[Item], number: int) -> list[Item]:
    """The order for a round: each item is early as often as late, and after different others."""
    first = number // 2 % len(items)
    rotated = [*items[first:], *items[:first]]
    return rotated[::-1] if number % 2 else rotated
