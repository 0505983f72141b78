"""When a command has played enough repeats, and enough episodes for the return."""

import math
from collections.abc import Callable

from rleval.analysis.checks.rule import LOOK_FACTOR
from rleval.analysis.precision import reach, widest
from rleval.measure import warmup
from rleval.options.declarations import (
    FEWEST_CHECKED_EPISODES,
    FIRST_LOOK_EPISODES,
    MAX_LISTED_EPISODES,
    USUAL_MAX_SECONDS,
    Options,
)
from rleval.result.model import Result
from rleval.runner.schedule import NextRepeat

#: The figures are worked out again once the repeats have grown by this factor.
LOOK_AGAIN = 1.1
#: On workers, the default work can leave a fast run too little time. So runs that are compared
#: there add repeats until their ratios are this close.
ON_WORKERS_WITHIN = 0.05
#: With any of these flags, the user has said how much to measure.
AMOUNTS = {"steps", "episodes", "repeats", "within"}
#: Repeats are added for this long at most while a run lacks undisturbed calls.
WAITING_SECONDS = 4
#: Of the time for added work, this share is kept for the episodes of a gate on the return.
EPISODES_SHARE = 0.5
#: The episodes grow by at most this factor at a time, since their time is only an estimate.
EPISODES_GROWTH = 4
#: Without --max-seconds, the episodes that a study plays unasked take at most this long.
USUAL_EPISODES_SECONDS = 300


class StoppingRule:
    """--within goes by the width of the intervals alone.

    Stopping at the first verdict would find differences that are only noise. So a check looks at
    its outcome only each time that the work has doubled, and allows for those looks.
    """

    def __init__(
        self,
        so_far: Callable[[], Result],
        options: Options,
        is_shown: bool,
        compares_on_workers: bool = False,
    ) -> None:
        """`so_far` judges the runs until now. `is_shown` is whether there is a progress bar."""
        self._so_far = so_far
        self._options = options
        self._wanted = options.within / 100 if options.within else math.inf
        checks_times = options.fail_if_slower is not None or options.budget is not None
        # With --repeats, the user has said how long a check may measure.
        self._checks_go_on = checks_times and "repeats" not in options.given
        self._goes_on_unasked = compares_on_workers and not (
            self._checks_go_on or AMOUNTS & options.given.keys()
        )
        self._may_add = bool(options.within) or self._checks_go_on or self._goes_on_unasked
        waits = "repeats" not in options.given and not warmup.shortened_seconds()
        self._waiting_seconds = WAITING_SECONDS if waits else 0
        self._waiting_end: float | None = None
        #: The runs that still add repeats, where not all do.
        self._places: set[int] | None = None
        self._is_shown = is_shown
        self._reached = math.inf
        self._next_look = self._next_check = options.repeats
        self._next_episodes_check = 0
        self._episodes_end = options.max_seconds
        self._usual_end = 0.0

    def next_repeat(self, played: int, seconds: float, last_seconds: float) -> NextRepeat | None:
        """See `runner.schedule.ChooseRepeat`."""
        options = self._options
        is_added = played >= options.repeats
        limit = options.max_seconds or (USUAL_MAX_SECONDS if is_added else math.inf)
        if is_added and options.fail_if_return_drops is not None and not options.return_episodes:
            limit *= 1 - EPISODES_SHARE
        if played and seconds + last_seconds > limit:
            return None
        if is_added and self._waits(seconds, last_seconds):
            return NextRepeat(f"repeat {played + 1}, waiting for a quiet moment")
        if is_added and not self._may_add:
            return None
        if played >= self._next_look or played == self._next_check:
            self._next_look = max(played + 1, round(played * LOOK_AGAIN))
            if self._is_enough(self._look(), played):
                return None
        elif self._is_shown and 1 < played < options.repeats:
            self._look()
        status = f"repeat {played + 1}" if is_added else f"repeat {played + 1} of {options.repeats}"
        if math.isfinite(self._reached):
            status += f", within {self._reached:.1%}"
        return NextRepeat(status, self._places)

    def _waits(self, seconds: float, last_seconds: float) -> bool:
        """It waits by playing on, so that the tails meet slow spells as often as ever."""
        if self._waiting_end is None:
            self._waiting_end = seconds + self._waiting_seconds
        if self._may_add or seconds + last_seconds / 2 >= self._waiting_end:
            return False
        return any(run.undisturbed and run.undisturbed.wants_more for run in self._look().runs)

    def _look(self) -> Result:
        result = self._so_far()
        self._reached = reach(result)
        return result

    def _is_enough(self, result: Result, played: int) -> bool:
        if self._goes_on_unasked:
            self._places = _in_wide_ratios(result)
            return not self._places
        if self._options.within and self._reached > self._wanted:
            return False
        if not self._checks_go_on:
            return True
        if played < self._next_check:
            return False
        self._next_check = played * LOOK_FACTOR
        of_times = [check for check in result.checks if check.kind != "return"]
        has_failed = any(check.outcome == "failed" for check in of_times)
        return has_failed or not any(check.lacks == "repeats" for check in of_times)

    def more_episodes(self, played: int, seconds: float, seconds_each: float) -> int:
        """See `runner.return_episodes.ChooseEpisodes`."""
        options = self._options
        if options.return_episodes:
            return options.return_episodes - played
        if options.fail_if_return_drops is None:
            if more := self._usual_episodes(played, seconds, seconds_each):
                return more
            if not options.budget:
                return 0
        if played >= self._next_episodes_check:
            if not _wants_episodes(self._so_far(), played):
                return 0
            wanted = max(FIRST_LOOK_EPISODES, played * LOOK_FACTOR)
            self._next_episodes_check = min(wanted, MAX_LISTED_EPISODES)
        if self._episodes_end is None:
            shortest = EPISODES_SHARE * USUAL_MAX_SECONDS
            self._episodes_end = max(USUAL_MAX_SECONDS, seconds + shortest)
        fitting = math.floor((self._episodes_end - seconds) / seconds_each) if played else 2
        more = min(fitting, max(played * (EPISODES_GROWTH - 1), 2))
        if not options.max_seconds:
            more = max(more, FEWEST_CHECKED_EPISODES - played)
        return max(min(more, self._next_episodes_check - played), 0)

    def _usual_episodes(self, played: int, seconds: float, seconds_each: float) -> int:
        if not played:
            self._usual_end = self._options.max_seconds or seconds + USUAL_EPISODES_SECONDS
        left = self._usual_end - seconds
        fitting = math.floor(left / seconds_each) if played else int(left > 0)
        grown = max(played * (EPISODES_GROWTH - 1), 1)
        return max(min(fitting, grown, self._options.usual_episodes - played), 0)


def _wants_episodes(result: Result, played: int) -> bool:
    """The gate on the return does not settle for the few episodes that the timing played."""
    return any(
        check.lacks == "episodes"
        or (not played and check.kind == "return" and check.outcome != "cannot judge")
        for check in result.checks
    )


def _in_wide_ratios(result: Result) -> set[int]:
    """The places of their runs. The others play no more, so their ratios stay as close."""
    wide = [c for c in result.comparisons if widest([(c.ratio, c.low, c.high)]) > ON_WORKERS_WITHIN]
    return {place for c in wide for place in (c.base_run, c.new_run) if place is not None}
