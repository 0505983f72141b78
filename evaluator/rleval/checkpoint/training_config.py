"""What a training config says about speed: its callbacks, its GPUs and its evaluation."""

from typing import Any

from rleval.checkpoint.stubs import Call, Ref, label, short_name

NO_CALLBACKS = ("RLlibCallback", "DefaultCallbacks")


def saved_callbacks(config: dict[str, Any]) -> dict[str, list[Any]]:
    """The callback classes and functions that run while sampling, by config key."""
    found = {}
    for key, value in config.items():
        if key == "callbacks_class" or str(key).startswith(("callbacks_on_ep", "callbacks_on_sa")):
            entries = value if isinstance(value, list | tuple) else [value]
            code = [e for e in entries if isinstance(e, Ref | Call | str)]
            if own := [e for e in code if not any(n in label(e) for n in NO_CALLBACKS)]:
                found[key] = own
    return found


def callback_names(config: dict[str, Any]) -> list[str]:
    return [short_name(entry) for saved in saved_callbacks(config).values() for entry in saved]


def number(config: dict[str, Any], key: str) -> float:
    value = config.get(key)
    return value if isinstance(value, int | float) and 0 <= value < 1e15 else 0


def envs_per_runner(config: dict[str, Any]) -> int:
    keys = ("num_envs_per_env_runner", "num_envs_per_worker")
    return int(min(max(1, *(number(config, key) for key in keys)), 10**6))
