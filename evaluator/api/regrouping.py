"""`report --group-by`: other groups for a result that is measured already."""

from collections.abc import Sequence

from evaluator.analysis.findings.apply import findings_for
from evaluator.analysis.findings.registry import ranked
from evaluator.analysis.groups import add_groups
from evaluator.api.policies import in_group
from evaluator.api.studying.conclusion import summarize
from evaluator.api.trials import groups_by
from evaluator.messages.errors import BadInput
from evaluator.options.declarations import DECLARATIONS
from evaluator.result.model import Result
from evaluator.result.names import measuring_command

#: The findings that depend on the groups.
ABOUT_GROUPS = ("return-drops", "return-may-drop", "replicates-differ")


def regrouped(result: Result, group_by: str | Sequence[str] | None) -> Result:
    """A copy, unless `group_by` is empty."""
    if not group_by:
        return result
    if len(result.checkpoints) < 2:
        raise BadInput(
            "--group-by groups the policies of one result, and this one does not have several.",
            "Give a study's folder, or the result of a command that timed them together.",
        )
    keys = DECLARATIONS["group_by"].type.parse("--group-by", group_by)
    labels = [facts.get("label", "") for facts in result.checkpoints]
    groups = dict(zip(labels, groups_by(keys, result.checkpoints), strict=True))
    copy = result.model_copy(deep=True)
    _apply(groups, copy)
    if parts := copy.study_parts:
        for each in (*parts.commands, *parts.cells):
            _apply(groups, each)
        summarize(copy, parts.commands)
    return copy


def _apply(groups: dict[str, str | None], result: Result) -> None:
    result.checkpoints = [
        in_group(facts, facts.get("settings", {}), groups.get(facts.get("label", "")))
        for facts in result.checkpoints
    ]
    result.checkpoint = next(iter(result.checkpoints), result.checkpoint)
    add_groups(result)
    anew = findings_for(result.model_copy(update={"command": measuring_command(result) or ""}))
    kept = [each for each in result.findings if each.code not in ABOUT_GROUPS]
    result.findings = ranked([*(each for each in anew if each.code in ABOUT_GROUPS), *kept])
