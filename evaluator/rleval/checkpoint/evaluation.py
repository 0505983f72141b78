"""The settings beside `env` and `env_config` that decide which env RLlib evaluates in."""

from typing import Any

from rleval.checkpoint import bytecode, settings
from rleval.checkpoint.config import merged, read_config
from rleval.checkpoint.plain import as_json, plain
from rleval.checkpoint.spec import Checkpoint
from rleval.checkpoint.stubs import Call, short_name
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note

#: `evaluation_config` cannot override these here: the saved weights and statistics are training's.
FIXED_BY_TRAINING = (*settings.OF_AN_OLD_POLICY, *settings.OF_THE_ACTION_PATH, *settings.REFUSED)
#: Training's code that changes the env, and what it does there.
NOT_RUN = {
    "env_task_fn": "moves the env through a curriculum",
    "callbacks_on_environment_created": "can change each new env",
}
ENV_HOOKS = {"on_environment_created", "on_sub_environment_created"}


def apply_evaluation_config(checkpoint: Checkpoint) -> None:
    """From Ray 1.x on it may be a whole copy of the config, so only what differs counts."""
    config = checkpoint.config
    overrides = read_config(config.get("evaluation_config"))
    if short_name(overrides.get("env")) in ("", short_name(config.get("env"))):
        overrides.pop("env", None)
    # A hand-written dict names a setting as the config's methods do, without the underscore.
    overrides = {f"_{k}" if f"_{k}" in FIXED_BY_TRAINING else k: v for k, v in overrides.items()}
    known = (*settings.OF_THE_ENV, *FIXED_BY_TRAINING, "exploration_config")
    wanted = merged(config, {key: value for key, value in overrides.items() if key in known})
    differing = [key for key in known if _content(wanted.get(key)) != _content(config.get(key))]
    applied = {key: wanted[key] for key in differing if key in settings.OF_THE_ENV}
    sentences = []
    if applied:
        shown = ", ".join(f"{key}={plain(overrides[key])}" for key in applied)
        sentences.append(
            f"As in RLlib's evaluation, evaluation_config applies: {shown}. "
            "--env and --env-config override it."
        )
    if "exploration_config" in differing:
        sentences.append("evaluation_config sets exploration_config; --explore uses training's.")
    if sentences:
        checkpoint.notes.append(Note("evaluation-config", " ".join(sentences)))
    config.update(applied)
    for policy in checkpoint.policies.values():
        if policy.config:
            policy.config.update(applied)
        if refused := [key for key in differing if key in FIXED_BY_TRAINING]:
            policy.network_only = BadInput(
                f"The checkpoint's evaluation_config changes {refused[0].lstrip('_')}, so its "
                "evaluation acted otherwise than the policy that was saved. That is not "
                "supported.",
                f"Save it without that entry. {settings.ONLY_FORWARD}",
            )


def _content(value: Any) -> Any:
    """Embedded functions are told apart by their code, since many are called <lambda>."""
    code = [
        [part if isinstance(part, bytes) else as_json(part) for part in function.args]
        for function in bytecode.code_in(value)
    ]
    return as_json(value), code


def horizon(config: dict[str, Any]) -> int | None:
    """Up to Ray 2.2, the steps after which RLlib reset the env. A soft one reset nothing."""
    steps = config.get("horizon")
    is_set = isinstance(steps, int | float) and 0 < steps < float("inf")
    return int(config["horizon"]) if is_set and config.get("soft_horizon") is not True else None


def is_vectorized(config: dict[str, Any]) -> bool:
    """Whether RLlib asked the env's creator for all of a worker's envs at once."""
    mode = config.get("gym_env_vectorize_mode")
    saved = mode.args if isinstance(mode, Call) else (mode,)  # a member of an enum, or its value
    return any(isinstance(each, str) and each.lower() == "vector_entry_point" for each in saved)


def unplayed_settings(config: dict[str, Any]) -> list[Note]:
    """What training did to its env that no run here does."""
    found = [
        f"{key} {effect}" for key, effect in NOT_RUN.items() if settings.is_set(config.get(key))
    ]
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


def _methods(cls: Any) -> set[str]:
    """Known only for a class that is embedded in the checkpoint."""
    state = cls.finisher[1] if isinstance(cls, Call) and cls.finisher else None
    attributes = state[0] if isinstance(state, tuple) and state else state
    return set(attributes) if isinstance(attributes, dict) else set()
