"""Choose each load for a server from how it fared with the last ones."""

import math
from collections.abc import Generator
from itertools import count
from statistics import median

import numpy as np

from evaluator.analysis.capacity import (
    RESOLUTION,
    is_within,
    judge_schedules,
    responses,
    seems_met,
)
from evaluator.measure.samples import Load, LoadLog, Samples, Searched, Served
from evaluator.options.declarations import Options
from evaluator.options.types import read_limits
from evaluator.result.model import ENOUGH

#: Yields each schedule to play, and is sent its samples.
Schedules = Generator[Load, Samples, None]

SCHEDULE_SECONDS = 0.15
#: A schedule also has the requests for a p99, and near full load for this many batches.
FEWEST_BATCHES = 30
#: But a slow policy gets only as many as it answers in this time, down to FEWEST_REQUESTS.
MOST_BUSY_SECONDS = 3
FEWEST_REQUESTS, MOST_REQUESTS = 100, 200_000
#: The first search starts at this share of the rate of full batches back to back.
FIRST_SHARE = 0.9
#: The lightest load is one request in the time of this many full batches.
LIGHTEST_GAP = 100
#: After each miss, the confirmation lowers the rate by this many times the last step.
STEP_GROWTH = 1.5
#: The curve also gets these shares of the capacity.
CURVE_SHARES = (0.1, 0.4, 0.7)
#: The agents that have a state, where their rate is not known.
USUAL_AGENTS = 1000
#: A first look, at whether one action alone is beyond the budget.
PROBE_REQUESTS = 20
WITHOUT_POLICY = Load(per_s=5000, requests=3000, agents=1, without_policy=True)


class LoadSearch:
    """One run's searches, and the confirmation of what they found. It fills `log`."""

    def __init__(self, options: Options, largest: int, full_speed_per_s: float) -> None:
        self.log = LoadLog(read_limits(options.budget), options.rate, options.agents)
        self._options = options
        self._largest = largest
        self._full_speed = full_speed_per_s
        self._lightest = full_speed_per_s / largest / LIGHTEST_GAP
        self._numbers = count()
        self._is_hopeless = False

    def repeat(self) -> Schedules:
        """One search. With --agents, one schedule of their load."""
        log = self.log
        if log.agents and log.agent_hz:
            yield from self._serve(log.agents * log.agent_hz, log.judged, self._enough_each)
            return
        if not (log.searches or self._is_hopeless):
            yield from self._probe()
        if not self._is_hopeless:
            yield from self._search()

    def conclude(self) -> Schedules:
        log = self.log
        if log.searches:
            yield from self._confirm()
        elif log.agents and (lacking := ENOUGH["p99"] - responses(log.judged).n) > 0:
            yield from self._serve(log.judged[0].load.per_s, log.judged, lacking)
        log.is_final = True
        rate = log.judged[0].load.per_s
        if log.agents or judge_schedules(log.judged, log.limits).met:
            for share in CURVE_SHARES:
                yield from self._serve(share * min(rate, self._full_speed), log.others)
        if not self._is_hopeless:
            log.without_policy = yield WITHOUT_POLICY

    def _probe(self) -> Schedules:
        """No load can help if the median action is far beyond a limit."""
        log = self.log
        load = self._load(self._lightest)._replace(requests=PROBE_REQUESTS)
        probe = Served(load, (yield load))
        action_us = probe.samples.histograms["action"].percentile(50) / 1e3
        self._is_hopeless = action_us > 2 * min(limit.us for limit in log.limits)
        if self._is_hopeless:
            log.judged = [probe]

    def _search(self) -> Schedules:
        """Step ever further up or down until the outcome changes, and then halve that gap.

        It comes from above, since with --max-wait-ms a low rate can miss where a high one meets.
        """
        rate = FIRST_SHARE * self._full_speed
        if self.log.searches:
            rate = self._found() * math.sqrt(RESOLUTION)
        schedules: list[Served] = []
        met = 0.0
        missed = math.inf
        step = RESOLUTION
        while missed > self._lightest and missed > met * RESOLUTION * 1.001:
            yield from self._serve(rate, schedules)
            if seems_met(schedules[-1:], self.log.limits):
                met = rate
            else:
                missed = rate
            if met and missed < math.inf:
                rate = math.sqrt(met * missed)
            else:
                rate = rate * step if met else max(rate / step, self._lightest)
                step *= step
        self.log.searches.append(Searched(met, schedules))

    def _found(self) -> float:
        return max(median(each.per_s for each in self.log.searches), self._lightest)

    def _confirm(self) -> Schedules:
        """Lower the rate, ever faster, until fresh schedules together meet the budget."""
        log = self.log
        rate = self._found()
        step = math.sqrt(RESOLUTION)
        while True:
            log.others += log.judged
            log.judged = []
            for left in reversed(range(self._options.repeats)):
                yield from self._serve(_rounded_down(rate), log.judged, self._enough_each)
                if not self._may_be_met(left):
                    break
            if judge_schedules(log.judged, log.limits).met or rate <= self._lightest:
                return
            rate = max(rate / step, self._lightest)
            step **= STEP_GROWTH

    def _may_be_met(self, schedules_left: int) -> bool:
        """Whether it would be, if the remaining schedules were answered at once."""
        judged = self.log.judged
        times = responses(judged)
        times.add(np.zeros(schedules_left * judged[0].load.requests, np.int64))
        was_stopped = math.isinf(judged[-1].samples.utilisation)
        return not was_stopped and is_within(times, self.log.limits)

    @property
    def _enough_each(self) -> int:
        return math.ceil(ENOUGH["p99"] / self._options.repeats)

    def _serve(self, per_s: float, into: list[Served], fewest: int = 1) -> Schedules:
        load = self._load(per_s)
        load = load._replace(requests=max(load.requests, fewest))
        into.append(Served(load, (yield load)))

    def _load(self, per_s: float) -> Load:
        options = self._options
        for_batches = FEWEST_BATCHES * self._largest * min(per_s / self._full_speed, 1)
        wanted = max(per_s * SCHEDULE_SECONDS, ENOUGH["p99"], for_batches)
        affordable = max(MOST_BUSY_SECONDS * self._full_speed, FEWEST_REQUESTS)
        requests = min(options.steps or round(min(wanted, affordable)), MOST_REQUESTS)
        agents = max(USUAL_AGENTS, self._largest)
        if options.rate:
            agents = math.ceil(round(per_s / options.rate, 6)) or 1
        wait_ns = round(options.max_wait_ms * 1e6)
        return Load(per_s, requests, agents, next(self._numbers), wait_ns)


def _rounded_down(rate: float) -> float:
    """To three digits, so that the rate which is printed is the one that was confirmed."""
    unit = 10.0 ** (math.floor(math.log10(rate)) - 2)
    return round(math.floor(rate / unit) * unit, 12)
