"""The findings that say that a figure may be that of something else, and what follows from them."""

from collections.abc import Collection, Iterable, Sequence

from rleval.messages.codes import Doubt, code_of
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note
from rleval.result.model import Finding, Result, Run
from rleval.result.names import checkpoint_of


def is_open(finding: Finding | Note, kinds: Collection[Doubt], accepted: Collection[str]) -> bool:
    """Whether it is a doubt of one of these kinds, for which the user has not vouched."""
    is_doubt = code_of(finding.code).doubt in kinds and not finding.harmless
    return is_doubt and finding.code not in accepted


def doubts_about(runs: Sequence[Run], result: Result, *kinds: Doubt) -> list[Finding]:
    labels = {run.label for run in runs}
    labels |= {checkpoint_of(run, result).get("part_of", run.label) for run in runs}
    return [
        finding
        for finding in result.findings
        if is_open(finding, kinds, result.options.get("accept", ()))
        and (not finding.about or labels & set(finding.about))
    ]


def codes_of(findings: Iterable[Finding | Note]) -> str:
    """As --accept takes them."""
    return ",".join(dict.fromkeys(finding.code for finding in findings))


def refuse_doubts(notes: Iterable[Note], kind: Doubt, accepted: Collection[str]) -> None:
    if doubts := [note for note in dict.fromkeys(notes) if is_open(note, [kind], accepted)]:
        raise BadInput(
            " ".join(note.message for note in doubts),
            f"Or, if you can vouch for it as it is, add --accept {codes_of(doubts)}.",
        )


def withhold_returns(result: Result) -> None:
    """They are kept aside, so that a later --accept can show them."""
    for run in result.runs:
        mean = run.mean_return or run.withheld_return
        run.return_is_withheld = bool(run.env and doubts_about([run], result, Doubt.ACTIONS))
        run.mean_return = None if run.return_is_withheld else mean
        run.withheld_return = mean if run.return_is_withheld else None
