"""`rleval profile`."""

import contextlib
from pathlib import Path
from typing import Any

from evaluator.api.keywords import takes_options
from evaluator.api.measuring import as_findings, new_result
from evaluator.api.planning import make_job, make_setup
from evaluator.api.policies import Named, name_of, open_saved
from evaluator.backends.engine import Target
from evaluator.checkpoint.spec import Checkpoint
from evaluator.errors import BadInput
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
    if isinstance(named.saved, Checkpoint):
        # Where a connector's code is missing, the network alone can still be profiled.
        with contextlib.suppress(BadInput):
            return _profile(named, UNTIMED, given)
    return _profile(named, FORWARD, given)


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
