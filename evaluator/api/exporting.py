"""`rleval export`."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from evaluator.analysis.agreement_rules import LOW_AGREEMENT, is_one_sided, one_action_text
from evaluator.api.keywords import takes_options
from evaluator.api.measuring import as_findings, new_result
from evaluator.api.planning import make_job, make_setup
from evaluator.api.policies import Named, name_of, open_saved
from evaluator.backends.engine import Target
from evaluator.checkpoint.spec import Checkpoint
from evaluator.errors import BadInput
from evaluator.files import refuse_inside
from evaluator.notes import Note
from evaluator.option_types import PathLike
from evaluator.options import read_options
from evaluator.pipeline.export import export_bundle
from evaluator.result.model import Agreement, Result
from evaluator.runner.progress import Progress
from evaluator.runner.session import Session
from evaluator.runner.spec import Plan, RunSpec
from evaluator.scenarios import UNTIMED
from evaluator.sources import bundle


@takes_options
def export(checkpoint: PathLike, out: PathLike, **options: Any) -> Result:
    """Write a verified bundle, which runs without Ray, to the folder `out`."""
    given, folder = read_options("export", options), Path(out)
    precision, *others = given.precision
    if others or precision not in bundle.PRECISIONS:
        raise BadInput(
            f"--precision {','.join(given.precision)}: a bundle is {', '.join(bundle.PRECISIONS)}, "
            "and only one of them.",
            "Export once for each. tf32 is a way to run an fp32 bundle.",
        )
    named = Named(Path(checkpoint), open_saved(checkpoint, UNTIMED), name_of(checkpoint))
    if not isinstance(named.saved, Checkpoint):
        raise BadInput(
            f"{checkpoint} is exported already.", "Give the checkpoint that it came from."
        )
    refuse_inside(folder, named.saved.path, "--out")
    result = new_result("export", [named], given)
    run = RunSpec(make_setup(UNTIMED, Target("onnx", precision=precision)))
    # Written beside the folder first, so that a failure leaves an earlier bundle whole.
    with (
        _draft_for(folder) as draft,
        Progress(given.progress) as progress,
        Session(Plan([make_job(named, given)], [run], given), progress) as session,
    ):
        session.load()
        write = partial(export_bundle, folder=Path(draft), checkpoint=result.checkpoint)
        exported = session.apply(run, write)
        _move_in(Path(draft), folder, exported.manifest)
    notes = [*_agreement_notes(exported.manifest), *exported.notes, *session.notes[0]]
    result.findings += as_findings(notes)
    result.details = {"folder": str(folder), "manifest": exported.manifest}
    return result


def _agreement_notes(manifest: dict[str, Any]) -> list[Note]:
    check, notes = Agreement(**manifest["agreement"][bundle.POLICY]), []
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


def _move_in(draft: Path, folder: Path, manifest: dict[str, Any]) -> None:
    """An earlier bundle's files go, even those that have no successor. Any other file stays."""
    written = list(manifest["sha256"])
    earlier = bundle.open_bundle(folder) if bundle.is_bundle(folder) else None
    owned = [name for name in bundle.FILES if earlier and earlier.lists(name)]
    if others := [name for name in written if name not in owned and (folder / name).exists()]:
        raise BadInput(
            f"{folder / others[0]} is not the earlier bundle's, and would be replaced.",
            "Move it away, or give --out another folder.",
        )
    folder.mkdir(exist_ok=True)
    for name in (*written, bundle.MANIFEST):
        (draft / name).replace(folder / name)
    for name in set(owned) - set(written):
        (folder / name).unlink(missing_ok=True)


def _draft_for(folder: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        if folder.exists() and any(folder.iterdir()):
            try:
                bundle.open_bundle(folder)
            except BadInput:
                raise BadInput(
                    f"--out {folder} holds other files.", "Give a new or empty folder, or a bundle."
                ) from None
        folder.resolve().parent.mkdir(parents=True, exist_ok=True)
        place = folder if folder.exists() else folder.parent
        return tempfile.TemporaryDirectory(prefix=".rleval-", dir=place.resolve())
    except OSError as error:
        raise BadInput(
            f"Cannot write --out {folder}: {error.strerror}.", "Give another folder."
        ) from error
