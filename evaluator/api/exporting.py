"""`rleval export`."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from evaluator.api.keywords import takes_options
from evaluator.api.measuring import as_findings, new_result
from evaluator.api.planning import make_job, make_setup
from evaluator.api.policies import Named, name_of, open_saved
from evaluator.backends.engine import Target
from evaluator.errors import BadInput
from evaluator.files import refuse_inside
from evaluator.option_types import PathLike
from evaluator.options import read_options
from evaluator.pipeline.export import export_bundle
from evaluator.result.model import Result
from evaluator.runner.progress import Progress
from evaluator.runner.session import Session
from evaluator.runner.spec import Plan, RunSpec
from evaluator.scenarios import UNTIMED
from evaluator.sources import bundle


@takes_options
def export(checkpoint: PathLike, out: PathLike, **options: Any) -> Result:
    """Write a verified bundle, which runs without Ray, to the folder `out`."""
    given, folder = read_options("export", options), Path(out)
    named = Named(Path(checkpoint), open_saved(checkpoint, UNTIMED), name_of(checkpoint))
    refuse_inside(folder, named.saved.path, "--out")
    result = new_result("export", [named], given)
    run = RunSpec(make_setup(UNTIMED, Target("onnx")))
    # Written beside the folder first, so that a failure leaves an earlier bundle whole.
    with (
        _draft_for(folder) as draft,
        Progress(given.progress) as progress,
        Session(Plan([make_job(named, given)], [run], given), progress) as session,
    ):
        session.load()
        write = partial(export_bundle, folder=Path(draft), checkpoint=result.checkpoint)
        manifest = session.apply(run, write)
        folder.mkdir(exist_ok=True)
        for name in (*manifest["sha256"], bundle.MANIFEST):
            Path(draft, name).replace(folder / name)
    result.findings += as_findings(session.notes[0])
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
