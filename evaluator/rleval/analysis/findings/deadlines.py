"""The rules about budgets and paced loops."""

from collections.abc import Iterator

from rleval.analysis.budget import NEEDED_CALLS, falls_behind
from rleval.analysis.checks.budget import QUIETER_SYSTEM, choices
from rleval.analysis.findings.registry import Found, named_runs, rule
from rleval.analysis.pairing import candidates
from rleval.result.model import OWN_RESPONSE, Result, Run

#: The system is to blame if, woken on time, the loop would have missed under this share as often.
OWN_MISSES = 0.5


@rule("falls-behind", each=True)
def cannot_keep_the_rate(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if run.deadline and falls_behind([run]):
            yield Found(
                f"{name} cannot keep --rate {run.deadline.rate_hz:g}: a step takes longer than "
                "that allows. Its delay grows until the episode ends, so it meets no budget. Lower "
                "--rate."
            )


def _misses(result: Result, of_system: bool) -> Iterator[tuple[Run, str, float]]:
    """Each run that missed deadlines through this cause, that news, and its miss rate."""
    for name, run in named_runs(result):
        if (deadline := run.deadline) and deadline.missed:
            own = run.distributions.get(OWN_RESPONSE)
            own_misses = own.count_above(deadline.deadline_ms * 1e6) if own else deadline.missed
            if (own_misses < OWN_MISSES * deadline.missed) == of_system:
                news = (
                    f"{name} missed the {deadline.deadline_ms:g} ms deadline at "
                    f"{deadline.miss_rate:.1%} of its steps"
                )
                yield run, news, deadline.miss_rate


@rule("deadline-missed", each=True)
def deadline_missed(result: Result) -> Iterator[Found]:
    for run, news, rate in _misses(result, of_system=False):
        fix = "Lower --rate" if run.deadline and run.deadline.rate_hz else "Raise --deadline-ms"
        yield Found(f"{news}. {fix}, or see in `rleval profile` what to shrink.", miss_rate=rate)


@rule("late-wake-ups", each=True)
def late_wake_ups(result: Result) -> Iterator[Found]:
    for run, news, rate in _misses(result, of_system=True):
        yield Found(
            f"{news}, mostly because the system woke the loop late. The action itself takes "
            f"{run.latency_us['action'].p50:,.3g} us (median). {QUIETER_SYSTEM}",
            miss_rate=rate,
        )


@rule("budget-unknown")
def budget_unknown(result: Result) -> Iterator[Found]:
    for name, run in named_runs(result):
        if (budget := run.budget) and budget.met is None and not run.capacity:
            calls = run.latency_us[budget.of].n
            if budget.upper_us is not None:
                why = f"may be up to {budget.upper_us:,.0f} us. More --repeats may tell"
            else:
                needed = max(NEEDED_CALLS[budget.statistic], calls + 1)
                limit = "--episodes" if "episodes" in result.flags else "--steps"
                why = (
                    f"needs at least {needed:,} timed actions, and there were only {calls:,}. "
                    f"Leave out or raise {limit}"
                )
            yield Found(f"The {budget.statistic} of {name} {why}.")


@rule("policies-add-up")
def policies_add_up(result: Result) -> Iterator[Found]:
    """Without the env, nothing tells whether a checkpoint's policies act in the same step."""
    for choice in (each for candidate in candidates(result) for each in choices(candidate)):
        budgets = [run.budget for run in choice.runs if run.budget and run.budget.met]
        if len(budgets) < max(len(choice.runs), 2):
            continue
        for of_each in zip(*(budget.each_limit for budget in budgets), strict=True):
            total = sum(each.upper_us or 0 for each in of_each)
            if total > of_each[0].limit_us:
                yield Found(
                    f"Each policy of {choice.candidate.label} meets the budget by itself, but "
                    f"their {of_each[0].statistic}s add up to as much as {total:,.0f} us. If they "
                    "never act in the same step, judge each with --policy, or play their env.",
                    total_us=total,
                )
