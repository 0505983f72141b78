"""Choose each load for a server from how it fared with the last ones."""

import math
from collections.abc import Generator, Sequence
from itertools import count
from statistics import median

import numpy as np

from rleval.analysis.budget import WANTED_CALLS, budget_of, estimate_us
from rleval.analysis.load_verdict import (
    judge_load,
    late_share,
    pooled,
    queue_grew,
    responses,
    seems_met,
    stalled_share,
)
from rleval.analysis.queue_replay import replayed
from rleval.analysis.stats import RISK
from rleval.measure.samples import Load, LoadLog, Samples, Searched, Served
from rleval.measure.serving import HIGHEST_UTILISATION
from rleval.messages.figures import figure
from rleval.options.declarations import USUAL_MAX_SECONDS, Options
from rleval.options.types import Limit, read_limits
from rleval.result.histogram import Histogram
from rleval.result.model import ENOUGH, Budget, JudgedLimit

#: Yields each schedule to play, and is sent its samples.
Schedules = Generator[Load, Samples, None]
#: The same, and it returns what they came to.
Trial = Generator[Load, Samples, Budget]

#: A search ends once a rate that is met and one that is missed lie within this factor.
RESOLUTION = 1.05
SCHEDULE_SECONDS = 0.1
#: A schedule also has the requests for a p99, and near full load for this many batches.
FEWEST_BATCHES = 30
#: But a slow policy gets only as many as it answers in this time, down to FEWEST_REQUESTS.
MOST_BUSY_SECONDS = 3
FEWEST_REQUESTS, MOST_REQUESTS = 100, 200_000
#: The first search starts at this share of the rate of full batches back to back.
FIRST_SHARE = 0.9
#: The lightest load is one request in the time of this many full batches.
LIGHTEST_GAP = 100
#: The curve also gets these shares of the capacity.
CURVE_SHARES = (0.1, 0.4, 0.7)
#: The agents that have a state, where their rate is not known.
USUAL_AGENTS = 1000
#: A first look, at whether one action alone is beyond the budget.
PROBE_REQUESTS = 20
WITHOUT_POLICY = Load(per_s=5000, requests=3000, agents=1, without_policy=True)

#: A rate is confirmed on one schedule of at least this many real seconds.
CONFIRM_SECONDS = 10
#: It also lasts this many times as long as the queue takes to forget its past.
SETTLING_TIMES = 20
#: A search reports no rate so near to full load that this would take over so many seconds.
LONGEST_SETTLING_SECONDS = 30
#: A shared machine has slow spells, which a long schedule will meet. So the first rate to confirm
#: stays within this utilisation even in the slowest so many of the short schedules.
SLOW_UTILISATION, SLOW_SPELLS = 0.98, 0.05
#: The first rate to confirm leaves this share of the late requests that the budget allows.
ROOM_FOR_LUCK = 0.5
#: Each of those two lowers it to this share at most.
LOWEST_FIRST_SHARE = 0.7
#: After a miss the rate falls by this factor, and after each further one by that to this power.
FIRST_STEP, STEP_GROWTH, LARGEST_STEP = 1.03, 2, 2
#: A schedule is given up once this many times as many requests are late as the budget allows.
HOPELESS_FACTOR = 2
#: The ticks on which all agents ask: as many as take this long, within these bounds.
BURST_SECONDS, FEWEST_TICKS, MOST_TICKS = 0.3, 3, 100


class LoadSearch:
    """One run's searches, and the confirmation of what they found. It fills `log`."""

    def __init__(self, options: Options, largest: int, full_speed_per_s: float) -> None:
        limits = read_limits(options.budget)
        full_batch_ns = 1e9 * largest / full_speed_per_s
        self.log = LoadLog(limits, options.rate, options.agents, largest, full_batch_ns)
        #: No further schedule to confirm a rate is begun once those have taken this long.
        self.seconds = options.max_seconds or USUAL_MAX_SECONDS
        self._options = options
        self._full_speed = full_speed_per_s
        self._lightest = full_speed_per_s / largest / LIGHTEST_GAP
        self._numbers = count()
        self._seconds_spent = 0.0
        self._hopeless: Budget | None = None

    def repeat(self) -> Schedules:
        """One search. With --agents, one short schedule of their load."""
        log = self.log
        if not log.schedules:
            yield from self._probe()
        if log.agents and log.agent_hz:
            yield from self._serve(log.agents * log.agent_hz, log.repeats)
        elif not self._hopeless:
            yield from self._search()

    def conclude(self) -> Schedules:
        log = self.log
        rate = log.repeats[0].load.per_s if log.agents else self._found()
        if self._hopeless:
            log.judged = log.repeats[:] or log.others[:]
            budget = self._hopeless
        else:
            for share in CURVE_SHARES:
                yield from self._serve(share * min(rate, self._full_speed), log.others)
            budget = yield from (self._test(rate) if log.agents else self._confirm(rate))
        if budget.met:
            log.served_per_s = log.judged[0].load.per_s
        elif not self._hopeless:
            log.without_policy = yield WITHOUT_POLICY
            if log.agents:
                yield from self._find_lower_rate(rate)
        if log.agent_hz and log.served_per_s:
            yield from self._burst(log.agent_hz)
        log.budget = budget

    def _probe(self) -> Schedules:
        """No load can help if the median action is far beyond a limit, or --max-wait-ms is."""
        log = self.log
        load = self._load(self._lightest)._replace(requests=PROBE_REQUESTS)
        probe = Served(load, (yield load))
        log.others.append(probe)
        action_us = probe.samples.histograms["action"].percentile(50) / 1e3
        wait_us = load.wait_ns / 1e3 if log.largest > 1 else 0
        limit = min(log.limits, key=lambda limit: limit.us)
        if action_us > 2 * limit.us:
            cause = f"takes {figure(action_us)} us for one action alone"
        elif wait_us >= limit.us:
            cause = "waits longer than that for a batch to fill, whenever the load is light"
        else:
            return
        missed = JudgedLimit(met=False, statistic=limit.statistic, limit_us=limit.us, cause=cause)
        self._hopeless = budget_of([missed], "response")

    def _search(self) -> Schedules:
        """Step ever further up or down until the outcome changes, and then halve that gap."""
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
        rates = [each.per_s for each in self.log.searches]
        return max(median(rates or [0]), self._lightest)

    def _confirm(self, found: float) -> Trial:
        """Lower the rate, ever faster, until a long schedule shows that it meets the budget."""
        log = self.log
        rate = self._likely_to_hold(found)
        # Where the speed wanders, a small step would only try the same luck again.
        step = max(FIRST_STEP, math.sqrt(self._speed() / self._speed(SLOW_SPELLS)))
        for attempt in count(1):
            log.others += log.judged
            log.judged = []
            budget = yield from self._try(_rounded_down(rate), attempt, may_give_up=True)
            if budget.met or rate <= self._lightest:
                return budget
            if self._seconds_spent + CONFIRM_SECONDS > self.seconds:
                break
            # Stalls that come with the requests take a share of the time that falls with the rate.
            stalls = (stalled_share(log, rate, x) / (late_share(x) or 1) for x in log.limits)
            rate = max(rate / max(step, 2 * max(stalls)), self._lightest)
            # One chance stall can widen the interval at any rate, and is no sign of overload.
            if not seems_met(log.judged, log.limits):
                step = min(step**STEP_GROWTH, LARGEST_STEP)
        cause = f"{budget.cause or 'was not confirmed'}, and no time was left to try a lower rate"
        unknown = [x.model_copy(update={"met": None, "cause": cause}) for x in budget.each_limit]
        return budget_of(unknown, "response")

    def _test(self, rate: float) -> Trial:
        """The load of --agents. What cannot be judged is served for as long again."""
        log = self.log
        if queue_grew(log.repeats):
            log.judged = log.repeats[:]
            return judge_load(log, RISK, 0)
        for attempt in count(1):
            budget = yield from self._try(rate, attempt, may_give_up=False)
            has_settled = self._settling_seconds(rate) <= self.seconds
            if budget.met is not None or not has_settled or 2 * self._seconds_spent > self.seconds:
                break
        return budget

    def _try(self, rate: float, attempt: int, may_give_up: bool) -> Trial:
        """One unbroken schedule. Each further attempt takes a smaller risk."""
        log = self.log
        needed = self._settling_seconds(rate)
        seconds = max(CONFIRM_SECONDS, min(needed, self.seconds))
        seconds = max(seconds, sum(each.real_seconds for each in log.judged))
        fewest = max(WANTED_CALLS[limit.statistic] for limit in log.limits)
        requests = max(math.ceil(rate * seconds) + 1, fewest)
        load = self._load(rate)._replace(requests=requests, real_seconds=seconds)
        if may_give_up:
            limit = min(log.limits, key=late_share)
            most_late = round(HOPELESS_FACTOR * late_share(limit) * requests)
            load = load._replace(late_ns=round(limit.us * 1e3), most_late=most_late)
        log.judged.append(Served(load, (yield load)))
        self._seconds_spent += log.judged[-1].real_seconds
        return judge_load(log, RISK / attempt**2, max(CONFIRM_SECONDS, needed))

    def _speed(self, quantile: float = 0.5) -> float:
        """The requests per second of full batches, as the schedules so far found it."""
        steady = [each for each in self.log.schedules if 0 < each.samples.utilisation < math.inf]
        speeds = [each.load.per_s / each.samples.utilisation for each in steady]
        return float(np.quantile(speeds or [self._full_speed], quantile))

    def _settling_seconds(self, rate: float) -> float:
        """At a utilisation u, a queue remembers about 1 / (1 - u)^2 requests."""
        speed = self._speed()
        spare = max(1 - rate / speed, 1e-3)
        return SETTLING_TIMES / speed / spare**2 if rate > speed / 2 else 0

    def _likely_to_hold(self, found: float) -> float:
        """A short schedule starts with an empty queue, so a search's rate is too high."""
        log = self.log
        speed = self._speed()
        longest = max(min(LONGEST_SETTLING_SECONDS, self.seconds), CONFIRM_SECONDS, 1000 / speed)
        utilisation = min(1 - math.sqrt(SETTLING_TIMES / speed / longest), HIGHEST_UTILISATION)
        rate = min(found, utilisation * speed)
        slow = SLOW_UTILISATION * self._speed(SLOW_SPELLS)
        rate = max(min(rate, slow), LOWEST_FIRST_SHARE * rate)
        met = [each for each in log.schedules if seems_met([each], log.limits)]

        def has_room(per_s: float) -> bool:
            replay = replayed(met, self._load(per_s))
            return not replay or _has_room(pooled(replay), log.limits)

        if not has_room(rate):
            low, high = rate * LOWEST_FIRST_SHARE, rate
            for _ in range(5):
                middle = math.sqrt(low * high)
                low, high = (middle, high) if has_room(middle) else (low, middle)
            rate = low
        return max(rate, self._lightest)

    def _find_lower_rate(self, missed: float) -> Schedules:
        """For agents that are too many: what one process does serve, to count the cores."""
        lower = LoadSearch(self._options.without("agents"), self.log.largest, self._full_speed)
        lower.seconds = self.seconds
        lower._numbers = self._numbers
        lower.log.others = self.log.schedules
        yield from lower._search()
        if (yield from lower._confirm(min(lower._found(), missed / RESOLUTION))).met:
            self.log.served_per_s = lower.log.judged[0].load.per_s

    def _burst(self, hz: float) -> Schedules:
        """Start with as many agents as full batches could answer in time, and go down."""
        log = self.log
        speed = self._speed()
        in_time = max(math.floor(speed * min(limit.us for limit in log.limits) / 1e6), 1)
        agents = min(agents_at(log.served_per_s, hz), in_time)
        while agents:
            ticks = min(max(round(BURST_SECONDS * speed / agents), FEWEST_TICKS), MOST_TICKS)
            load = self._load(agents * hz)._replace(requests=agents * ticks, burst=agents)
            times = responses([Served(load, (yield load))])
            over = max(estimate_us(times, limit.statistic) / limit.us for limit in log.limits)
            if over <= 1:
                break
            agents = math.floor(agents / min(max(over, 1.02), 1.25))  # one stall proves little
        log.agents_on_one_tick = agents

    def _serve(self, per_s: float, into: list[Served]) -> Schedules:
        load = self._load(per_s)
        into.append(Served(load, (yield load)))

    def _load(self, per_s: float) -> Load:
        options = self._options
        largest = self.log.largest
        for_batches = FEWEST_BATCHES * largest * min(per_s / self._full_speed, 1)
        wanted = max(per_s * SCHEDULE_SECONDS, ENOUGH["p99"], for_batches)
        affordable = max(MOST_BUSY_SECONDS * self._full_speed, FEWEST_REQUESTS)
        requests = min(options.steps or round(min(wanted, affordable)), MOST_REQUESTS)
        agents = max(USUAL_AGENTS, largest)
        if options.rate:
            agents = math.ceil(round(per_s / options.rate, 6)) or 1
        wait_ns = round(options.max_wait_ms * 1e6)
        return Load(per_s, requests, agents, next(self._numbers), wait_ns)


def agents_at(per_s: float, hz: float) -> int:
    return math.floor(round(per_s / hz, 6))


def _has_room(times: Histogram, limits: Sequence[Limit]) -> bool:
    for limit in limits:
        if limit.statistic == "mean":
            estimate_ns = 1.1 * times.total_ns / times.n
        else:
            estimate_ns = times.percentile(100 - 100 * ROOM_FOR_LUCK * (late_share(limit) or 1e-3))
        if estimate_ns > limit.us * 1e3:
            return False
    return True


def _rounded_down(rate: float) -> float:
    """To three digits, so that the rate which is printed is the one that was confirmed."""
    unit = 10.0 ** (math.floor(math.log10(rate)) - 2)
    return round(math.floor(rate / unit) * unit, 12)
