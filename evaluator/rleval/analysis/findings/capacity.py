"""The rules about why a server misses its budget."""

from collections.abc import Iterator

from rleval.analysis.findings.registry import MEASURING, Found, named_runs, rule
from rleval.options.types import Limit
from rleval.result.capacity import Capacity
from rleval.result.model import JudgedLimit, Result, Run

#: A batch that takes this many times the median has stalled.
STALL_FACTOR = 10


def _servers(result: Result) -> Iterator[tuple[str, Run, Capacity]]:
    for name, run in named_runs(result):
        if run.capacity and run.capacity.confirmed:
            yield name, run, run.capacity


def _limits(run: Run) -> list[JudgedLimit]:
    return run.budget.each_limit if run.budget else []


def waits_too_long(run: Run, result: Result) -> bool:
    wait_us = 1e3 * float(result.options.get("max_wait_ms", 0)) if run.batch_size > 1 else 0
    light_us = wait_us + run.latency_us["action"].p50
    return bool(wait_us) and any(light_us > limit.limit_us for limit in _limits(run))


def has_stalled(run: Run) -> bool:
    """Whether it misses the budget, and one of its batches alone took far longer than that."""
    action = run.latency_us["action"]
    missed = [limit.limit_us for limit in _limits(run) if not limit.met]
    return any(
        STALL_FACTOR * action.p50 < action.max > limit_us > action.p50 for limit_us in missed
    )


def broken_by_stalls(run: Run) -> JudgedLimit | None:
    """A limit that the machine's own delays leave no room to meet, although an action fits it."""
    delays = run.capacity.without_policy_us if run.capacity else {}
    action_us = run.latency_us["action"].p50
    for limit in _limits(run):
        delay_us = delays.get(limit.statistic, 0)
        if action_us < min(delay_us, limit.limit_us) and action_us + delay_us > limit.limit_us:
            return limit
    return None


@rule("machine-stalls", MEASURING)
def machine_stalls(result: Result) -> Iterator[Found]:
    for _, run, capacity in _servers(result):
        if limit := broken_by_stalls(run):
            delay_us = capacity.without_policy_us[limit.statistic]
            budget = Limit(limit.statistic, limit.limit_us)
            yield Found(
                f"This machine's own stalls break the budget {budget} at any load: with no policy "
                f"at all, the {limit.statistic} was {delay_us:,.0f} us. So a miss tells nothing of "
                "the policy. Close other programs, use a machine with cores of its own, or raise "
                "the budget.",
                without_policy_us=delay_us,
            )


@rule("server-stalls", MEASURING)
def server_stalls(result: Result) -> Iterator[Found]:
    for name, run, capacity in _servers(result):
        if has_stalled(run) and not (broken_by_stalls(run) or capacity.queue_grew):
            action = run.latency_us["action"]
            yield Found(
                f"One batch of {name} stalled for {action.max:,.0f} us, where most take "
                f"{action.p50:,.0f} us, and every request behind it waited. Look for garbage "
                "collection, logging or another program that stops the server.",
                slowest_us=action.max,
            )


@rule("action-too-slow", MEASURING)
def action_too_slow(result: Result) -> Iterator[Found]:
    for name, run, capacity in _servers(result):
        action_us = run.latency_us["action"].p50
        is_alone = capacity.mean_batch < 1.5
        if is_alone and any(action_us > limit.limit_us for limit in _limits(run)):
            yield Found(
                f"One action of {name} takes {action_us:,.0f} us (median), which is beyond the "
                "budget at any load. `rleval profile` shows what to shrink.",
                action_us=action_us,
            )


@rule("queue-grows", MEASURING)
def queue_grows(result: Result) -> Iterator[Found]:
    fix = "Spread the agents over more processes."
    if "agents" not in result.options:
        fix = "That was the lightest load of its search. Close other programs, and measure again."
    for name, run, capacity in _servers(result):
        if capacity.queue_grew and not broken_by_stalls(run):
            yield Found(
                f"{name} answers {run.steps_per_s:,.0f} of the {capacity.offered_per_s:,.0f} "
                f"requests/s, so its queue grows and it meets no budget. {fix}",
                served_per_s=run.steps_per_s,
            )


@rule("wait-too-long", MEASURING)
def wait_too_long(result: Result) -> Iterator[Found]:
    for name, run, _ in _servers(result):
        if waits_too_long(run, result):
            yield Found(
                f"At a light load, a request to {name} waits all of --max-wait-ms, and then misses "
                "the budget. So no rate is safe to plan with. Lower --max-wait-ms."
            )


@rule("state-not-kept", MEASURING)
def state_not_kept(result: Result) -> Iterator[Found]:
    for name, _, capacity in _servers(result):
        if capacity.agents_kept:
            yield Found(
                f"{name} kept a state for only {capacity.agents_kept:,} of its agents, to bound "
                "the memory. Check that your server has room for all.",
                agents_kept=capacity.agents_kept,
            )
