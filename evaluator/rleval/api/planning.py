"""Turn options into runs, and say which combinations cannot run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from rleval.analysis.budget import WANTED_CALLS
from rleval.api.jobs import make_jobs
from rleval.api.policies import Named
from rleval.backends.backend import find_backend
from rleval.backends.devices.device import device_of
from rleval.backends.engine import Target
from rleval.checkpoint.plain import plain
from rleval.messages.codes import OPEN_CLUSTER
from rleval.messages.errors import BadInput, NoGpu, Unsupported
from rleval.messages.notes import Note
from rleval.options.declarations import Options, flag
from rleval.options.types import read_limits
from rleval.result.model import ENOUGH, RUN_KEYS, Skipped
from rleval.runner.spec import Plan, RunSpec, Setup
from rleval.scenarios.scenario import Scenario
from rleval.sources.job import Subject
from rleval.sources.saved import Saved
from rleval.system.installation import refuse_ray_without_tokens


def make_plan(
    scenario: Scenario, policies: Sequence[Named], options: Options
) -> tuple[Plan, dict[RunSpec, Unsupported]]:
    """Also gives the combinations that cannot run, with the reasons."""
    runs = []
    skipped = {}
    for policy, named in enumerate(policies):
        own_options = _with_defaults(options, scenario.subject, named.saved, policies)
        for run in combinations(scenario, own_options):
            setup = replace(run.setup, only_policy=policy if run.setup.callbacks else None)
            run = replace(run, setup=setup, policy=policy)
            if why := _why_not(run, scenario, named):
                skipped[run] = why
            else:
                runs.append(run)
    check_coverage(options, runs, skipped)
    refuse_open_cluster(runs, options)
    least_calls = max(ENOUGH.get(metric, 1) for metric in options.metrics)
    if options.budget:
        wanted = max(WANTED_CALLS[limit.statistic] for limit in read_limits(options.budget))
        least_calls = max(least_calls, math.ceil(wanted / options.repeats))
    jobs = [replace(job, meets_other_envs=len(runs) > 1) for job in make_jobs(policies, options)]
    plan = Plan(jobs, runs, options, least_calls=least_calls)
    check_policies(plan, runs, skipped)
    return plan, skipped


def refuse_open_cluster(runs: Sequence[RunSpec], options: Options) -> None:
    starts_one = any(run.workers for run in runs) and not options.address
    if starts_one and OPEN_CLUSTER not in options.accept:
        refuse_ray_without_tokens()


def _with_defaults(
    options: Options, subject: Subject, saved: Saved, everyone: Sequence[Named]
) -> Options:
    """Fill in what the saved policies fix, such as a precision, unless the user has chosen."""
    if not options.backend:
        # All policies get the same backends, so that each run has one to be compared with.
        for each in everyone:
            if backends := each.saved.default_backends(subject):
                options = replace(options, backend=backends)
                break
    if "precision" not in options.given:
        options = replace(options, precision=(saved.precision,))
    fixed_sizes = sorted({each.saved.batch for each in everyone if each.saved.batch})
    if fixed_sizes and "batch_size" not in options.given:
        options = replace(options, batch_size=[saved.batch] if saved.batch else fixed_sizes)
    return options


def make_setup(
    scenario: Scenario, target: Target, callbacks: bool = False, on_ray: bool = False
) -> Setup:
    backend = find_backend(target.backend)
    runs_callbacks = callbacks and not backend.lean
    return Setup(scenario.subject, target, backend, runs_callbacks, scenario, on_ray)


def untimed_plan(named: Named, subject: Subject, target: Target, options: Options) -> Plan:
    """For a command that loads one policy in one worker, and times no loop."""
    run = RunSpec(Setup(subject, target, find_backend(target.backend)))
    return Plan(make_jobs([named], options), [run], options)


def combinations(scenario: Scenario, options: Options) -> list[RunSpec]:
    backends = options.backend or scenario.backends
    layouts = scenario.layouts(options)
    runs = []
    for settings in product(backends, options.device, options.precision, options.threads):
        for layout in layouts:
            setup = make_setup(scenario, Target(*settings), options.callbacks, layout.workers > 0)
            runs.append(RunSpec(setup, layout.workers, layout.size, layout.whole_episode))
    return runs


def _why_not(run: RunSpec, scenario: Scenario, named: Named) -> Unsupported | None:
    backend = run.setup.backend
    target = run.setup.target
    if run.workers and target.gpu_index and device_of(target).is_assigned_by_ray:
        return Unsupported(
            "Ray assigns the workers' GPUs.", "Use --device cuda, with CUDA_VISIBLE_DEVICES."
        )
    return scenario.why_not(backend) or named.saved.why_not(named.label, backend, target, run.size)


def _value(run: RunSpec, option: str) -> Any:
    return run.setup.callbacks if option == "callbacks" else getattr(run.settings(), option)


def check_coverage(
    options: Options, runs: list[RunSpec], skipped: Mapping[RunSpec, Unsupported]
) -> None:
    """Every value that the user asked for must yield a run."""
    if options.callbacks and not any(run.setup.callbacks for run in (*runs, *skipped)):
        raise BadInput("--callbacks applies to RLlib's own workers.", "Add rllib to --backend.")
    on_gpu = [run for run in (*runs, *skipped) if run.setup.target.on_gpu]
    error = NoGpu if on_gpu and all(run in skipped for run in on_gpu) else BadInput
    axes = "precision", "backend", "device", "workers", "envs_per_worker", "batch_size", "callbacks"
    for name in axes:
        asked = options.given.get(name, [])
        values = asked if isinstance(asked, list) else [asked]
        for value in values:
            if not any(_value(run, name) == value for run in runs):
                reasons = [why for run, why in skipped.items() if _value(run, name) == value]
                shown = flag(name) if value is True else f"{flag(name)} {value}"
                raise error(f"{shown} yields no run: {reasons[-1].cause}", reasons[-1].fix)
    if not runs:
        raise _nothing_can_run(list(skipped.values())[-1])


def _nothing_can_run(why: Unsupported) -> BadInput:
    return BadInput(f"Nothing can run: {why.cause}", why.fix)


def check_policies(plan: Plan, runs: list[RunSpec], skipped: Mapping[RunSpec, Unsupported]) -> None:
    """Every policy must have a run."""
    for run, why in skipped.items():
        if all(other.policy != run.policy for other in runs):
            raise _nothing_can_run(why).changed(policy=plan.jobs[run.policy].label)


def skip_notes(skipped: Mapping[RunSpec, Unsupported]) -> list[Note]:
    notes = []
    for run, why in skipped.items():
        target = run.setup.target
        extra = " with callbacks" if run.setup.callbacks else ""
        name = f"{target.backend} {target.device} {target.precision}{extra}"
        notes.append(Note("skipped", f"Skipped {name}: {why.on_one_line()}"))
    return notes


def as_skipped(skipped: Mapping[RunSpec, Unsupported]) -> list[Skipped]:
    return [
        Skipped(**run.settings().model_dump(include=set(RUN_KEYS)), reason=plain(str(why)))
        for run, why in skipped.items()
    ]
