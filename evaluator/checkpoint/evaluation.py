"""The settings beside `env` and `env_config` that decide which env RLlib evaluates in."""

from typing import Any

from evaluator.checkpoint.config import merged, read_config
from evaluator.checkpoint.plain import plain
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.stubs import Call, short_name
from evaluator.notes import Note

#: What `evaluation_config` may override here: RLlib's environment settings.
APPLIED = (
    "env",
    "env_config",
    "horizon",
    "soft_horizon",
    "normalize_actions",
    "clip_actions",
    "clip_rewards",
)
#: Its other settings that change actions. The saved weights and statistics are training's.
NOT_APPLIED = (
    "model",
    "observation_filter",
    "preprocessor_pref",
    "exploration_config",
    "policy_mapping_fn",
    "_env_to_module_connector",
    "_module_to_env_connector",
)
#: Training's code that changes the env or what a policy sees of it, and what it does there.
NOT_RUN = {
    "env_task_fn": "moves the env through a curriculum",
    "observation_fn": "rewrites the agents' observations",
    "callbacks_on_environment_created": "can change each new env",
}
ENV_HOOKS = {"on_environment_created", "on_sub_environment_created"}


def apply_evaluation_config(checkpoint: Checkpoint) -> None:
    """From Ray 1.x on it may be a whole copy of the config, so only what differs counts."""
    config = checkpoint.config
    overrides = read_config(config.get("evaluation_config"))
    if short_name(overrides.get("env")) in ("", short_name(config.get("env"))):
        overrides.pop("env", None)
    wanted = merged(config, {k: v for k, v in overrides.items() if k in APPLIED + NOT_APPLIED})
    differing = [key for key in overrides if plain(wanted.get(key)) != plain(config.get(key))]
    applied = {key: wanted[key] for key in APPLIED if key in differing}
    ignored = [key for key in NOT_APPLIED if key in differing]
    sentences = []
    if applied:
        shown = ", ".join(f"{key}={plain(overrides[key])}" for key in applied)
        sentences.append(
            f"As in RLlib's evaluation, evaluation_config applies: {shown}. "
            "--env and --env-config override it."
        )
    if ignored:
        sentences.append(f"evaluation_config sets {', '.join(ignored)}, but training's is used.")
    if sentences:
        checkpoint.notes.append(Note("evaluation-config", " ".join(sentences)))
    config.update(applied)
    for policy in checkpoint.policies.values():
        if policy.config:
            policy.config.update(applied)


def horizon(config: dict[str, Any]) -> int | None:
    """Up to Ray 2.2, the steps after which RLlib reset the env. A soft one reset nothing."""
    steps = config.get("horizon")
    is_set = isinstance(steps, int | float) and 0 < steps < float("inf")
    return int(config["horizon"]) if is_set and config.get("soft_horizon") is not True else None


def unplayed_settings(config: dict[str, Any]) -> list[Note]:
    """What training did to its env that no run here does."""
    found = [f"{key} {effect}" for key, effect in NOT_RUN.items() if _is_set(config.get(key))]
    if hooks := ENV_HOOKS & _methods(config.get("callbacks_class")):
        found.append(f"the callbacks' {min(hooks)} can change each new env")
    if config.get("soft_horizon") is True and horizon({"horizon": config.get("horizon")}):
        found.append(f"soft_horizon splits episodes every {config['horizon']} steps")
    if not found:
        return []
    message = (
        f"In training, {'; '.join(found)}. That is not done here, so returns may differ. "
        "Give --env an env that does it itself."
    )
    return [Note("env-setting-ignored", message)]


def _is_set(value: Any) -> bool:
    return value not in (None, -1, "None") if isinstance(value, int | str | None) else True


def _methods(cls: Any) -> set[str]:
    """Known only for a class that is embedded in the checkpoint."""
    state = cls.finisher[1] if isinstance(cls, Call) and cls.finisher else None
    attributes = state[0] if isinstance(state, tuple) and state else state
    return set(attributes) if isinstance(attributes, dict) else set()
