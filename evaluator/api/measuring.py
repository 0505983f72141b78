"""The three measuring commands, and the path from a plan to a Result that they share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evaluator.analysis.findings import findings_for
from evaluator.analysis.summary import summarize_runs
from evaluator.api import planning
from evaluator.api.keywords import takes_options
from evaluator.api.progress import progress_bar
from evaluator.checkpoint.describe import summary
from evaluator.checkpoint.load import load_checkpoint
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.stubs import plain
from evaluator.errors import BadInput, Interrupted, RunFailed
from evaluator.files import check_writable, refuse_inside
from evaluator.machine import describe_machine
from evaluator.notes import Note
from evaluator.option_types import PathLike
from evaluator.options import Effect, Options, read_options
from evaluator.result.model import Finding, Result
from evaluator.runner.session import Session
from evaluator.runner.spec import Plan, RunSpec
from evaluator.scenarios import FORWARD, LATENCY, THROUGHPUT, Scenario
from evaluator.sources.bundle import Bundle, is_bundle, open_bundle
from evaluator.sources.spec import Saved


@takes_options
def latency(checkpoint: PathLike, **options: Any) -> Result:
    """Time each step of a serial closed loop, by phase."""
    return measure(LATENCY, checkpoint, read_options("latency", options))


@takes_options
def throughput(checkpoint: PathLike, **options: Any) -> Result:
    """Play batched episodes on Ray workers."""
    return measure(THROUGHPUT, checkpoint, read_options("throughput", options))


@takes_options
def forward(checkpoint_or_bundle: PathLike, **options: Any) -> Result:
    """Time the network alone, by batch size and device."""
    return measure(FORWARD, checkpoint_or_bundle, read_options("forward", options))


def open_saved(path: PathLike, scenario: Scenario) -> Saved:
    try:
        return load_checkpoint(path)
    except BadInput:
        if not is_bundle(Path(path)):
            raise
    if scenario.whole_policy:
        raise BadInput(f"{path} is a bundle.\nGive it to `rleval forward`, or give the checkpoint.")
    return open_bundle(Path(path))


def measure(scenario: Scenario, path: PathLike, options: Options) -> Result:
    runs = planning.combinations(scenario, options)
    skipped = {run: why for run in runs if (why := planning.why_not(run))}
    runs = [run for run in runs if run not in skipped]
    planning.check_coverage(options, runs, skipped)
    saved = open_saved(path, scenario)
    if isinstance(saved, Bundle) and options.given.keys() & {"env", "env_config"}:
        raise BadInput("A bundle is timed on its own samples.\nLeave out --env and --env-config.")
    if options.samples:
        refuse_inside(Path(options.samples), saved.path, "--samples")
        check_writable(Path(options.samples), "--samples")
    plan = Plan(planning.make_job(saved, options), runs, options)
    return carry_out(plan, new_result(scenario.name, path, saved, options), skipped)


def new_result(command: str, path: PathLike, saved: Saved, options: Options) -> Result:
    known = saved.checkpoint if isinstance(saved, Bundle) else summary(saved)
    return Result(
        command=command,
        checkpoint=known | {"name": name_of(path)},
        machine=describe_machine(),
        options={"seed": options.seed} | options.with_effect(Effect.RECORDED),
        findings=as_findings(saved.notes if isinstance(saved, Checkpoint) else []),
    )


def name_of(path: PathLike) -> str:
    """The last folder name that says something. A whole path would give away the user's name."""
    parts = Path(path).resolve().parts
    return str(plain("/".join(parts[-2:] if parts[-1].startswith("checkpoint") else parts[-1:])))


def as_findings(notes: Iterable[Note]) -> list[Finding]:
    return [Finding(code=note.code, message=plain(note.message)) for note in dict.fromkeys(notes)]


def carry_out(plan: Plan, result: Result, skipped: dict[RunSpec, str]) -> Result:
    """Fill in the result. A failure or Ctrl-C carries the partial result on its exception."""
    failure: RunFailed | Interrupted | None = None
    with progress_bar(plan.options.progress) as progress:
        session = Session(plan, progress)
        try:
            with session:
                session.load()
                session.build()
                planning.check_coverage(plan.options, list(session.logs), skipped | session.skipped)
                session.measure()
        except RunFailed as error:
            failure = error
        except KeyboardInterrupt:
            failure = Interrupted("Interrupted.")
    if failure:
        result.status, result.error = "partial", plain(str(failure))
    result.runs = summarize_runs(list(session.logs.values()))
    result.machine["gpu"] = next((run.gpu.get("name") for run in result.runs if run.gpu), None)
    notes = session.notes + planning.skip_notes(skipped | session.skipped)
    result.findings = findings_for(result) + result.findings + as_findings(notes)
    if failure:
        failure.result = result
        raise failure
    return result
