"""Judge a saved result again: with other groups, a budget, doubts vouched for, or today's rule."""

from collections.abc import Mapping, Sequence
from typing import Any

from rleval.analysis.judging import judge
from rleval.analysis.pairing import Gap
from rleval.analysis.policies import set_against_first
from rleval.api.measuring import UNFINISHED
from rleval.api.policies import in_group
from rleval.api.replicates import groups_by
from rleval.api.studying.conclusion import options_for_command, summarize
from rleval.messages.errors import BadInput
from rleval.options.declarations import GATES, Options
from rleval.options.scenario_table import SCENARIOS
from rleval.result.checks import Check, Kind
from rleval.result.comparing import Comparison
from rleval.result.fields import GateRecord, ReturnGateRecord
from rleval.result.model import Result, Run
from rleval.result.names import runs_of, yardstick_of


def judged_again(result: Result, group_by: Sequence[str], asked: Mapping[str, Any]) -> Result:
    """A copy, unless there is nothing to change. `asked` may hold `budget` and `accept`."""
    if not (group_by or asked):
        return result
    if group_by and len(result.checkpoints) < 2:
        raise BadInput(
            "--group-by groups the policies of one result, and this one does not have several.",
            "Give a study's folder, or the result of a command that timed them together.",
        )
    copy = result.model_copy(deep=True)
    parts = copy.study_parts
    commands = parts.commands if parts else [copy]
    if not all(each.command in SCENARIOS for each in commands):
        raise BadInput(
            f"This result of `{result.command}` does not hold whole runs to judge again.",
            f"Give a study's folder, or a result of {', '.join(SCENARIOS)}.",
        )
    if group_by:
        labels = [facts.get("label", "") for facts in result.checkpoints]
        groups = dict(zip(labels, groups_by(group_by, result.checkpoints), strict=True))
        for each in (*commands, *(parts.cells if parts else ())):
            _regroup(each, groups)
    options = with_asked(copy, asked)
    if "budget" in asked and commands:
        yardstick_of(commands[0]).check_budget(commands[0], asked["budget"])
    for place, each in enumerate(commands):
        _judge(each, options_for_command(options, place, yardstick_of(each)))
    if parts:
        summarize(copy, commands, options)
    return copy


def with_asked(result: Result, asked: Mapping[str, Any]) -> Options:
    """What was vouched for when it was measured still is."""
    accepted = [*result.options.get("accept", ()), *asked.get("accept", ())]
    given = result.options | dict(asked)
    return Options.to_judge(given | ({"accept": list(dict.fromkeys(accepted))} if accepted else {}))


def _regroup(result: Result, groups: dict[str, str | None]) -> None:
    result.checkpoints = [
        in_group(facts, facts.get("settings", {}), groups.get(facts.get("label", "")))
        for facts in result.checkpoints
    ]
    result.checkpoint = next(iter(result.checkpoints), result.checkpoint)


def _judge(result: Result, options: Options) -> None:
    if any(each.base_run is None for each in result.comparisons):
        options = options.without(*GATES)  # a study's cell, whose baseline is in another file
    judge(result, options, _as_saved, [UNFINISHED] if result.status == "partial" else [])


def _as_saved(result: Result, options: Options) -> list[Gap]:
    pairs = [(runs_of(each, result), each) for each in result.comparisons]
    saved = {pair[1].key: each for pair, each in pairs if pair}
    if len(saved) < len(pairs):
        return []

    def compare(base: Run, new: Run) -> Comparison | Gap:
        return saved.get(new.key) or Gap(new.label, f"{new.label} has no ratio", "Measure again.")

    baseline = result.checkpoint.get("part_of") or result.checkpoint.get("label")
    return set_against_first(result, compare, baseline)


def add_checks(result: Result) -> None:
    """For a result of a release that saved no `checks`. Its other fields stay as they were."""
    if "checks" in result.model_fields_set:
        return
    if result.command not in SCENARIOS:
        result.checks = _from_records(result)
        return
    # A study's cell names the study's gates, but was not judged by them.
    was_gated = result.details.keys() & {"gate", "return_gate"} or result.status == "partial"
    options = Options.to_judge(result.options)
    if options.budget or was_gated:
        copy = result.model_copy(deep=True)
        _judge(copy, options if was_gated else options.without(*GATES))
        result.checks = copy.checks


def _from_records(result: Result) -> list[Check]:
    """Without the runs, a pass stands only if its saved bound is within the limit."""
    checks = []
    slowdown = result.details.get("gate")
    highest = slowdown.get("highest_ratio") if slowdown else None
    is_within = bool(highest and highest <= 1 + result.options.get("fail_if_slower", 0) / 100)
    records: dict[Kind, GateRecord | ReturnGateRecord | None]
    records = {"slowdown": slowdown, "return": result.details.get("return_gate")}
    for kind, record in records.items():
        if record is None:
            continue
        reason = "; ".join(record["reasons"]) or "an earlier release found that"
        check = Check(kind=kind, subject="all", outcome=record["outcome"], reason=reason)
        if check.passed and not (kind == "slowdown" and is_within):
            check.outcome = "cannot judge"
            check.reason = "an earlier release passed it by a looser rule"
            check.fix = "Run `rleval compare` again, or give a study's whole folder."
        checks.append(check)
    return checks
