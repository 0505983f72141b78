"""Two studies against each other, command by command."""

from rleval.analysis.checks.outcome import record_gates
from rleval.analysis.comparison import compare_results
from rleval.analysis.judging import judge
from rleval.analysis.pairing import Gap
from rleval.api.studying.conclusion import named_check, options_for_command
from rleval.messages.errors import BadInput
from rleval.options.declarations import Options
from rleval.result.model import Finding, Result
from rleval.result.names import measured, yardstick_of
from rleval.result.yardstick import Yardstick


def compare_studies(base: Result, new: Result, options: Options) -> Result:
    """One side may be a single command's result."""
    before, after = _by_command(base), _by_command(new)
    shared = [name for name in before if name in after]
    if not shared:
        has = [", ".join(side) or "no times" for side in (before, after)]
        raise BadInput(
            f"The base has {has[0]}, and the new side has {has[1]}.",
            "Take the same measurements for both.",
        )
    if options.budget:
        yardstick_of(after[shared[0]]).check_budget(after[shared[0]], options.budget)
    parts = [
        compare_results(
            before[name],
            after[name],
            options_for_command(options, place, yardstick_of(after[name])),
        )
        for place, name in enumerate(shared)
    ]
    whole = parts[0].model_copy(deep=True)
    whole.comparisons, whole.checks, whole.findings = [], [], []
    for name, part in zip(shared, parts, strict=True):
        whole.comparisons += [
            each.model_copy(update={"command": name}) for each in part.comparisons
        ]
        whole.checks += [named_check(check, name) for check in part.checks]
        whole.findings += [
            each.model_copy(update={"message": f"In {name}: {each.message}"})
            for each in part.findings
        ]
    if base.study_parts and new.study_parts:
        _add_unmatched(whole, sorted({*_commands(base), *_commands(new)} - {*shared}), options)
    record_gates(whole)
    return whole


def _commands(result: Result) -> dict[str, Result]:
    every = result.study_parts.commands if result.study_parts else [result]
    return {each.command: each for each in every if not yardstick_of(each).plays_late}


def _by_command(result: Result) -> dict[str, Result]:
    return {name: each for name, each in _commands(result).items() if measured(each)}


def _add_unmatched(whole: Result, commands: list[str], options: Options) -> None:
    """The gate on the time cannot pass what only one side has."""
    gaps = [Gap(name, f"not both studies have times of {name}") for name in commands]
    if gaps:
        alone = Result(command="compare", details={"measured": whole.details["measured"]})
        judge(alone, options_for_command(options, 1, Yardstick()), unfinished=gaps)
        whole.checks += alone.checks
        message = f"Not both studies have times of {', '.join(commands)}."
        whole.findings.append(Finding(code="unmatched-runs", message=message))
