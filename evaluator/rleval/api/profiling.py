"""`rleval profile`."""

from pathlib import Path
from typing import Any, cast

from rleval.analysis.doubts import refuse_doubts
from rleval.api.jobs import check_options
from rleval.api.keywords import takes_options
from rleval.api.measuring import as_findings, new_result
from rleval.api.planning import untimed_plan
from rleval.api.policies import Named, name_of
from rleval.backends.engine import Target
from rleval.messages.codes import Doubt
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note
from rleval.options.declarations import Options
from rleval.options.reading import read_options
from rleval.options.types import PathLike
from rleval.pipeline.profile import profile_policy
from rleval.result.fields import Details
from rleval.result.model import Result
from rleval.runner.progress import Progress
from rleval.runner.session import Session
from rleval.sources.job import Subject
from rleval.sources.saved import open_saved


@takes_options
def profile(checkpoint: PathLike, **options: Any) -> Result:
    """Time each layer, connector and env wrapper, and measure the exported policy's memory.

    It also takes a bundle or an ONNX file. The figures are in the result's `details`.
    """
    given = read_options("profile", options)
    saved = open_saved(checkpoint, Subject.NETWORK).for_command(Subject.NETWORK, given)
    named = Named(Path(checkpoint), saved, name_of(checkpoint))
    check_options(given, Subject.NETWORK, [named])
    if not named.saved.runs_in_rllib:
        return _profile(named, Subject.NETWORK, given)
    try:
        return _profile(named, Subject.ONE_POLICY, given)
    except BadInput as error:
        if given.env or given.env_config or given.map:
            raise
        why = error.on_one_line()
    # Where a connector's code is missing, for one, the network alone still runs.
    result = _profile(named, Subject.NETWORK, given)
    note = Note("network-only", f"Only the network is profiled. {why}")
    result.findings = [*as_findings([note]), *result.findings]
    return result


def _profile(named: Named, subject: Subject, options: Options) -> Result:
    result = new_result("profile", [named], options)
    plan = untimed_plan(named, subject, Target("onnx"), options)
    with Progress(options.progress) as progress, Session(plan, progress) as session:
        session.load()
        refuse_doubts(session.notes[0], Doubt.WORK, options.accept)
        result.details = cast(Details, session.apply(plan.runs[0], profile_policy).model_dump())
    result.findings += as_findings(session.notes[0])
    return result
