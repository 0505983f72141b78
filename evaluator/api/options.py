"""The options of the commands, and their checks."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from evaluator import imports
from evaluator.checkpoint.spec import Checkpoint
from evaluator.errors import BadInput
from evaluator.measure.samples import DEFAULT_MAX_EPISODE_STEPS, Work
from evaluator.runner.spec import Job
from evaluator.sources.bundle import Bundle

PathLike = str | os.PathLike[str]
Names = str | Sequence[str]
Counts = int | str | Sequence[int]
BACKENDS = ("rllib", "torch", "torch-compile", "onnx")
PRECISIONS = ("fp32", "tf32", "fp16", "int8")


class PolicyOptions(TypedDict, total=False):
    env: str
    env_config: str | Mapping[str, Any]
    imports: PathLike | Sequence[PathLike]
    trust: bool
    policy: str
    map: Names | Mapping[str, str]
    seed: int
    max_episode_steps: int
    stall_timeout: float
    progress: bool
    verbose: bool


class RunOptions(PolicyOptions, total=False):
    backend: Names
    device: Names
    precision: Names
    threads: Counts
    steps: int
    repeats: int


class ForwardOptions(RunOptions, total=False):
    batch_size: Counts
    samples: PathLike


class LoopOptions(RunOptions, total=False):
    episodes: int
    explore: bool
    record_actions: bool


class LatencyOptions(LoopOptions, total=False):
    rate: float
    deadline_ms: float
    samples: PathLike


class ClusterOptions(LoopOptions, total=False):
    workers: Counts
    envs_per_worker: Counts
    address: str
    oversubscribe: bool
    callbacks: bool


class ThroughputOptions(ClusterOptions, total=False):
    samples: PathLike


class StudyOptions(ClusterOptions, total=False):
    batch_size: Counts
    rate: float
    deadline_ms: float


def flag(name: str) -> str:
    return "--import" if name == "imports" else f"--{name.replace('_', '-')}"


def _count(least: int) -> Callable[[str, Any], int]:
    def parse(name: str, value: Any) -> int:
        if not re.fullmatch(r"\d{1,18}", str(value).strip()) or int(value) < least:
            raise BadInput(f"{flag(name)} takes whole numbers from {least}, not {value!r}.")
        return int(value)

    return parse


def _amount(name: str, value: Any) -> float:
    if not (isinstance(value, int | float) and 0 < value < math.inf):
        raise BadInput(f"{flag(name)} takes a number above 0, not {value!r}.")
    return float(value)


def _choice(pattern: str, choices: Sequence[str]) -> Callable[[str, Any], str]:
    def parse(name: str, value: Any) -> str:
        if not re.fullmatch(pattern, text := str(value).strip().lower()):
            raise BadInput(f"{flag(name)} takes {', '.join(choices)}, not {value!r}.")
        return text

    return parse


def _list_of(parse: Callable[[str, Any], Any]) -> Callable[[str, Any], list[Any]]:
    def parse_all(name: str, value: Any) -> list[Any]:
        items = str(value).split(",") if isinstance(value, str | int) else list(value) or [""]
        return list(dict.fromkeys(parse(name, item) for item in items))

    return parse_all


def _text(name: str, value: Any) -> str:
    if not str(value).strip():  # usually a shell variable that was not set
        raise BadInput(f"{flag(name)} is empty.\nGive it a value, or leave it out.")
    return str(value).strip()


def _env_config(name: str, value: Any) -> dict[str, Any]:
    example = """Give a JSON object, such as --env-config '{"frameskip": 1}'."""
    try:
        config = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise BadInput(f"--env-config is not valid JSON: {error}.\n{example}") from error
    if not isinstance(config, Mapping):
        raise BadInput(f"--env-config is a {type(config).__name__}, not an object.\n{example}")
    return dict(config)


def _several(name: str, value: Any) -> list[str]:
    return [
        os.fspath(item) for item in ([value] if isinstance(value, str | os.PathLike) else value)
    ]


def _map(name: str, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{pattern}={policy}" for pattern, policy in value.items()]
    entries = [
        entry for given in _several(name, value) for entry in re.split(r",(?=[^,]*=)", given)
    ]
    for entry in entries:
        if not re.fullmatch(r".+=.+", entry):
            raise BadInput(
                f"--map takes AGENT_PATTERN=POLICY, such as 'agent_*=main', not {entry!r}."
            )
    return entries


PARSERS: dict[str, Callable[[str, Any], Any]] = {
    "backend": _list_of(_choice("|".join(BACKENDS), BACKENDS)),
    "device": _list_of(_choice(r"cpu|cuda(:\d{1,3})?", ("cpu", "cuda", "cuda:N"))),
    "precision": _list_of(_choice("|".join(PRECISIONS), PRECISIONS)),
    "workers": _list_of(_count(0)),
    "seed": _count(0),
    "env_config": _env_config,
    "imports": _several,
    "map": _map,
    **dict.fromkeys(("env", "policy", "address"), _text),
    **dict.fromkeys(("threads", "envs_per_worker", "batch_size"), _list_of(_count(1))),
    **dict.fromkeys(("steps", "episodes", "repeats", "max_episode_steps"), _count(1)),
    **dict.fromkeys(("rate", "deadline_ms", "stall_timeout"), _amount),
}


def checked(options: Mapping[str, Any], kind: Any) -> dict[str, Any]:
    """The options that were given, in one form each."""
    if unknown := options.keys() - kind.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = {
        name: PARSERS[name](name, value) if name in PARSERS else value
        for name, value in options.items()
        if value is not None and value is not False and value != ()
    }
    if "steps" in given and "episodes" in given:
        raise BadInput("--episodes and --steps both set how much to play.\nGive one of them.")
    return given


def make_job(subject: Checkpoint | Bundle, options: dict[str, Any]) -> Job:
    modules = [imports.resolve(entry) for entry in options.get("imports", ())]
    env = options.get("env")
    module = env.rpartition(":")[0] if env else ""
    if module and module != "ale_py" and all(entry.module != module for entry in modules):
        modules.append(imports.resolve(module, f"--env {env} needs the module"))
        env = f"{modules[-1].module}:{str(env).rpartition(':')[2]}"
    patterns = tuple(
        (p, policy) for p, _, policy in (e.rpartition("=") for e in options.get("map", ()))
    )
    if isinstance(subject, Checkpoint):
        for name in filter(None, (options.get("policy"), *(policy for _, policy in patterns))):
            if name not in subject.policies:
                known = ", ".join(subject.policies)
                raise BadInput(f"The checkpoint has no policy {name!r}.\nIts policies: {known}.")
    rate = options.get("rate")
    work = Work(
        seed=options.get("seed", 0),
        episodes=options.get("episodes"),
        steps=options.get("steps"),
        max_episode_steps=options.get("max_episode_steps", DEFAULT_MAX_EPISODE_STEPS),
        record_actions=options.get("record_actions", False),
        rate_hz=rate,
        deadline_ms=options.get("deadline_ms") or (1000 / rate if rate else None),
    )
    return Job(
        subject,
        env,
        options.get("env_config", {}),
        tuple(modules),
        trust=options.get("trust", False),
        policy=options.get("policy"),
        patterns=patterns,
        explore=options.get("explore", False),
        work=work,
    )


def refuse_inside(output: PathLike, checkpoint: Path, name: str) -> None:
    folder = checkpoint if checkpoint.is_dir() else checkpoint.parent
    if Path(output).resolve().is_relative_to(folder.resolve()):
        raise BadInput(
            f"{name} {output} lies inside the checkpoint, which rleval never writes to.\n"
            "Give a path outside it."
        )
