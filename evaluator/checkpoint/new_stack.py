"""Read checkpoints of the new API stack: a whole Algorithm, or an RLModule alone."""

from pathlib import Path
from typing import Any

from evaluator.checkpoint import algorithms
from evaluator.checkpoint.config import read_config
from evaluator.checkpoint.files import COPY_AGAIN, Files, find_state
from evaluator.checkpoint.filters import read_filter
from evaluator.checkpoint.spaces import Space, read_space
from evaluator.checkpoint.spec import Checkpoint, ConnectorSpec, PolicySpec
from evaluator.checkpoint.stubs import fields_of, is_rllib, short_name
from evaluator.checkpoint.weights import read_weights
from evaluator.errors import BadInput
from evaluator.notes import Note

CONSTRUCTOR = "class_and_ctor_args.pkl"


def read_algorithm(folder: Path, files: Files) -> Checkpoint:
    cls, args, kwargs = _constructor(folder, files)
    config = read_config(args[0] if args else kwargs["config"])
    algorithm = algorithms.name_algorithm(cls, config.get("class"))
    if algorithm in algorithms.UNSUPPORTED:
        raise algorithms.unsupported(algorithm)
    modules = folder / "learner_group" / "learner" / "rl_module"
    checkpoint = Checkpoint(folder, "algorithm", "new", algorithm, _modules(modules, files), config)

    runner = folder / "env_runner"
    checkpoint.env_to_module, checkpoint.connector_input = _pipeline(
        runner / "env_to_module_connector", config, files
    )
    checkpoint.module_to_env, _ = _pipeline(runner / "module_to_env_connector", config, files)
    if find_state(runner, "state"):
        steps = files.state(runner, "state").get("num_env_steps_sampled_lifetime")
        for policy in checkpoint.policies.values():
            policy.timestep = int(steps) if isinstance(steps, int | float) else 0
    return checkpoint


def read_module(folder: Path, files: Files) -> Checkpoint:
    inner = [path for path in sorted(folder.iterdir()) if (path / CONSTRUCTOR).exists()]
    policies = _modules(folder, files) if inner else {"default_policy": _module(folder, files)}
    for name, policy in policies.items():
        policy.id = name
    first = next(iter(policies.values()))
    algorithm = algorithms.name_algorithm(first.module_class, first.catalog_class)
    note = (
        "An RLModule saved alone holds no connectors. If training used a filter or other "
        "connectors, give the whole Algorithm checkpoint, or the actions will differ."
    )
    return Checkpoint(
        folder, "module", "new", algorithm, policies, notes=[Note("module-only", note)]
    )


def _constructor(folder: Path, files: Files) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    saved = files.load(folder / CONSTRUCTOR)
    args, kwargs = saved["ctor_args_and_kwargs"]
    return saved["class"], tuple(args), dict(kwargs)


def _modules(folder: Path, files: Files) -> dict[str, PolicySpec]:
    inner = [path for path in sorted(folder.glob("*")) if path.is_dir() and path.name[0] != "."]
    if not inner:
        raise BadInput(f"The weights are missing: no module is saved in {folder}.\n{COPY_AGAIN}")
    return {path.name: _module(path, files) for path in inner}


def _module(folder: Path, files: Files) -> PolicySpec:
    cls, args, kwargs = _constructor(folder, files)
    # Before Ray 2.38, one RLModuleConfig held what are now keyword arguments.
    settings = {**fields_of(args[0] if args else kwargs.get("config")), **kwargs}
    family = algorithms.name_algorithm(cls, settings.get("catalog_class"))
    if family in algorithms.UNSUPPORTED:
        raise algorithms.unsupported(family)
    spaces = [read_space(settings[name]) for name in ("observation_space", "action_space")]
    return PolicySpec(
        id=folder.name,
        family=algorithms.ACTS_LIKE.get(family, family),
        observation_space=spaces[0],
        action_space=spaces[1],
        model_config=fields_of(settings.get("model_config") or settings.get("model_config_dict")),
        module_class=cls,
        catalog_class=settings.get("catalog_class"),
        weights=read_weights(files.state(folder, "module_state")),
    )


def _pipeline(
    folder: Path, config: dict[str, Any], files: Files
) -> tuple[list[ConnectorSpec], Space | None]:
    if not folder.exists() and config.get(f"_{folder.name}") is None:
        return [], None
    _, args, kwargs = _constructor(folder, files)
    connectors = [ConnectorSpec(cls, tuple(a), dict(k)) for cls, a, k in kwargs["connectors"]]
    space = read_space(args[0] if args else kwargs.get("input_observation_space"))
    for connector in connectors:
        name = short_name(connector.cls)
        if is_rllib(connector.cls) and name == "MeanStdFilter":
            saved = files.state(folder / name, "state")
            connector.filters = {agent: read_filter(state) for agent, state in saved.items()}
        elif not connector.is_default and find_state(folder / name, "state"):
            connector.state = files.state(folder / name, "state")
    return connectors, space
