"""Read checkpoints of the new API stack: a whole Algorithm, or an RLModule alone."""

import re
from pathlib import Path
from typing import Any

from rleval.checkpoint import algorithms
from rleval.checkpoint.config import read_config
from rleval.checkpoint.files import COPY_AGAIN, Files, find_state, glance, subfolders
from rleval.checkpoint.locate import CONSTRUCTOR, EARLY_CONSTRUCTOR
from rleval.checkpoint.needs import class_path
from rleval.checkpoint.pipelines import read_constructor, read_pipelines
from rleval.checkpoint.spaces import UnsupportedSpace, read_space
from rleval.checkpoint.spec import Checkpoint, ContainerSpec, PolicySpec
from rleval.checkpoint.stubs import Ref, fields_of, is_stock, short_name
from rleval.checkpoint.weights import read_weights
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note

SAMPLED_STEPS = "num_env_steps_sampled_lifetime"
#: RLlib's curiosity learners save their model as one more module, which never acts.
TRAINING_ONLY_MODULE = "_intrinsic_curiosity_model"
CONTAINER_ARGUMENTS = ("observation_space", "action_space", "model_config")
#: The settings of RLlib's default models whose work the saved weights replace.
INITIALIZER = re.compile(r"_initializer(_kwargs|_config)?$")


def read_algorithm(folder: Path, files: Files) -> Checkpoint:
    cls, args, kwargs = read_constructor(folder, files)
    config = read_config(args[0] if args else kwargs["config"])
    modules = folder / "learner_group" / "learner" / "rl_module"
    return assemble(folder, modules, [cls, config.get("class")], config, files)


def assemble(
    folder: Path, modules: Path, names: list[Any], config: dict[str, Any], files: Files
) -> Checkpoint:
    algorithm = algorithms.name_algorithm(*names)
    checkpoint = Checkpoint(folder, "algorithm", "new", algorithm, _modules(modules, files), config)
    read_pipelines(checkpoint, files)
    _read_container(checkpoint, modules, files)
    _note_unusual_modules(checkpoint)
    timestep = _timestep(checkpoint, files)
    for policy in checkpoint.policies.values():
        policy.timestep = timestep
        if algorithm in algorithms.UNSUPPORTED:
            policy.family = algorithm
    return checkpoint


def read_module(folder: Path, files: Files) -> Checkpoint:
    constructors = (CONSTRUCTOR, EARLY_CONSTRUCTOR)
    inner = [p for p in subfolders(folder) if any((p / name).exists() for name in constructors)]
    policies = _modules(folder, files) if inner else {"default_policy": _module(folder, files)}
    for name, policy in policies.items():
        policy.id = name
    first = next(iter(policies.values()))
    algorithm = algorithms.name_algorithm(first.module_class, first.catalog_class)
    note = (
        "An RLModule saved alone holds no connectors. If training used a filter or other "
        "connectors, give the whole Algorithm checkpoint, or the actions will differ."
    )
    checkpoint = Checkpoint(folder, "module", "new", algorithm, policies)
    checkpoint.notes.append(Note("module-only", note))
    if inner:
        _read_container(checkpoint, folder, files)
    _note_unusual_modules(checkpoint)
    return checkpoint


def _note_unusual_modules(checkpoint: Checkpoint) -> None:
    policies = checkpoint.policies.values()
    for policy in policies:
        is_weightless = not (policy.weights or policy.from_tensorflow)
        if is_weightless and not is_default_module(policy.module_class):
            policy.is_scripted = any(other.weights for other in policies)
        if policy.is_scripted:
            note = (
                f"The policy {policy.id} ({short_name(policy.module_class)}) has no weights, so it "
                "cannot be timed alone. In an env it plays in RLlib's code on every backend, and "
                "its time counts in the action's."
            )
            checkpoint.notes.append(Note("scripted-policy", note))
        elif policy.takes_float16:
            note = (
                f"The network of {policy.id} takes float16. RLlib saves weights as float32, so it "
                "runs at fp32 unless its class converts them. Rounding can then change a close "
                "choice."
            )
            checkpoint.notes.append(Note("float16-network", note))


def is_default_module(saved: Any) -> bool:
    return isinstance(saved, Ref) and saved.module.startswith("ray.rllib.algorithms")


def _read_container(checkpoint: Checkpoint, folder: Path, files: Files) -> None:
    """The MultiRLModule around the modules in `folder`, if it is the user's own."""
    played = checkpoint.config.get("policies") or checkpoint.policies
    if list(played) == ["default_policy"]:  # RLlib then samples with that module alone
        return
    spec = fields_of(checkpoint.config.get("_rl_module_spec"))
    configured = spec.get("multi_rl_module_class") or spec.get("marl_module_class")
    saved = glance(folder / CONSTRUCTOR)
    cls = saved.get("class") or configured
    if cls is None:
        _refuse_unplayed_modules(checkpoint, folder / CONSTRUCTOR, played)
    elif not is_stock(cls):
        settings = read_constructor(folder, files)[2] if saved else spec
        kwargs = {key: settings.get(key) for key in CONTAINER_ARGUMENTS}
        state = files.state(folder, "module_state") if find_state(folder, "module_state") else {}
        checkpoint.container = ContainerSpec(cls, kwargs, state)


def _refuse_unplayed_modules(checkpoint: Checkpoint, missing: Path, played: Any) -> None:
    """A module that is no policy is the sign of a MultiRLModule that uses it."""
    modules = checkpoint.policies.values()
    unplayed = [each.id for each in modules if each.id not in played and not each.learner_only]
    if not unplayed:
        return
    for policy in modules:
        policy.unsupported = BadInput(
            f"The module {unplayed[0]} is no agent's policy, and {missing}, which says how it "
            "takes part in acting, is missing or damaged.",
            COPY_AGAIN,
        )


def with_todays_head(model: dict[str, Any]) -> dict[str, Any]:
    """Before Ray 2.38, RLModules took the old stack's model config."""
    return model | {
        "head_fcnet_hiddens": model.get("post_fcnet_hiddens") or [],
        "head_fcnet_activation": model.get("post_fcnet_activation", "relu"),
    }


def _modules(folder: Path, files: Files) -> dict[str, PolicySpec]:
    modules = {path.name: _module(path, files) for path in subfolders(folder)}
    modules.pop(TRAINING_ONLY_MODULE, None)
    if not modules:
        raise BadInput(f"The weights are missing: no module is saved in {folder}.", COPY_AGAIN)
    return modules


def _module(folder: Path, files: Files) -> PolicySpec:
    if (folder / EARLY_CONSTRUCTOR).exists():
        saved = files.load(folder / EARLY_CONSTRUCTOR)["module_spec_dict"]
        cls = class_path(saved["module_class"])
        settings = saved["module_config"]
        settings["catalog_class"] = class_path(settings.get("catalog_class_path"))
        weights = folder / "module_state_dir"
    else:
        cls, args, kwargs = read_constructor(folder, files)
        # Before Ray 2.38, one RLModuleConfig held what are now keyword arguments.
        settings = {**fields_of(args[0] if args else kwargs.get("config")), **kwargs}
        weights = folder
    family = algorithms.name_algorithm(cls, settings.get("catalog_class"))
    model = fields_of(settings.get("model_config"))
    if early := fields_of(settings.get("model_config_dict")):
        model = model or with_todays_head(early)
    if is_default_module(cls) and is_stock(settings.get("catalog_class") or cls):
        model = {key: value for key, value in model.items() if not INITIALIZER.search(str(key))}
    policy = PolicySpec(
        folder.name, algorithms.ACTS_LIKE.get(family, family), {}, None, None, model
    )
    policy.module_class = cls
    policy.catalog_class = settings.get("catalog_class")
    policy.learner_only = settings.get("learner_only") is True
    try:
        policy.observation_space = read_space(settings["observation_space"])
        policy.action_space = read_space(settings["action_space"])
    except UnsupportedSpace as error:
        policy.unsupported = error
    policy.from_tensorflow = (weights / "module_state.index").exists()  # TensorFlow's own format
    if not policy.from_tensorflow:
        policy.weights = read_weights(files.state(weights, "module_state"))
    return policy


def _timestep(checkpoint: Checkpoint, files: Files) -> int:
    """How many steps training had sampled, which sets how much a DQN explores."""
    runner = checkpoint.path / "env_runner"
    if find_state(runner, "state") and (steps := files.state(runner, "state").get(SAMPLED_STEPS)):
        return int(steps) if isinstance(steps, int | float) else 0
    if all(policy.family != "DQN" for policy in checkpoint.policies.values()):
        return 0
    state = glance(find_state(checkpoint.path, "algorithm_state"))
    statistics: dict[Any, Any] = fields_of(fields_of(state.get("metrics_logger")).get("stats"))
    # Ray has changed how it joins a metric's path, and what it calls a lifetime's total.
    for key in (f"env_runners--{SAMPLED_STEPS}", ("env_runners", SAMPLED_STEPS), (SAMPLED_STEPS,)):
        if metric := fields_of(statistics.get(key)):
            return int(metric.get("lifetime_sum") or sum(metric.get("values") or ()))
    return 0
