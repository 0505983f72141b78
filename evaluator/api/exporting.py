"""`rleval export`."""

from functools import partial
from pathlib import Path
from typing import Any

from evaluator.analysis.findings.agreement import LOW_AGREEMENT, is_one_sided, one_action_text
from evaluator.api.keywords import takes_options
from evaluator.api.measuring import as_findings, new_result
from evaluator.api.planning import untimed_plan
from evaluator.api.policies import Named, name_of
from evaluator.backends.engine import Target
from evaluator.messages.errors import BadInput
from evaluator.messages.notes import Note
from evaluator.options.reading import read_options
from evaluator.options.types import PathLike
from evaluator.pipeline.export import export_bundle
from evaluator.result.fields import Manifest
from evaluator.result.model import Agreement, Result
from evaluator.runner.progress import Progress
from evaluator.runner.session import Session
from evaluator.sources.bundle import format as bundle
from evaluator.sources.bundle.folder import draft_for, move_in
from evaluator.sources.job import Subject
from evaluator.sources.saved import open_saved
from evaluator.system.files import refuse_inside


@takes_options
def export(checkpoint: PathLike, out: PathLike, **options: Any) -> Result:
    """Write a verified bundle, which runs without Ray, to the folder `out`."""
    given = read_options("export", options)
    folder = Path(out)
    precision, *others = given.precision
    if others or precision not in bundle.PRECISIONS:
        raise BadInput(
            f"--precision {','.join(given.precision)}: a bundle is {', '.join(bundle.PRECISIONS)}, "
            "and only one of them.",
            "Export once for each. tf32 is a way to run an fp32 bundle.",
        )
    named = Named(Path(checkpoint), open_saved(checkpoint, Subject.ONE_POLICY), name_of(checkpoint))
    if not named.saved.runs_in_rllib:
        raise BadInput(
            f"{checkpoint} is exported already.", "Give the checkpoint that it came from."
        )
    refuse_inside(folder, named.saved.path, "--out")
    result = new_result("export", [named], given)
    plan = untimed_plan(named, Subject.ONE_POLICY, Target("onnx", precision=precision), given)
    with (
        draft_for(folder) as draft,
        Progress(given.progress) as progress,
        Session(plan, progress) as session,
    ):
        session.load()
        write = partial(
            export_bundle, folder=Path(draft), checkpoint=result.checkpoint, c_prefix=given.c_prefix
        )
        exported = session.apply(plan.runs[0], write)
        move_in(Path(draft), folder, exported.manifest)
    notes = [*_agreement_notes(exported.manifest), *exported.notes, *session.notes[0]]
    result.findings += as_findings(notes)
    result.details = {"folder": str(folder), "manifest": exported.manifest}
    return result


def _agreement_notes(manifest: Manifest) -> list[Note]:
    check = Agreement.model_validate(manifest["agreement"][bundle.POLICY])
    notes = []
    if check.actions < LOW_AGREEMENT:
        message = (
            f"At {manifest['precision']}, {bundle.POLICY} chose RLlib's action in "
            f"{check.actions:.1%} of the steps. That is a different policy: check its returns with "
            "`rleval latency --episodes`."
        )
        notes.append(Note("low-agreement", message))
    if is_one_sided(check):
        notes.append(
            Note("one-action", one_action_text("the bundle", check, manifest["precision"]))
        )
    return notes
