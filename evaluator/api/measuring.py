"""The three measuring commands, and the path from a plan to a Result that they share."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Unpack

from evaluator.api import planning
from evaluator.api.options import (
    ForwardOptions,
    LatencyOptions,
    PathLike,
    ThroughputOptions,
    checked,
    make_job,
    refuse_inside,
)
from evaluator.api.progress import progress_bar
from evaluator.checkpoint.describe import summary
from evaluator.checkpoint.load import load_checkpoint
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.stubs import plain
from evaluator.errors import BadInput, Interrupted, RunFailed
from evaluator.machine import describe_machine
from evaluator.notes import Note
from evaluator.result.model import Finding, Result
from evaluator.result.store import check_writable
from evaluator.runner.session import Session
from evaluator.runner.spec import Plan, RunSpec
from evaluator.sources.bundle import Bundle, is_bundle, open_bundle

#: The options that change what is measured, and that the runs do not already show.
RECORDED = [
    "seed",
    "episodes",
    "steps",
    "repeats",
    "explore",
    "record_actions",
    "policy",
    "map",
    "rate",
    "deadline_ms",
    "callbacks",
    "max_episode_steps",
]


def latency(checkpoint: PathLike, **options: Unpack[LatencyOptions]) -> Result:
    """Time each step of a serial closed loop, by phase."""
    return measure("latency", checkpoint, checked(options, LatencyOptions))


def throughput(checkpoint: PathLike, **options: Unpack[ThroughputOptions]) -> Result:
    """Play batched episodes on Ray workers."""
    return measure("throughput", checkpoint, checked(options, ThroughputOptions))


def forward(checkpoint_or_bundle: PathLike, **options: Unpack[ForwardOptions]) -> Result:
    """Time the network alone, by batch size and device."""
    return measure("forward", checkpoint_or_bundle, checked(options, ForwardOptions))


def open_subject(path: PathLike, mode: str) -> Checkpoint | Bundle:
    try:
        return load_checkpoint(path)
    except BadInput:
        if not is_bundle(Path(path)):
            raise
    if mode != "forward":
        raise BadInput(f"{path} is a bundle.\nGive it to `rleval forward`, or give the checkpoint.")
    return open_bundle(Path(path))


def measure(mode: str, path: PathLike, options: dict[str, Any]) -> Result:
    runs = planning.combinations(mode, options)
    skipped = {run: why for run in runs if (why := planning.why_not(run))}
    runs = [run for run in runs if run not in skipped]
    planning.check_coverage(options, runs, skipped)
    subject = open_subject(path, mode)
    if isinstance(subject, Bundle) and options.keys() & {"env", "env_config"}:
        raise BadInput("A bundle is timed on its own samples.\nLeave out --env and --env-config.")
    if samples := options.get("samples"):
        refuse_inside(samples, subject.path, "--samples")
        check_writable(Path(samples), "--samples")
    plan = Plan(
        make_job(subject, options),
        runs,
        repeats=options.get("repeats", Plan.repeats),
        stall_timeout=options.get("stall_timeout", Plan.stall_timeout),
        address=options.get("address"),
        oversubscribe=options.get("oversubscribe", False),
        samples=Path(samples) if samples else None,
        verbose=options.get("verbose", False),
    )
    return carry_out(plan, new_result(mode, path, subject, options), options, skipped)


def new_result(
    command: str, path: PathLike, subject: Checkpoint | Bundle, options: dict[str, Any]
) -> Result:
    known = subject.checkpoint if isinstance(subject, Bundle) else summary(subject)
    return Result(
        command=command,
        checkpoint=known | {"name": name_of(path)},
        machine=describe_machine(),
        options={"seed": 0} | {k: options[k] for k in RECORDED if k in options},
        findings=as_findings(subject.notes if isinstance(subject, Checkpoint) else []),
    )


def name_of(path: PathLike) -> str:
    """The last folder name that says something. A whole path would give away the user's name."""
    parts = Path(path).resolve().parts
    return str(plain("/".join(parts[-2:] if parts[-1].startswith("checkpoint") else parts[-1:])))


def as_findings(notes: Iterable[Note]) -> list[Finding]:
    return [Finding(code=note.code, message=plain(note.message)) for note in dict.fromkeys(notes)]


def carry_out(
    plan: Plan,
    result: Result,
    options: dict[str, Any],
    skipped: dict[RunSpec, str],
    analyse: Callable[[Result], list[Finding]] | None = None,
) -> Result:
    """Fill in the result. A failure or Ctrl-C carries the partial result on its exception."""
    failure: RunFailed | Interrupted | None = None
    with progress_bar(options.get("progress", False)) as progress:
        session = Session(plan, progress)
        try:
            with session:
                session.set_up()
                session.build()
                planning.check_coverage(options, list(session.logs), skipped | session.skipped)
                session.measure()
        except RunFailed as error:
            failure = error
        except KeyboardInterrupt:
            failure = Interrupted("Interrupted.")

    # scipy takes a while to import, so it comes after the commands that have no use for it.
    from evaluator.analysis.findings import findings_for
    from evaluator.analysis.summary import summarize_runs

    if failure:
        result.status, result.error = "partial", plain(str(failure))
    result.runs = summarize_runs(list(session.logs.values()))
    result.machine["gpu"] = next((run.gpu.get("name") for run in result.runs if run.gpu), None)
    notes = session.notes + planning.skip_notes(skipped | session.skipped)
    if unsettled := [
        run.host.target.backend for run, log in session.logs.items() if not log.settled
    ]:
        message = (
            f"The timings of {unsettled[0]} had not settled when warm-up ended. Raise --repeats."
        )
        notes.append(Note("warmup-unsettled", message))
    result.findings = (analyse or findings_for)(result) + result.findings + as_findings(notes)
    if failure:
        failure.result = result
        raise failure
    return result
