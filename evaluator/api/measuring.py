"""The three measuring commands, and the path from a plan to a Result that they share."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from evaluator.analysis.budget import apply_budget
from evaluator.analysis.findings import findings_for
from evaluator.analysis.policies import compare_policies
from evaluator.analysis.summary import summarize_runs
from evaluator.analysis.verdicts import close_gate, least_effect
from evaluator.api import planning
from evaluator.api.keywords import takes_options
from evaluator.api.outputs import check_output, inputs_of
from evaluator.api.policies import Named, open_policies
from evaluator.checkpoint.plain import plain
from evaluator.checkpoint.spec import Checkpoint
from evaluator.errors import BadInput, Interrupted, RlevalError, RunFailed, Unsupported
from evaluator.machine import describe_machine
from evaluator.notes import Note
from evaluator.option_types import PathLike, read_limits
from evaluator.options import Effect, Options, read_options
from evaluator.result.model import Finding, Result
from evaluator.runner.progress import Progress
from evaluator.runner.session import Session
from evaluator.runner.spec import Plan, RunSpec
from evaluator.runner.turns import Measurement
from evaluator.scenarios import FORWARD, LATENCY, THROUGHPUT, Scenario

Policies = PathLike | Sequence[PathLike]


@takes_options
def latency(checkpoint: Policies, *more: PathLike, **options: Any) -> Result:
    """Time each step of a serial closed loop, by phase. Several policies take turns."""
    return measure(LATENCY, listed(checkpoint, more), read_options("latency", options))


@takes_options
def throughput(checkpoint: Policies, *more: PathLike, **options: Any) -> Result:
    """Play batched episodes on Ray workers. Several policies take turns."""
    return measure(THROUGHPUT, listed(checkpoint, more), read_options("throughput", options))


@takes_options
def forward(checkpoint_or_bundle: Policies, *more: PathLike, **options: Any) -> Result:
    """Time the network alone, by batch size and device. Several policies take turns."""
    return measure(FORWARD, listed(checkpoint_or_bundle, more), read_options("forward", options))


def listed(first: Policies, more: Sequence[PathLike] = ()) -> list[PathLike]:
    return [first, *more] if isinstance(first, str | os.PathLike) else [*first, *more]


def measure(
    scenario: Scenario,
    paths: Sequence[PathLike],
    options: Options,
    progress: Progress | None = None,
) -> Result:
    """Raises RunFailed, with the result, if a run fails, or a gate or a budget does not hold."""
    policies = open_policies(paths, scenario, options)
    checkpoints = {each.part_of or each.label for each in policies}
    if options.fail_if_slower is not None and len(checkpoints) < 2:
        raise BadInput(
            "--fail-if-slower sets later checkpoints against the first, and there is only one.",
            "Name the baseline and then the new policy, or use `rleval compare` on saved results.",
        )
    if options.samples:
        check_output(Path(options.samples), "--samples", inputs_of(paths, options.typed))
    plan, skipped = planning.make_plan(scenario, policies, options)
    result = carry_out(plan, new_result(scenario.name, policies, options), skipped, progress)
    if failure := judge_runs(result, options):
        raise failure.carrying(result)
    return result


def judge_runs(result: Result, options: Options) -> RunFailed | None:
    """Adds the budget, the comparisons and the gate. Returns the error if one does not hold."""
    failures = []
    if options.budget:
        gated = options.fail_if_slower is not None
        failures.append(apply_budget(result, read_limits(options.budget), gated))
    if len(result.checkpoints) > 1:
        result.options["min_effect"] = least_effect(options)
        if gate := close_gate(result, options, compare_policies(result, options)):
            failures.append(gate.failure())
    result.findings = _merged([*findings_for(result), *result.findings])
    failed = [failure for failure in failures if failure]
    if not failed:
        return None
    return RunFailed(" ".join(each.cause for each in failed), failed[0].fix)


def new_result(command: str, policies: Sequence[Named], options: Options) -> Result:
    notes = [each.saved.notes if isinstance(each.saved, Checkpoint) else [] for each in policies]
    return Result(
        command=command,
        checkpoint=policies[0].facts(),
        checkpoints=[each.facts() for each in policies],
        machine=describe_machine(),
        options=plain({"seed": options.seed} | options.with_effect(Effect.RECORDED)),
        flags=options.flags,
        findings=as_findings(_attributed(notes, [each.label for each in policies])),
    )


def _attributed(notes: Sequence[Sequence[Note]], labels: Sequence[str]) -> list[Note]:
    """Each note once, naming its policies unless it is about all of them."""
    about: dict[Note, dict[str, None]] = {}
    for own, label in zip(notes, labels, strict=True):
        for note in own:
            about.setdefault(note, {})[label] = None
    return [
        dataclasses.replace(note, message=f"{', '.join(own)}: {note.message}")
        if len(own) < len(labels)
        else note
        for note, own in about.items()
    ]


def as_findings(notes: Iterable[Note]) -> list[Finding]:
    return [Finding(code=note.code, message=plain(note.message)) for note in dict.fromkeys(notes)]


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    return list({(finding.code, finding.message): finding for finding in findings}.values())


def carry_out(
    plan: Plan,
    result: Result,
    skipped: dict[RunSpec, Unsupported],
    progress: Progress | None = None,
) -> Result:
    """Fill in the result. A failure or Ctrl-C carries the partial result on its exception."""
    failure: RlevalError | Interrupted | None = None
    with progress or Progress(plan.options.progress) as shown:
        session = Session(plan, shown)
        try:
            with session:
                measurement = Measurement(session)
                session.load()
                session.build()
                planning.check_coverage(plan.options, list(session.logs), skipped | session.skipped)
                planning.check_policies(plan, list(session.logs), session.skipped)
                measurement.run()
        except RlevalError as error:
            if isinstance(error, BadInput) and not any(g.repeats for g in session.logs.values()):
                raise
            failure = error
        except KeyboardInterrupt:
            failure = Interrupted("Interrupted.")
    if failure:
        result.status, result.error = "partial", plain(str(failure))
    result.runs = summarize_runs(list(session.logs.values()))
    result.machine["gpu"] = next((run.gpu.get("name") for run in result.runs if run.gpu), None)
    for run, why in session.skipped.items():
        session.notes[run.policy] += planning.skip_notes({run: why})
    notes = _attributed(session.notes, [job.label for job in plan.jobs])
    notes += planning.skip_notes(skipped)
    result.skipped = planning.as_skipped(skipped | session.skipped)
    result.findings += as_findings(notes)
    result.findings = findings_for(result) + result.findings
    if failure:
        failure.result = result
        raise failure
    return result
