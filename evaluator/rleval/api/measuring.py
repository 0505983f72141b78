"""The measuring commands, and the path from a plan to a Result that they share."""

import os
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

from rleval.analysis.doubts import refuse_doubts
from rleval.analysis.judging import judge
from rleval.analysis.outcomes import never_given
from rleval.analysis.pairing import Gap
from rleval.api import planning
from rleval.api.beside import with_exports_checked
from rleval.api.concluding import Failure, concluded
from rleval.api.jobs import check_options
from rleval.api.keywords import takes_options
from rleval.api.outputs import check_outputs
from rleval.api.policies import Named, open_policies, pooling_notes
from rleval.api.stopping import StoppingRule
from rleval.checkpoint.plain import plain
from rleval.messages.codes import Doubt
from rleval.messages.errors import BadInput, Interrupted, RlevalError, Unsupported
from rleval.messages.notes import Note
from rleval.messages.secrets import without_secrets
from rleval.options.declarations import Effect, Options
from rleval.options.reading import read_options
from rleval.options.scenario_table import SCENARIOS, find_scenario
from rleval.options.types import PathLike
from rleval.result.machine import describe_machine
from rleval.result.model import Finding, Result
from rleval.result.names import gpu_names
from rleval.runner import sharing
from rleval.runner.progress import Progress
from rleval.runner.session import Session
from rleval.runner.spec import Plan, RunSpec
from rleval.runner.turns import Measurement
from rleval.scenarios.scenario import Scenario, summarize_runs

Policies = PathLike | Sequence[PathLike]
UNFINISHED = Gap("all", "the measurement did not finish", "Remove the cause, and measure again.")


def function_for(name: str) -> Callable[..., Result]:
    """The Python function of the scenario with this name."""

    def function(checkpoint: Policies, *more: PathLike, **options: Any) -> Result:
        return measure(find_scenario(name), listed(checkpoint, more), read_options(name, options))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{SCENARIOS[name].summary} Several policies take turns."
    return takes_options(function)


def listed(first: Policies, more: Sequence[Policies] = ()) -> list[PathLike]:
    """Any of them may be a list, as the paths of a ResultGrid are."""
    given = [[each] if isinstance(each, str | os.PathLike) else each for each in (first, *more)]
    return [path for paths in given for path in paths]


def measure(
    scenario: Scenario,
    paths: Sequence[PathLike],
    options: Options,
    progress: Progress | None = None,
) -> Result:
    """Raises RunFailed, with the result, if a run fails, or a gate or a budget does not hold."""
    policies = open_policies(paths, scenario.subject, options)
    require_baseline(options, len({each.part_of or each.label for each in policies}))
    check_outputs(options, paths)
    check_options(options, scenario.subject, policies)
    policies = with_exports_checked(policies, scenario.subject, options)
    plan, skipped = planning.make_plan(scenario, policies, scenario.for_timing(options))
    result = new_result(scenario.name, policies, options)
    failure = carry_out(plan, result, skipped, progress)
    judge_measured(result, options)
    return concluded(result, options, failure or unknown_info(result))


def unknown_info(result: Result) -> BadInput | None:
    """Only an episode's end shows what its info holds, so this comes with the result."""
    if not (keys := never_given(result)):
        return None
    offered = ", ".join(sorted({name for run in result.runs for name in run.info_offered}))
    return BadInput(
        f"No episode ended with a number under {keys[0]!r} in its info.",
        f"For --info, choose from {offered}."
        if offered
        else "It held no numbers: leave out --info.",
    )


def judge_measured(result: Result, options: Options) -> None:
    if result.status == "partial":  # its runs have not all played the same turns
        judge(result, options, lambda *_: [], [UNFINISHED])
    else:
        judge(result, options)


def require_baseline(options: Options, checkpoints: int) -> None:
    if options.fail_if_slower is not None and checkpoints < 2:
        raise BadInput(
            "--fail-if-slower compares later checkpoints with the first, and there is only one.",
            "Name the baseline and then the new policy, or use `rleval compare` on saved results.",
        )
    has_precisions = "fp32" in options.precision and len(options.precision) > 1
    if options.fail_if_return_drops is not None and checkpoints < 2 and not has_precisions:
        raise BadInput(
            "--fail-if-return-drops compares two returns, and there is only one.",
            "Name the baseline and then the new policy, or add --precision fp32,int8.",
        )


def new_result(command: str, policies: Sequence[Named], options: Options) -> Result:
    result = Result(
        command=command,
        checkpoint=policies[0].facts(),
        checkpoints=[each.facts() for each in policies],
        machine=describe_machine(),
        options=plain({"seed": options.seed} | options.with_effect(Effect.RECORDED)),
        flags=options.flags,
    )
    if options.accept:
        result.options["accept"] = list(options.accept)
    result.add_notes({each.label: as_findings(each.saved.notes) for each in policies})
    result.findings += as_findings(pooling_notes([each.not_pooled for each in policies]))
    return result


def as_findings(notes: Iterable[Note]) -> list[Finding]:
    return [
        Finding(
            code=note.code, message=plain(without_secrets(note.message)), harmless=note.harmless
        )
        for note in dict.fromkeys(notes)
    ]


def carry_out(
    plan: Plan,
    result: Result,
    skipped: dict[RunSpec, Unsupported],
    progress: Progress | None = None,
) -> Failure | None:
    """Fill in the result's runs and notes. Returns what cut the measurement short, if anything."""
    failure: Failure | None = None
    with progress or Progress(plan.options.progress) as shown:
        session = Session(plan, shown)

        def so_far() -> Result:
            judged = result.model_copy(deep=True)
            _fill(judged, session, skipped)
            judge(judged, plan.options)
            return judged

        stopping = StoppingRule(
            so_far,
            plan.options,
            shown.is_drawn,
            compares_on_workers=len(plan.jobs) > 1 and any(run.workers for run in plan.runs),
        )
        try:
            while fewer := _measure_in(session, skipped, stopping):
                session = Session(fewer, shown)
        except RlevalError as error:
            measured_something = any(log.repeats for log in session.logs.values())
            if isinstance(error, BadInput) and not measured_something:
                raise
            failure = error
        except KeyboardInterrupt:
            failure = Interrupted("Interrupted.")
    if failure:
        result.status = "partial"
        result.error = plain(without_secrets(str(failure)))
    _fill(result, session, skipped)
    return failure


def _measure_in(
    session: Session, skipped: dict[RunSpec, Unsupported], stopping: StoppingRule
) -> Plan | None:
    """If the envs may be in each other's way, it measures nothing and returns a plan with fewer."""
    plan = session.plan
    with session:
        measurement = Measurement(session)
        try:
            session.load()
            refuse_doubts(chain(*session.notes), Doubt.WORK, plan.options.accept)
            session.build()
            sharing.check_envs(session)
        except RlevalError as error:
            if error.is_the_envs and (fewer := sharing.with_fewer_envs(plan, error)):
                return fewer
            raise
        not_run = skipped | session.skipped | plan.dropped
        planning.check_coverage(plan.options, list(session.logs), not_run)
        planning.check_policies(plan, list(session.logs), session.skipped)
        measurement.run(stopping.next_repeat, stopping.more_episodes)
    return None


def _fill(result: Result, session: Session, skipped: dict[RunSpec, Unsupported]) -> None:
    logs = [(run.setup.scenario, log) for run, log in session.logs.items() if run.setup.scenario]
    result.runs = summarize_runs(logs)
    result.machine["gpu"] = gpu_names(result.runs)
    result.skipped = planning.as_skipped(skipped | session.skipped)
    notes = [list(own) for own in session.notes]
    if session.plan.remedies and any(run.steps for run in result.runs):
        apart = Note("envs-apart", " ".join([session.plan.clash, *session.plan.remedies]))
        notes = [[*own, apart] for own in notes]
    for run, why in session.skipped.items():
        notes[run.policy] += planning.skip_notes({run: why})
    labels = [job.label for job in session.plan.jobs]
    result.add_notes(dict(zip(labels, map(as_findings, notes), strict=True)))
    result.add_notes(dict.fromkeys(labels, as_findings(planning.skip_notes(skipped))))
