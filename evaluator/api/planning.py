"""Turn options into a job and its runs, and say which combinations cannot run."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from evaluator import imports
from evaluator.analysis.budget import WANTED_CALLS
from evaluator.api.held import is_own
from evaluator.api.policies import Named
from evaluator.api.saved_runs import check_options, why_not_saved, with_defaults
from evaluator.backends.backend import find_backend
from evaluator.backends.engine import Target
from evaluator.checkpoint.plain import plain
from evaluator.checkpoint.spec import Checkpoint
from evaluator.errors import BadInput, Unsupported
from evaluator.machine import too_many_workers, usable_cores
from evaluator.measure.samples import Work
from evaluator.notes import Note
from evaluator.option_types import read_limits
from evaluator.options import Options, flag
from evaluator.result.model import ENOUGH, RUN_KEYS, Skipped
from evaluator.runner.spec import Plan, RunSpec
from evaluator.scenarios import Scenario
from evaluator.sources import caller
from evaluator.sources.logged import Logged, read_logged
from evaluator.sources.onnx_file import OnnxFile
from evaluator.sources.spec import Job, Saved, Setup


def make_job(named: Named, options: Options) -> Job:
    return make_jobs([named], options)[0]


def make_jobs(policies: Sequence[Named], options: Options) -> list[Job]:
    """They share one copy of the logged observations, here and in each worker."""
    logged = None
    if options.observations:
        files = [each.saved for each in policies if isinstance(each.saved, OnnxFile)]
        inputs = [each.name for file in files for each in file.inputs]
        logged = read_logged(Path(options.observations).expanduser(), inputs)
    return [_job(named, options, logged) for named in policies]


def _job(named: Named, options: Options, logged: Logged | None) -> Job:
    saved = named.saved
    modules, env = [imports.resolve(entry) for entry in options.imports], options.env
    module, _, env_class = (env if isinstance(env, str) else "").rpartition(":")
    if (
        module
        and module not in ("ale_py", "__main__")
        and all(entry.module != module for entry in modules)
    ):
        modules.append(imports.resolve(module, f"--env {env} needs the module"))
        env = f"{modules[-1].module}:{env_class}"
    patterns = tuple(entry.rpartition("=")[::2] for entry in options.map)
    if isinstance(saved, Checkpoint):
        for name in filter(None, (options.policy, *(policy for _, policy in patterns))):
            if name not in saved.policies:
                known = ", ".join(saved.policies)
                raise BadInput(f"The checkpoint has no policy {name!r}.", f"Its policies: {known}.")
    work = Work(
        seed=options.seed,
        episodes=options.episodes,
        steps=options.steps,
        max_episode_steps=options.max_episode_steps,
        record_actions=options.record_actions,
        rate_hz=options.rate,
        deadline_ms=options.deadline_ms or (1000 / options.rate if options.rate else None),
    )
    code = caller.collect(saved, env, options.env_config or {})
    if code.classes:
        modules.append(imports.Import(caller.MODULE))
    return Job(
        saved,
        named.label,
        env=env if isinstance(env, str) else None,
        imports=tuple(modules),
        caller=caller.pack(code),
        trust=options.trust or is_own(saved.path),
        policy=named.policy or options.policy,
        patterns=patterns,
        explore=options.explore,
        no_env=options.without_env,
        logged=logged,
        fast_env=options.fast_env,
        work=work,
    )


def make_plan(
    scenario: Scenario, policies: Sequence[Named], options: Options
) -> tuple[Plan, dict[RunSpec, Unsupported]]:
    """Also gives the combinations that cannot run, with the reasons."""
    check_options(options, scenario, policies)
    runs, skipped = [], {}
    for policy, named in enumerate(policies):
        for run in combinations(scenario, with_defaults(options, scenario, named.saved, policies)):
            setup = replace(run.setup, only_policy=policy if run.setup.callbacks else None)
            run = replace(run, setup=setup, policy=policy)
            if why := why_not_saved(run, named) or why_not(run, named.saved):
                skipped[run] = why
            else:
                runs.append(run)
    check_coverage(options, runs, skipped)
    least_calls = ENOUGH.get(options.metric, 1)
    if options.budget:
        wanted = max(WANTED_CALLS[limit.statistic] for limit in read_limits(options.budget))
        least_calls = max(least_calls, math.ceil(wanted / options.repeats))
    plan = Plan(make_jobs(policies, options), runs, options, least_calls=least_calls)
    check_policies(plan, runs, skipped)
    return plan, skipped


def make_setup(
    scenario: Scenario, target: Target, callbacks: bool = False, on_ray: bool = False
) -> Setup:
    backend = find_backend(target.backend)
    return Setup(scenario, target, backend, callbacks and not backend.lean, on_ray)


def combinations(scenario: Scenario, options: Options) -> list[RunSpec]:
    backends = options.backend or scenario.backends
    targets = product(backends, options.device, options.precision, options.threads)
    sizes = getattr(options, scenario.size_option) if scenario.size_option else [1]
    workers = [0]
    if scenario.on_workers:
        cores = usable_cores()
        workers = list(options.workers or [min(2, cores)])
        if max(workers) > cores and not (options.address or options.oversubscribe):
            raise too_many_workers(max(workers), cores, "this machine")
    piloted = scenario.serial and not (options.steps or options.episodes)
    if options.without_env:  # its episodes say nothing, unless their actions are wanted
        piloted = piloted and options.record_actions
    # Lower precision changes the actions, so the network alone also shows what return they earn.
    earning = not scenario.closed_loop and list(options.precision) != ["fp32"]
    return [
        RunSpec(
            make_setup(scenario, Target(*settings), options.callbacks, on_ray=count > 0),
            count,
            size,
            whole_episode=piloted or (earning and size == sizes[0]),
        )
        for settings, count, size in product(targets, workers, sizes)
    ]


def why_not(run: RunSpec, saved: Saved) -> Unsupported | None:
    setup = run.setup
    if not (setup.backend.lean or setup.scenario.closed_loop):
        return Unsupported(
            "`forward` times the network without RLlib.", "Use --backend torch or onnx."
        )
    if run.workers and setup.target.gpu_index:
        return Unsupported(
            "Ray assigns the workers' GPUs.", "Use --device cuda, with CUDA_VISIBLE_DEVICES."
        )
    target = setup.target
    if not isinstance(saved, Checkpoint) and saved.precision == target.precision == "fp16":
        target = replace(target, precision="fp32")  # a CPU gains nothing by it, but runs it
    return setup.backend.why_not(target)


def _value(run: RunSpec, option: str) -> Any:
    return run.setup.callbacks if option == "callbacks" else getattr(run.settings(), option)


def check_coverage(
    options: Options, runs: list[RunSpec], skipped: Mapping[RunSpec, Unsupported]
) -> None:
    """Every value that the user asked for must yield a run."""
    if options.callbacks and not any(run.setup.callbacks for run in (*runs, *skipped)):
        raise BadInput("--callbacks applies to RLlib's own workers.", "Add rllib to --backend.")
    axes = "precision", "backend", "device", "workers", "envs_per_worker", "batch_size", "callbacks"
    for name in axes:
        asked = options.given.get(name, [])
        for value in asked if isinstance(asked, list) else [asked]:
            if not any(_value(run, name) == value for run in runs):
                reasons = [why for run, why in skipped.items() if _value(run, name) == value]
                shown = flag(name) if value is True else f"{flag(name)} {value}"
                raise BadInput(f"{shown} yields no run: {reasons[-1].cause}", reasons[-1].fix)
    if not runs:
        why = list(skipped.values())[-1]
        raise BadInput(f"Nothing can run: {why.cause}", why.fix)


def check_policies(plan: Plan, runs: list[RunSpec], skipped: Mapping[RunSpec, Unsupported]) -> None:
    """Every policy must have a run."""
    for run, why in skipped.items():
        if all(other.policy != run.policy for other in runs):
            error = BadInput(f"Nothing can run: {why.cause}", why.fix)
            raise error.changed(policy=plan.jobs[run.policy].label)


def skip_notes(skipped: Mapping[RunSpec, Unsupported]) -> list[Note]:
    notes = []
    for run, why in skipped.items():
        target, extra = run.setup.target, " with callbacks" if run.setup.callbacks else ""
        name = f"{target.backend} {target.device} {target.precision}{extra}"
        notes.append(Note("skipped", f"Skipped {name}: {why.on_one_line()}"))
    return notes


def as_skipped(skipped: Mapping[RunSpec, Unsupported]) -> list[Skipped]:
    return [
        Skipped(**run.settings().model_dump(include=set(RUN_KEYS)), reason=plain(str(why)))
        for run, why in skipped.items()
    ]
