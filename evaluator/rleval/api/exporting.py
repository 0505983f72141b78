"""`rleval export`."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from rleval.analysis.checks.fitness import (
    RETURN_HOLDS,
    by_agreement,
    with_return,
    without_return,
)
from rleval.analysis.doubts import refuse_doubts
from rleval.analysis.findings.agreement import LOW_AGREEMENT, is_one_sided, one_action_text
from rleval.api.concluding import concluded
from rleval.api.keywords import takes_options
from rleval.api.measuring import as_findings, measure, new_result
from rleval.api.outputs import check_outputs
from rleval.api.planning import untimed_plan
from rleval.api.policies import Named, name_of
from rleval.backends.engine import Target
from rleval.checkpoint.plain import plain
from rleval.messages.codes import Doubt
from rleval.messages.errors import BadInput, RunFailed
from rleval.messages.notes import Note
from rleval.options.declarations import Options
from rleval.options.reading import read_options
from rleval.options.types import PathLike
from rleval.pipeline.export import export_bundle
from rleval.result.checks import Check
from rleval.result.fields import Manifest
from rleval.result.model import Agreement, Result
from rleval.runner.progress import Progress
from rleval.runner.session import Session
from rleval.scenarios.latency import LatencyScenario
from rleval.sources.bundle import format as bundle
from rleval.sources.bundle.folder import draft_for, move_in, write_manifest
from rleval.sources.job import Subject
from rleval.sources.saved import open_saved
from rleval.system.files import cannot_write, refuse_inside
from rleval.system.own_files import claimed


@takes_options
def export(checkpoint: PathLike, out: PathLike, **options: Any) -> Result:
    """Write a verified bundle, which runs without Ray, to the folder `out`.

    Raises RunFailed, and writes nothing, if a lower precision is not fit to stand for the policy.
    """
    given = read_options("export", options)
    folder = Path(out).expanduser()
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
    check_outputs(given, [checkpoint])
    refuse_doubts(named.saved.notes, Doubt.ACTIONS, given.accept)
    result = new_result("export", [named], given)
    with claimed(folder), _naming_the_folder(folder), draft_for(folder) as name:
        draft = Path(name)
        manifest, notes = _write(named, draft, result, given)
        agreement = Agreement.model_validate(manifest["agreement"][bundle.POLICY])
        if precision != "fp32":
            check = by_agreement(f"{named.label} {precision}", agreement, given.accept)
            if not check.passed:
                check = _by_return(check, named.path, draft, given)
                if check.passed:
                    manifest["return_holds"] = check.reason
            result.checks = [check]
        notes = [*_agreement_notes(agreement, precision), *notes]
        vouched = {
            n.code: n.message for n in (*named.saved.notes, *notes) if n.code in given.accept
        }
        if vouched:
            manifest["accepted"] = vouched
            manifest["warnings"] += vouched.values()
        if all(check.passed for check in result.checks):
            write_manifest(draft, manifest)
            move_in(draft, folder, manifest)
    result.findings += as_findings(notes)
    result.details = {"folder": plain(str(folder)), "manifest": manifest}
    return concluded(result, given)


@contextlib.contextmanager
def _naming_the_folder(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(folder, error) from error


def _write(
    named: Named, draft: Path, result: Result, options: Options
) -> tuple[Manifest, list[Note]]:
    target = Target("onnx", precision=options.precision[0])
    plan = untimed_plan(named, Subject.ONE_POLICY, target, options)
    with Progress(options.progress) as progress, Session(plan, progress) as session:
        session.load()
        refuse_doubts(session.notes[0], Doubt.ACTIONS, options.accept)
        write = partial(
            export_bundle, folder=draft, checkpoint=result.checkpoint, c_prefix=options.c_prefix
        )
        exported = session.apply(plan.runs[0], write)
    return exported.manifest, [*exported.notes, *session.notes[0]]


def _by_return(agreement: Check, checkpoint: Path, draft: Path, options: Options) -> Check:
    """The bundle itself plays against its checkpoint, as under the gate on the return."""
    if options.without_env:
        return without_return(agreement, "there is no env to play in", "Export it with its env.")
    own = options.without("precision", "junit").for_command(
        "latency",
        backend=["onnx"],
        label=["fp32", options.precision[0]],
        steps=10,
        repeats=1,
        fail_if_return_drops=RETURN_HOLDS,
    )
    try:
        played = measure(LatencyScenario(), [checkpoint, draft], own)
    except BadInput as error:
        return without_return(agreement, f"it cannot be played ({error.cause})", "")
    except RunFailed as error:
        if error.result is None or error.result.status == "partial":
            raise error.carrying(None) from None
        played = error.result
    return with_return(agreement, played.checks[0])


def _agreement_notes(agreement: Agreement, precision: str) -> list[Note]:
    notes = []
    if agreement.actions < LOW_AGREEMENT:
        message = (
            f"At {precision}, {bundle.POLICY} chose RLlib's action in only "
            f"{agreement.actions:.1%} of the steps."
        )
        notes.append(Note("low-agreement", message))
    if is_one_sided(agreement):
        notes.append(Note("one-action", one_action_text("the bundle", agreement, precision)))
    return notes
