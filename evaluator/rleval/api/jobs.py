"""From the options to the job that each policy's workers get."""

from collections.abc import Sequence
from pathlib import Path

from rleval.api.held import is_own
from rleval.api.policies import Named
from rleval.inputs.logged import Logged, read_logged
from rleval.measure.samples import Work
from rleval.messages.errors import BadInput
from rleval.options.declarations import USUAL_INFO, Options, flag
from rleval.options.types import read_axes, read_ports
from rleval.runner.spec import SavedJob
from rleval.sources import caller
from rleval.sources.job import Subject
from rleval.user_code import imports


def check_options(options: Options, subject: Subject, policies: Sequence[Named]) -> None:
    """Refuse the flags that would mean nothing for these policies."""
    for each in policies:
        if options.explore and not each.saved.runs_in_rllib:
            raise BadInput(
                f"{each.label} is no checkpoint, and only RLlib knows how a policy explores.",
                "Leave out --explore, or give the checkpoint.",
            )
    free = dict.fromkeys(name for each in policies for name in each.saved.free_axes)
    for name in (name for name in read_axes(options.axis) if name not in free):
        raise BadInput(
            f"--axis {name} is no free axis of an ONNX file's input.",
            f"Choose from {', '.join(free)}." if free else "There is none, so leave out --axis.",
        )
    ports = dict.fromkeys(name for each in policies for name in each.saved.port_names)
    for name in (name for name in read_ports(options.port) if name not in ports):
        raise BadInput(
            f"--port {name} is no input or output of an ONNX file.",
            f"Choose from {', '.join(ports)}." if ports else "There is none, so leave out --port.",
        )
    unused = [each.saved.unused_options(subject) for each in policies]
    for name in sorted(options.given):
        if all(name in own for own in unused):
            raise BadInput(f"{policies[0].label} {unused[0][name]}.", f"Leave out {flag(name)}.")


def make_jobs(policies: Sequence[Named], options: Options) -> list[SavedJob]:
    """They share one copy of the logged observations, here and in each worker."""
    logged = None
    if options.observations:
        names = [name for each in policies for name in each.saved.input_names]
        logged = read_logged(Path(options.observations).expanduser(), names)
    return [_job(named, options, logged) for named in policies]


def _job(named: Named, options: Options, logged: Logged | None) -> SavedJob:
    saved = named.saved
    modules = [imports.resolve(entry) for entry in options.imports]
    env = options.env
    if isinstance(env, str):
        module, _, env_class = env.rpartition(":")
        if module not in ("", "ale_py", "__main__", *(entry.module for entry in modules)):
            modules.append(imports.resolve(module, f"--env {env} needs the module"))
            env = f"{modules[-1].module}:{env_class}"
    split = (entry.rpartition("=") for entry in options.map)
    patterns = tuple((agents, policy) for agents, _, policy in split)
    if options.policy in saved.scripted_ids:
        raise BadInput(
            f"The policy {options.policy} is scripted, and has no network to time.",
            f"Choose from {', '.join(saved.policy_ids)}.",
        )
    ids = [*saved.policy_ids, *saved.scripted_ids]
    for name in (options.policy, *(policy for _, policy in patterns)):
        if name and ids and name not in ids:
            known = ", ".join(ids)
            raise BadInput(f"The checkpoint has no policy {name!r}.", f"Its policies: {known}.")
    work = Work(
        seed=options.seed,
        episodes=options.episodes,
        steps=options.steps,
        max_episode_steps=options.max_episode_steps,
        record_actions=options.record_actions,
        info_keys=(*options.info, *(key for key in USUAL_INFO if key not in options.info)),
        rate_hz=options.rate,
        extra_ms=options.extra_ms,
        deadline_ms=options.deadline_ms or (1000 / options.rate if options.rate else None),
    )
    code = caller.collect(saved.named_code(), env, options.env_config or {})
    if code.classes:
        modules.append(imports.Import(caller.MODULE))
    return SavedJob(
        saved=saved,
        label=named.label,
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
