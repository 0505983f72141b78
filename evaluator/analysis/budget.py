"""Which runs meet --budget, and which of them to choose."""

import math
from collections.abc import Iterator

from evaluator.analysis.ratios import figures
from evaluator.analysis.rules import Found, Severity, rule
from evaluator.analysis.run_rules import LOW_AGREEMENT
from evaluator.option_types import Limit
from evaluator.result.model import ENOUGH, Budget, Result, Run
from evaluator.result.names import run_names
from evaluator.scenarios import SCENARIOS

#: The calls that a run gets in all. With fewer, the bound on a percentile is the slowest call.
WANTED_CALLS = {"p50": 100, "mean": 100, "p90": 200, "p99": 1000, "max": 1000}
NEEDED_CALLS = {"p50": 10, "mean": 10, **ENOUGH, "max": ENOUGH["p99"]}


def _bounds(run: Run, statistic: str) -> tuple[float, float]:
    """In microseconds: the wider of what the number of calls and the repeats' spread allow."""
    from scipy.special import bdtrik

    action = run.distributions["action"]
    fastest, slowest = action.min_ns / 1e3, action.max_ns / 1e3
    if statistic == "max":
        return slowest, slowest
    interval = run.intervals.get(f"action_{statistic}_us")
    spread = figures(run, statistic)
    if interval and interval.low and interval.high:
        spread += [interval.low, interval.high]
    elif statistic == "mean":
        return fastest, slowest
    if statistic != "mean":
        # How many calls lie below the true percentile is binomial, so two ranks enclose it.
        share = int(statistic[1:]) / 100
        low, high = (bdtrik(level, action.n, share) for level in (0.025, 0.975))
        ranks = math.floor(low), min(math.ceil(high) + 1, action.n)
        spread += [action.at_rank(max(rank, 1)) / 1e3 for rank in ranks]
    return max(min(spread), fastest), min(max(spread), slowest)


def _judged(run: Run, limit: Limit) -> Budget:
    budget = Budget(met=None, statistic=limit.statistic, limit_us=limit.us)
    if action := run.latency_us.get("action"):
        low, high = _bounds(run, limit.statistic)
        if action.n >= NEEDED_CALLS[limit.statistic]:
            budget.upper_us = high
        if low > limit.us:  # a few calls can show a miss, but never that a tail is safe
            budget.met = False
        elif budget.upper_us is not None and high <= limit.us:
            budget.met = True
    return budget


def _acts_alike(run: Run) -> bool:
    return run.agreement is None or run.agreement.lowest >= LOW_AGREEMENT


def apply_budget(result: Result, limit: Limit) -> str | None:
    """Marks the runs and sets `best`. Returns the message if no run is shown to meet it."""
    for run in result.runs:
        run.budget = _judged(run, limit)
    meeting = [i for i, run in enumerate(result.runs) if run.budget and run.budget.met]

    def cost(index: int) -> float:
        run = result.runs[index]
        if SCENARIOS[result.command].closed_loop:
            return float(getattr(run.latency_us["action"], limit.statistic))
        return -run.steps_per_s

    result.best = min((i for i in meeting if _acts_alike(result.runs[i])), key=cost, default=None)
    if result.best is not None:
        return None
    if meeting:
        return (
            f"Only runs that do not act as RLlib does meet --budget {limit}.\n"
            "Shrink the network, or raise the budget."
        )
    unknown = any(run.budget and run.budget.met is None for run in result.runs)
    fix = (
        "More --steps or --repeats may tell."
        if unknown
        else "`rleval profile` shows what to shrink."
    )
    return f"No run is shown to meet --budget {limit}.\n{fix}"


@rule("budget-unknown", Severity.CAVEAT)
def budget_unknown(result: Result) -> Iterator[Found]:
    for name, run in zip(run_names(result.runs), result.runs, strict=True):
        if (budget := run.budget) and budget.met is None and run.steps:
            if budget.upper_us is None:
                needed, calls = NEEDED_CALLS[budget.statistic], run.latency_us["action"].n
                why = f"takes {needed} actions, and there were {calls}. Leave out or raise --steps"
            else:
                why = f"may be up to {budget.upper_us:,.0f} us. More --repeats may tell"
            yield Found(f"The {budget.statistic} of {name} {why}.")
