"""When a command has played enough repeats."""

import math
from collections.abc import Callable

from evaluator.analysis.gate import Gate
from evaluator.analysis.policies import compare_policies
from evaluator.analysis.precision import reach, widest
from evaluator.options.declarations import USUAL_MAX_SECONDS, Options
from evaluator.result.model import Result
from evaluator.runner.schedule import NextRepeat

#: A gate that cannot judge looks again once its intervals are this many times as narrow.
NARROWER = 1.5
#: The figures are worked out again once the repeats have grown by this factor.
LOOK_AGAIN = 1.1
#: On workers, the default work can leave a fast run too little time. So runs that are compared
#: there add repeats until their ratios are this close.
ON_WORKERS_WITHIN = 0.05
#: With any of these flags, the user has said how much to measure.
AMOUNTS = {"steps", "episodes", "repeats", "within"}


class StoppingRule:
    """It goes by the width of the intervals.

    Stopping at the first verdict would find differences that are only noise, so a gate looks at its
    verdict only at widths that were set beforehand.
    """

    def __init__(
        self,
        so_far: Callable[[], Result],
        options: Options,
        is_shown: bool,
        compares_on_workers: bool = False,
    ) -> None:
        """`so_far` gives the runs until now. `is_shown` is whether there is a progress bar."""
        self._so_far = so_far
        self._options = options
        self._wanted = options.within / 100 if options.within else math.inf
        # With --repeats, the user has said how long a gate may measure.
        self._gate_goes_on = options.fail_if_slower is not None and "repeats" not in options.given
        self._goes_on_unasked = compares_on_workers and not (
            self._gate_goes_on or AMOUNTS & options.given.keys()
        )
        self._may_add = bool(options.within) or self._gate_goes_on or self._goes_on_unasked
        #: The runs that still add repeats, where not all do.
        self._places: set[int] | None = None
        self._is_shown = is_shown
        self._reached = math.inf
        self._next_look = options.repeats

    def next_repeat(self, played: int, seconds: float, last_seconds: float) -> NextRepeat | None:
        """See `runner.schedule.ChooseRepeat`."""
        options = self._options
        is_added = played >= options.repeats
        limit = options.max_seconds or (USUAL_MAX_SECONDS if is_added else math.inf)
        if played and seconds + last_seconds > limit:
            return None
        if is_added and not self._may_add:
            return None
        if played >= self._next_look:
            self._next_look = max(played + 1, round(played * LOOK_AGAIN))
            if self._is_enough(self._look()):
                return None
        elif self._is_shown and 1 < played < options.repeats:
            self._look()
        status = f"repeat {played + 1}" if is_added else f"repeat {played + 1} of {options.repeats}"
        if math.isfinite(self._reached):
            status += f", within {self._reached:.1%}"
        return NextRepeat(status, self._places)

    def _look(self) -> Result:
        result = self._so_far()
        if len(result.checkpoints) > 1:
            compare_policies(result, self._options)
        self._reached = reach(result)
        return result

    def _is_enough(self, result: Result) -> bool:
        if self._goes_on_unasked:
            self._places = _in_wide_ratios(result)
            return not self._places
        if math.isinf(self._reached) or self._reached > self._wanted:
            return False
        if not self._gate_goes_on:
            return True
        assert self._options.fail_if_slower is not None
        # Runs without a partner are left out here, since more repeats would not give them one.
        gate = Gate.over(self._options.fail_if_slower, result.comparisons, ())
        if gate.slower or not gate.reasons:
            return True
        self._wanted = self._reached / NARROWER
        return False


def _in_wide_ratios(result: Result) -> set[int]:
    """The places of their runs. The others play no more, so their ratios stay as close."""
    wide = [c for c in result.comparisons if widest([(c.ratio, c.low, c.high)]) > ON_WORKERS_WITHIN]
    return {place for c in wide for place in (c.base_run, c.new_run) if place is not None}
