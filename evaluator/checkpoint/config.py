"""An algorithm's config as one flat dict with today's key names."""

from typing import Any

from evaluator.checkpoint.stubs import fields_of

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


def read_config(saved: Any) -> dict[str, Any]:
    config = dict(fields_of(saved))
    config.update(fields_of(config.pop("multiagent", None)))
    for old, new in RENAMED.items():
        # RLlib leaves -1 under a retired name.
        value = config.pop(old, None)
        if value is not None and not (isinstance(value, int) and value == -1):
            config.setdefault(new, value)
    config["env_config"] = dict(fields_of(config.get("env_config")))
    return config


def merged(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in overrides.items():
        both_dicts = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_dicts else value
    return result
