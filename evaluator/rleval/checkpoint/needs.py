"""What a checkpoint needs to run. `inspect` reports these rules; the commands obey them."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from rleval.checkpoint import algorithms, bytecode, layers
from rleval.checkpoint.spaces import is_space
from rleval.checkpoint.spec import Checkpoint, PolicySpec
from rleval.checkpoint.stubs import (
    Call,
    Ref,
    fields_of,
    is_embedded,
    label,
    saved_path,
    short_name,
)
from rleval.messages.errors import BadInput

#: A checkpoint may name classes from these modules, and choose their arguments, with no flag. So
#: none of them may do anything but compute. That rules out most of RLlib's examples: an env there
#: deletes the files that its config names, and modules unpickle a path or download weights.
LIBRARIES = re.compile(
    r"(?!.*\.(tests?|__main__)\b)"
    r"(ray\.rllib\.(algorithms|callbacks|connectors|core|models)"
    r"|ray\.rllib\.examples\.connectors\.classes\.(add_other_agents_row_index_to_xy_pos"
    r"|count_based_curiosity|euclidian_distance_based_curiosity)"
    r"|ray\.rllib\.examples\.rl_modules\.classes\.(action_masking|autoregressive_actions"
    r"|custom_action_distribution|lstm_containing|random|rock_paper_scissors_heuristic"
    r"|tiny_atari_cnn|vpg_torch|vpg_using_shared_encoder)_rlm"
    r"|gymnasium\.envs|torch\.nn\.modules)(\.\w+)*"
)
#: Arguments with which Gymnasium's own envs would open a file or import a module.
OUTREACHING_ENV_SETTINGS = ("xml_file", "model_path", "env_id")
#: Pickled objects that are only settings, so they are read as their fields.
SETTINGS_CLASSES = ("DefaultModelConfig", "EnvContext")
CLASS_PATH = re.compile(r"([\w.]+)[:.](\w+)")
SEE_DOCS = "See docs/checkpoints.md for what loads."


@dataclass(frozen=True)
class Need:
    """Something that the user has to give, and what for."""

    flag: str
    reason: str
    #: For --import: the module, if its name is known.
    module: str | None = None


#: Given an env's name, what it takes to play it; None if it plays as it is.
EnvNeed = Callable[[str], Need | None]


def is_library(saved: Any) -> bool:
    return isinstance(saved, Ref) and LIBRARIES.fullmatch(saved.module) is not None


def is_initializer(saved: Any) -> bool:
    """One of torch's functions that fill a tensor. A model's settings may name them."""
    is_torchs = isinstance(saved, Ref) and saved.module == "torch.nn.init"
    return is_torchs and re.fullmatch(r"[a-z]\w*_", saved.name) is not None


def class_path(name: Any) -> Ref | None:
    path = CLASS_PATH.fullmatch(name) if isinstance(name, str) else None
    return Ref(path[1], path[2]) if path else None


def refusal(policy: PolicySpec) -> BadInput | None:
    """Why no flag can make this policy run, if so."""
    if policy.unsupported:
        return policy.unsupported
    if policy.family in algorithms.UNSUPPORTED:
        return algorithms.unsupported(policy.family)
    if is_library(policy.module_class) and "Tf" in short_name(policy.module_class):
        return layers.not_standard(policy, "it is an RLModule")
    if policy.module_class:
        return None
    for model in _old_stack_models(policy):
        for key, part in (
            ("use_attention", "an attention network"),
            ("custom_preprocessor", "a custom preprocessor"),
        ):
            if model.get(key):
                cause = f"The policy {policy.id} uses {part} of the old API stack"
                return BadInput(f"{cause}, which is not supported.", SEE_DOCS)
        if policy.from_tensorflow and (custom := model.get("custom_model")):
            return layers.not_standard(policy, f"it has the custom model {label(custom)}")
    if policy.from_tensorflow:
        try:
            if layers.is_nameless(policy):
                layers.nameless_layers(policy)
            else:
                layers.acting_layers(policy)
        except BadInput as error:
            return error
    return None


def refusal_of_all(checkpoint: Checkpoint) -> BadInput | None:
    """Why nothing in the checkpoint can run, if so."""
    reasons = [refusal(policy) for policy in checkpoint.policies.values()]
    return reasons[0] if all(reasons) else None


def needs(checkpoint: Checkpoint, env_need: EnvNeed) -> list[Need]:
    """What `latency` and `throughput` take, one entry for each flag."""
    if why := refusal_of_all(checkpoint):
        return [Need("cannot run", why.cause)]
    reasons: dict[str, list[str]] = {}
    for need in _each_need(checkpoint, env_need):
        reasons.setdefault(need.flag, []).append(need.reason)
    return [Need(flag, ", ".join(dict.fromkeys(why))) for flag, why in reasons.items()]


def named_modules(checkpoint: Checkpoint) -> list[str]:
    """The user's modules that running it may import."""
    modules = [need.module for need in _each_need(checkpoint, lambda env: None) if need.module]
    named = [checkpoint.config.get(key) for key in ("policy_mapping_fn", "callbacks_class")]
    return list(dict.fromkeys(modules)) + [each.module for each in named if isinstance(each, Ref)]


def _each_need(checkpoint: Checkpoint, env_need: EnvNeed) -> Iterator[Need]:
    yield from _env_needs(checkpoint, env_need)
    for connector in checkpoint.env_to_module + checkpoint.module_to_env:
        if not connector.is_default:
            yield from _code_needs([connector.cls, connector.args, connector.kwargs])
            yield from _code_needs(connector.state)
    if container := checkpoint.container:
        yield from _code_needs([container.cls, container.kwargs, container.state])
        yield Need("--backend rllib", f"the MultiRLModule {short_name(container.cls)}")
    for policy in checkpoint.policies.values():
        if why := refusal(policy):
            yield Need(f"{policy.id} cannot run", why.cause)
        elif policy.network_only:
            yield Need("only `rleval forward`", policy.network_only.cause)
        yield from _model_needs(policy)
    if len(checkpoint.policies) > 1:
        mapping = checkpoint.config.get("policy_mapping_fn")
        runs = is_embedded(mapping) and bytecode.all_runs_here(mapping)
        flag = "--map AGENT_PATTERN=POLICY" + (" or --trust" if runs else "")
        yield Need(flag, "there are several policies (`forward` and `export` take --policy ID)")


def _env_needs(checkpoint: Checkpoint, env_need: EnvNeed) -> Iterator[Need]:
    env = class_path(checkpoint.env) or checkpoint.env
    if env is None:
        yield Need("--env NAME", "no env is saved")
    elif not isinstance(env, str):
        yield from _code_needs(env)
    elif need := env_need(env):
        yield need
    elif keys := [key for key in OUTREACHING_ENV_SETTINGS if key in checkpoint.env_config]:
        yield Need("--trust", f"the env config's {keys[0]}")
    yield from _code_needs(checkpoint.env_config)


def _model_needs(policy: PolicySpec) -> Iterator[Need]:
    if policy.module_class:
        yield from _code_needs([policy.module_class, policy.catalog_class, policy.model_config])
        return
    yield from _code_needs(policy.policy_class)
    for model in _old_stack_models(policy):
        custom = class_path(model.get("custom_model")) or model.get("custom_model")
        for role, name in (("model", custom), ("distribution", model.get("custom_action_dist"))):
            if name and isinstance(name, str):
                yield Need("--import FILE", f"your code that registers the {role} {name!r}")
        yield from _code_needs([custom, model.get("custom_model_config")])


def _old_stack_models(policy: PolicySpec) -> list[dict[str, Any]]:
    keys = ("policy_model_config", "q_model_config") if policy.family == "SAC" else ()
    return [policy.model_config, *(fields_of(policy.config.get(key)) for key in keys)]


def _code_needs(value: Any) -> Iterator[Need]:
    """For each class, function or object in these settings."""
    if isinstance(value, dict | list | tuple | set):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from _code_needs(item)
    elif isinstance(value, Ref) and not (is_library(value) or is_initializer(value)):
        module = None if value.module == "__main__" else value.module
        yield Need(f"--import {module or 'FILE'}", value.name, module)
    elif is_embedded(value) and not bytecode.all_runs_here(value):
        yield Need("--import FILE", f"{short_name(value)}, embedded by another Python")
    elif isinstance(value, Call) and short_name(value) in SETTINGS_CLASSES:
        yield from _code_needs(fields_of(value))
    elif isinstance(value, Call):
        is_data = is_space(value) or saved_path(value) or short_name(value) == "device"
        if not is_data:
            yield Need("--trust", label(value))
