"""`rleval export`."""

import tempfile
from pathlib import Path
from typing import Unpack

from evaluator.api.measuring import as_findings, new_result, open_subject
from evaluator.api.options import PathLike, PolicyOptions, checked, make_job, refuse_inside
from evaluator.api.progress import progress_bar
from evaluator.backends.engine import Target
from evaluator.errors import BadInput
from evaluator.result.model import Result
from evaluator.runner.session import Session
from evaluator.runner.spec import Plan, RunSpec, Setup
from evaluator.sources import bundle


def export(checkpoint: PathLike, out: PathLike, **options: Unpack[PolicyOptions]) -> Result:
    """Write a verified bundle, which runs without Ray, to the folder `out`."""
    given, folder = checked(options, PolicyOptions), Path(out)
    subject = open_subject(checkpoint, "export")
    refuse_inside(folder, subject.path, "--out")
    result = new_result("export", checkpoint, subject, given)
    run = RunSpec(Setup("export", Target("onnx")))
    stall_timeout = given.get("stall_timeout", Plan.stall_timeout)
    plan = Plan(
        make_job(subject, given), [run], 0, stall_timeout, verbose=given.get("verbose", False)
    )
    # Written beside the folder first, so that a failure leaves an earlier bundle whole.
    with (
        _draft_for(folder) as draft,
        progress_bar(given.get("progress", False)) as progress,
        Session(plan, progress) as session,
    ):
        session.set_up()
        (manifest,) = session.call(
            run, "export", [(Path(draft), {"checkpoint": result.checkpoint})]
        )
        folder.mkdir(exist_ok=True)
        for name in (*manifest["sha256"], bundle.MANIFEST):
            Path(draft, name).replace(folder / name)
    result.findings += as_findings(session.notes)
    result.details = {"folder": str(folder), "manifest": manifest}
    return result


def _draft_for(folder: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        if folder.exists() and any(folder.iterdir()):
            try:
                bundle.open_bundle(folder)
            except BadInput:
                raise BadInput(
                    f"--out {folder} holds other files.\nGive a new or empty folder, or a bundle."
                ) from None
        folder.resolve().parent.mkdir(parents=True, exist_ok=True)
        place = folder if folder.exists() else folder.parent
        return tempfile.TemporaryDirectory(prefix=".rleval-", dir=place.resolve())
    except OSError as error:
        raise BadInput(
            f"Cannot write --out {folder}: {error.strerror}.\nGive another folder."
        ) from error
