"""Which runs meet --budget, and which of them to choose."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from evaluator.analysis.findings.agreement import LOW_AGREEMENT
from evaluator.analysis.findings.registry import Found, named_runs, rule
from evaluator.analysis.pairing import Candidate, candidates
from evaluator.messages.errors import RunFailed
from evaluator.options.types import Limit, shown_limits
from evaluator.result.histogram import Histogram
from evaluator.result.model import ENOUGH, Budget, JudgedLimit, Result, Run
from evaluator.result.names import run_names, yardstick_of

#: The calls that a run gets in all. With fewer, the bound on a percentile is the slowest call.
WANTED_CALLS = {"p50": 100, "mean": 100, "p90": 200, "p99": 1000, "max": 1000}
NEEDED_CALLS = {"p50": 10, "mean": 10, **ENOUGH, "max": ENOUGH["p99"]}


@dataclass
class Choice:
    """One way to run a candidate: a run for each of its policies, all with the same settings."""

    candidate: Candidate
    runs: list[Run]

    @property
    def is_within_budget(self) -> bool:
        has_every_policy = len(self.runs) == len(self.candidate.policies)
        return has_every_policy and all(run.budget and run.budget.met for run in self.runs)

    @property
    def acts_as_rllib(self) -> bool:
        return all(not run.agreement or run.agreement.lowest >= LOW_AGREEMENT for run in self.runs)


def choices(result: Result) -> list[Choice]:
    found = []
    for candidate in candidates(result):
        first_policy = next(iter(candidate.policies.values()))
        for settings in first_policy:
            found.append(
                Choice(candidate, [run for run in candidate.runs if run.matches(settings)])
            )
    return found


def candidates_over_budget(result: Result) -> list[str]:
    """The labels of those that have no usable choice."""
    usable = {c.candidate.label for c in choices(result) if c.is_within_budget and c.acts_as_rllib}
    return [each.label for each in candidates(result) if each.label not in usable]


def apply_budget(result: Result, limits: Sequence[Limit], gated: bool = False) -> RunFailed | None:
    """Marks the runs and sets `best`. Returns the error to raise if the budget does not hold.

    One choice within it is enough. But a gate is there to approve the later candidates, so each
    of those then needs one.
    """
    for run in result.runs:
        run.budget = run.budget or _judge_run(run, limits)  # a search has judged its own
    within = [choice for choice in choices(result) if choice.is_within_budget]
    budget = f"--budget {shown_limits(limits)}"

    def cost(run: Run) -> float:
        budgeted_us = getattr(run.latency_us[_judged_time(run)], limits[0].statistic)
        return yardstick_of(result).cost(run, budgeted_us)

    # A choice is as good as its slowest policy.
    usable = [max(choice.runs, key=cost) for choice in within if choice.acts_as_rllib]
    if usable:
        best = min(usable, key=cost)
        result.best = next(place for place, run in enumerate(result.runs) if run is best)
        baseline = candidates(result)[0].label
        over = [label for label in candidates_over_budget(result) if label != baseline]
        if gated and over:
            return RunFailed(
                f"No run of {', '.join(over)} is shown to meet {budget}.", _fix(result)
            )
        return None
    if within:
        return RunFailed(
            f"Only runs that do not act as RLlib does meet {budget}.",
            "Shrink the network, or raise the budget.",
        )
    if any(run.budget and run.budget.met for run in result.runs):
        return RunFailed(
            f"No checkpoint is shown to meet {budget} with all of its policies.", _fix(result)
        )
    return RunFailed(f"No run is shown to meet {budget}.", _fix(result))


def _fix(result: Result) -> str:
    if any(map(falls_behind, result.runs)):
        return "Lower --rate, or see in `rleval profile` what to shrink."
    if any(run.budget and run.budget.met is None for run in result.runs):
        return "More --steps or --repeats may tell."
    return yardstick_of(result).fix_for_budget(result)


def _judged_time(run: Run) -> str:
    """A paced action is also late by the time that it waited for earlier steps."""
    return "response" if run.capacity or (run.deadline and run.deadline.rate_hz) else "action"


def falls_behind(run: Run) -> bool:
    """Whether a paced step takes longer than a tick. Its delay then keeps growing."""
    if not (run.deadline and run.deadline.rate_hz):
        return False
    working_s = sum(run.seconds.values()) - run.seconds["idle"] - run.seconds["reset"]
    return working_s / run.deadline.ticks > 1 / run.deadline.rate_hz


def _judge_run(run: Run, limits: Sequence[Limit]) -> Budget:
    return budget_of([_judge_limit(run, limit) for limit in limits], _judged_time(run))


def budget_of(judged: list[JudgedLimit], time: str) -> Budget:
    missed = [each for each in judged if each.met is False]
    unknown = [each for each in judged if each.met is None]
    deciding = (missed or unknown or judged)[0]
    return Budget(**deciding.model_dump(), of=time, limits=judged)


def _judge_limit(run: Run, limit: Limit) -> JudgedLimit:
    judged = JudgedLimit(met=None, statistic=limit.statistic, limit_us=limit.us)
    if falls_behind(run):
        judged.met = False
    elif latency := run.latency_us.get(_judged_time(run)):
        low, high = _bounds(run, limit.statistic)
        if latency.n >= NEEDED_CALLS[limit.statistic]:
            judged.upper_us = high
        if low > limit.us:  # a few calls can show a miss, but never that a tail is safe
            judged.met = False
        elif judged.upper_us is not None and high <= limit.us:
            judged.met = True
    return judged


def _bounds(run: Run, statistic: str) -> tuple[float, float]:
    """In microseconds: the wider of what the number of calls and the repeats' spread allow."""
    name = _judged_time(run)
    times = run.distributions[name]
    fastest = times.min_ns / 1e3
    slowest = times.max_ns / 1e3
    if statistic == "max":
        return slowest, slowest
    by_repeat = [getattr(repeat, f"{name}_us") for repeat in run.repeats if repeat.complete]
    spread = [figures[statistic] for figures in by_repeat if statistic in figures]
    interval = run.intervals.get(f"{name}_{statistic}_us")
    if interval and interval.low and interval.high:
        spread += [interval.low, interval.high]
    elif statistic == "mean":
        return fastest, slowest
    if statistic != "mean":
        spread += percentile_bounds(times, int(statistic[1:]))
    return max(min(spread), fastest), min(max(spread), slowest)


def percentile_bounds(times: Histogram, percent: int) -> list[float]:
    """In microseconds. How many calls lie below the true percentile is binomial."""
    from scipy.special import bdtrik

    low, high = (bdtrik(level, times.n, percent / 100) for level in (0.025, 0.975))
    ranks = math.floor(low), min(math.ceil(high) + 1, times.n)
    return [times.at_rank(max(rank, 1)) / 1e3 for rank in ranks]


@rule("falls-behind", each=True)
def cannot_keep_the_rate(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if run.deadline and falls_behind(run):
            yield Found(
                f"{name} cannot keep --rate {run.deadline.rate_hz:g}: a step takes longer than a "
                "tick. Its delay grows until the episode ends, so it meets no budget. Lower --rate."
            )


@rule("budget-unknown")
def budget_unknown(result: Result) -> Iterator[Found]:
    for name, run in zip(run_names(result.runs), result.runs, strict=True):
        if (budget := run.budget) and budget.met is None and run.steps:
            if budget.upper_us is None:
                needed = NEEDED_CALLS[budget.statistic]
                calls = run.latency_us[budget.of].n
                limit = "--episodes" if "episodes" in result.flags else "--steps"
                why = (
                    f"needs {needed} timed actions, and there were only {calls}. "
                    f"Leave out or raise {limit}"
                )
            else:
                why = f"may be up to {budget.upper_us:,.0f} us. More --repeats may tell"
            yield Found(f"The {budget.statistic} of {name} {why}.")


@rule("policies-add-up")
def policies_add_up(result: Result) -> Iterator[Found]:
    """Without the env, nothing tells whether a checkpoint's policies act in the same step."""
    for choice in choices(result):
        if len(choice.runs) < 2 or not choice.is_within_budget:
            continue
        budgets = [run.budget.each_limit for run in choice.runs if run.budget]
        for of_each_policy in zip(*budgets, strict=True):
            limit = of_each_policy[0]
            total = sum(each.upper_us or 0 for each in of_each_policy)
            if total > limit.limit_us:
                yield Found(
                    f"Each policy of {choice.candidate.label} meets the budget by itself. If they "
                    f"act in the same step, their {limit.statistic}s add up to as much as "
                    f"{total:,.0f} us, which is beyond it. A run with the env times whole steps.",
                    total_us=total,
                )
