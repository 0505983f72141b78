"""An algorithm's config as one flat dict with today's key names."""

import re
from typing import Any

from rleval.checkpoint.stubs import Ref, fields_of

RENAMED = {
    "framework_str": "framework",
    "callbacks": "callbacks_class",
    "num_workers": "num_env_runners",
    "num_rollout_workers": "num_env_runners",
    "num_gpus_per_worker": "num_gpus_per_env_runner",
    "num_gpus_per_learner_worker": "num_gpus_per_learner",
    "evaluation_num_workers": "evaluation_num_env_runners",
    "policy_model": "policy_model_config",
    "Q_model": "q_model_config",
}
#: SAC's names up to Ray 0.8.4.
RENAMED_IN_MODEL = {"hidden_layer_sizes": "fcnet_hiddens", "hidden_activation": "fcnet_activation"}
#: How params.json holds a class.
PRINTED_CLASS = re.compile(r"<class '([\w.]+)\.(\w+)'>")


def read_config(saved: Any) -> dict[str, Any]:
    config = dict(fields_of(saved))
    config.update(fields_of(config.pop("multiagent", None)))
    for old, new in RENAMED.items():
        # RLlib leaves -1 under a retired name.
        value = config.pop(old, None)
        if value is not None and not (isinstance(value, int) and value == -1):
            config.setdefault(new, value)
    config["env_config"] = dict(fields_of(config.get("env_config")))
    if "env" in config:
        config["env"] = as_class(config["env"])
    for key in ("policy_model_config", "q_model_config"):
        if key in config:
            config[key] = read_model(config[key])
    return config


def read_model(saved: Any) -> dict[str, Any]:
    """An old-stack model config, with today's key names."""
    model = {RENAMED_IN_MODEL.get(key, key): value for key, value in fields_of(saved).items()}
    if model.pop("lstm_use_prev_action_reward", None) is True:
        model |= {"lstm_use_prev_action": True, "lstm_use_prev_reward": True}
    if "custom_model" in model:
        model["custom_model"] = as_class(model["custom_model"])
    return model


def as_class(value: Any) -> Any:
    """The class that params.json printed, or else the value as it is."""
    printed = PRINTED_CLASS.fullmatch(value) if isinstance(value, str) else None
    return Ref(printed[1], printed[2]) if printed else value


def merged(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in overrides.items():
        both_dicts = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_dicts else value
    return result
