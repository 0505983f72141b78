"""`rleval verify`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from rleval.analysis.checks.rule import in_doubt, name_what_was_vouched_for
from rleval.analysis.doubts import is_open
from rleval.api.beside import verdict_on
from rleval.api.concluding import concluded
from rleval.api.jobs import check_options
from rleval.api.keywords import takes_options
from rleval.api.measuring import as_findings, new_result
from rleval.api.outputs import check_outputs
from rleval.api.policies import Named, name_of
from rleval.checkpoint.plain import plain
from rleval.messages.codes import Doubt
from rleval.messages.errors import BadInput
from rleval.options.reading import read_options
from rleval.options.types import PathLike
from rleval.result.fields import Verification
from rleval.result.model import Result
from rleval.sources.job import Subject
from rleval.sources.saved import open_saved

if TYPE_CHECKING:  # importing onnx takes a moment, which other commands need not spend
    from rleval.verifying.verdict import Verdict


@takes_options
def verify(checkpoint: PathLike, file: PathLike, **options: Any) -> Result:
    """Check that an ONNX file or a bundle chooses the checkpoint's actions.

    Raises RunFailed, with the reason and the result, unless that is shown.
    """
    given = read_options("verify", options)
    original = Named(Path(checkpoint), open_saved(checkpoint, Subject.NETWORK), name_of(checkpoint))
    # As for playing, so that a bundle's policy.onnx stands for its bundle.
    saved = open_saved(file, Subject.ALL_POLICIES).for_command(Subject.ONE_POLICY, given)
    exported = Named(Path(file), saved, name_of(file))
    if not (original.saved.runs_in_rllib and (graph := saved.as_file())):
        wrong, what = (
            (file, "export") if original.saved.runs_in_rllib else (checkpoint, "checkpoint")
        )
        raise BadInput(
            f"{wrong} is no {what}.", "Name the checkpoint, and then the ONNX file or the bundle."
        )
    check_options(given, Subject.ONE_POLICY, [original, exported])
    check_outputs(given, [checkpoint, file])
    result = new_result("verify", [original, exported], given)
    verdict, notes = verdict_on(exported, graph, original, given, plays_episodes=True)
    result.findings += as_findings(notes)
    doubts = [each for each in result.findings if is_open(each, [Doubt.ACTIONS], given.accept)]
    result.checks = [in_doubt(verdict.check, doubts)]
    name_what_was_vouched_for(result)
    result.details = {"verification": _details(exported.label, verdict)}
    return concluded(result, given)


def _details(name: str, verdict: "Verdict") -> Verification:
    wiring, agreement = verdict.wiring, verdict.agreement
    return Verification(
        file=name,
        agreement=agreement.model_dump() if agreement else {},
        ports=plain({**wiring.outputs, **wiring.inputs} if wiring else {}),
        assumed=plain(wiring.in_words() if wiring else []),
        rllib_returns=verdict.returns[0],
        file_returns=verdict.returns[1],
        no_returns=verdict.no_returns,
    )
