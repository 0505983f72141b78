"""`rleval profile`."""

from pathlib import Path
from typing import Any

from evaluator.api.keywords import takes_options
from evaluator.api.measuring import as_findings, new_result
from evaluator.api.planning import make_job, make_setup
from evaluator.api.policies import Named, name_of, open_saved
from evaluator.api.saved_runs import check_options
from evaluator.backends.engine import Target
from evaluator.checkpoint.spec import Checkpoint
from evaluator.errors import BadInput
from evaluator.notes import Note
from evaluator.option_types import PathLike
from evaluator.options import Options, read_options
from evaluator.pipeline.profile import profile_policy
from evaluator.result.model import Result
from evaluator.runner.progress import Progress
from evaluator.runner.session import Session
from evaluator.runner.spec import Plan, RunSpec
from evaluator.scenarios import FORWARD, UNTIMED, Scenario


@takes_options
def profile(checkpoint: PathLike, **options: Any) -> Result:
    """Time each layer, connector and env wrapper, and measure the exported policy's memory.

    It also takes a bundle or an ONNX file. The figures are in the result's `details`.
    """
    given = read_options("profile", options)
    named = Named(Path(checkpoint), open_saved(checkpoint, FORWARD), name_of(checkpoint))
    if not isinstance(named.saved, Checkpoint):
        check_options(given, FORWARD, [named])
        return _profile(named, FORWARD, given)
    try:
        return _profile(named, UNTIMED, given)
    except BadInput as error:
        if given.env or given.env_config or given.map:
            raise
        why = error.on_one_line()
    # Where a connector's code is missing, for one, the network alone still runs.
    result = _profile(named, FORWARD, given)
    note = Note("network-only", f"Only the network is profiled. {why}")
    result.findings = [*as_findings([note]), *result.findings]
    return result


def _profile(named: Named, scenario: Scenario, options: Options) -> Result:
    result = new_result("profile", [named], options)
    run = RunSpec(make_setup(scenario, Target("onnx")))
    with (
        Progress(options.progress) as progress,
        Session(Plan([make_job(named, options)], [run], options), progress) as session,
    ):
        session.load()
        result.details = session.apply(run, profile_policy).model_dump()
    result.findings += as_findings(session.notes[0])
    return result
