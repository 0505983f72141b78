"""The one way from measured runs to a judged result. Every command that judges comes here."""

from collections.abc import Callable, Collection, Sequence

from rleval.analysis.checks.budget import budget_checks
from rleval.analysis.checks.fitness import fitness
from rleval.analysis.checks.outcome import record_gates
from rleval.analysis.checks.returns import return_checks
from rleval.analysis.checks.rule import name_what_was_vouched_for
from rleval.analysis.checks.slowdown import slowdown_checks
from rleval.analysis.delays import add_delay_verdicts
from rleval.analysis.doubts import withhold_returns
from rleval.analysis.episodes import correct_episode_rate
from rleval.analysis.findings.apply import findings_for
from rleval.analysis.findings.registry import notes_in, ranked
from rleval.analysis.groups import add_groups
from rleval.analysis.outcomes import add_outcomes
from rleval.analysis.pairing import Gap, candidates
from rleval.analysis.policies import compare_policies
from rleval.analysis.returns import add_return_changes
from rleval.analysis.times import add_times
from rleval.analysis.verdicts import add_verdicts, least_effect
from rleval.messages.codes import DOUBTS
from rleval.options.declarations import JUDGED_BY, Options
from rleval.options.scenario_table import SCENARIOS
from rleval.options.types import read_limits
from rleval.result.checks import Check, Kind
from rleval.result.model import Result
from rleval.result.names import by_policy, checkpoint_of, yardstick_of

#: Fills in a result's comparisons, and returns the runs that it could not compare.
PairUp = Callable[[Result, Options], Sequence[Gap]]


def judge(
    result: Result,
    options: Options,
    pair_up: PairUp = compare_policies,
    unfinished: Sequence[Gap] = (),
    baselines: Collection[str] | None = None,
) -> None:
    """Works out all that follows from the runs and the notes, in place of what the result had.

    `unfinished` is what was to be measured and was not. A budget does not apply to the
    `baselines`, which by default is the first of several policies or groups.
    """
    result.options |= {name: options.given[name] for name in JUDGED_BY if name in options.given}
    gaps = list(unfinished)
    if len(result.checkpoints) > 1 and result.runs:
        result.options["min_effect"] = least_effect(options)
        gaps += pair_up(result, options)
    if result.command in SCENARIOS:
        add_times(result)
        for runs in by_policy(result.runs) if result.comparisons else ():
            yardstick_of(result).relate(runs)  # their times have changed

    notes = notes_in(result)
    result.findings = [*findings_for(result, only=DOUBTS), *notes]
    withhold_returns(result)
    for run in result.runs:
        correct_episode_rate(run)
    add_return_changes(result)
    add_outcomes(result)
    add_groups(result)
    add_delay_verdicts(result)
    add_verdicts(result.comparisons, result)
    add_verdicts([group.comparison for group in result.groups if group.comparison], result)
    for run in result.runs:
        run.fit = fitness(run, result)

    result.checks = []
    for comparison in result.comparisons:
        comparison.gate = None
    if options.fail_if_slower is not None:
        result.checks += _with_gaps("slowdown", slowdown_checks(result, options), gaps)
    if options.fail_if_return_drops is not None:
        checks = return_checks(result, options.fail_if_return_drops)
        result.checks += _with_gaps("return", checks, gaps)
    if options.budget:
        checks = [] if unfinished else _budget_checks(result, options.budget, baselines)
        result.checks += _with_gaps("budget", checks, unfinished)
    name_what_was_vouched_for(result)
    record_gates(result)
    result.findings = ranked([*findings_for(result), *notes])


def _budget_checks(result: Result, budget: str, baselines: Collection[str] | None) -> list[Check]:
    if baselines is None:
        baselines = _first_group(result)
    return budget_checks(result, read_limits(budget), baselines)


def _first_group(result: Result) -> list[str]:
    """The first policy with its replicates. If that leaves nothing to judge, the first alone."""
    every = candidates(result)
    groups = [checkpoint_of(each.runs[0], result).get("group") for each in every]
    first = [
        each.label
        for each, group in zip(every, groups, strict=True)
        if group and group == groups[0]
    ]
    return first if 0 < len(first) < len(every) else [each.label for each in every[:-1][:1]]


def _with_gaps(kind: Kind, checks: list[Check], gaps: Sequence[Gap]) -> list[Check]:
    """A check that was asked for never passes for want of something to judge."""
    if not (checks or gaps):
        gaps = [Gap("all", "there is nothing to judge")]
    return [
        *(Check(kind=kind, outcome="cannot judge", **gap._asdict()) for gap in gaps),
        *checks,
    ]
