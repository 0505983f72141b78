"""The settings in RLlib's config that can change a greedy action. Each is honoured or refused.

test_settings.py goes through the installed RLlib's config, and lists the settings that have
no effect. A setting that neither knows, from another version of Ray, is left alone.
"""

from typing import Any

from rleval.checkpoint.config import as_class
from rleval.checkpoint.needs import class_path
from rleval.checkpoint.spec import Checkpoint
from rleval.checkpoint.stubs import is_stock, short_name
from rleval.messages.errors import BadInput

#: They decide which env is played, and how its actions and rewards are scaled.
OF_THE_ENV = (
    "env",
    "env_config",
    "horizon",
    "soft_horizon",
    "gym_env_vectorize_mode",
    "normalize_actions",
    "clip_actions",
    "clip_rewards",
    "policy_mapping_fn",
)
#: Old API stack: these go into the config of the rebuilt policy as they were saved.
OF_AN_OLD_POLICY = (
    "preprocessor_pref",
    "_disable_preprocessor_api",
    "_disable_action_flattening",
    "hiddens",
    "dueling",
    "num_atoms",
    "noisy",
    "sigma0",
    "v_min",
    "v_max",
    "categorical_distribution_temperature",
    "twin_q",
    "_use_beta_distribution",
)
#: They shape the networks and connectors, which are rebuilt from what training saved.
OF_THE_ACTION_PATH = (
    "model",
    "policy_model_config",
    "q_model_config",
    "observation_filter",
    "_model_config",
    "_rl_module_spec",
    "_env_to_module_connector",
    "_module_to_env_connector",
    "add_default_connectors_to_env_to_module_pipeline",
    "add_default_connectors_to_module_to_env_pipeline",
    "episode_lookback_horizon",
)
#: Places where a user's code takes over a part of RLlib's sampler, and what it can do there.
REFUSED = {
    "env_runner_cls": "can change how the policy is called",
    "worker_cls": "can change how the policy is called",
    "sample_collector": "can change what the policy is given",
    "observation_fn": "rewrites the agents' observations",
    "observation_filter": "rewrites the observations",
}
#: The names that `observation_filter` takes in place of code.
BUILT_IN_FILTERS = ("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter")
ONLY_FORWARD = "`rleval forward` times the network alone."


def is_set(value: Any) -> bool:
    """RLlib leaves -1 under a retired name, and params.json prints None as text."""
    return value not in (None, -1, "None") if isinstance(value, int | str | None) else True


def refuse_own_sampling(checkpoint: Checkpoint) -> None:
    """Without that code, another policy than the checkpoint's would be timed."""
    for policy in checkpoint.policies.values():
        config = checkpoint.config | policy.config
        for key, effect in REFUSED.items():
            if code := _own_code(config.get(key)):
                policy.network_only = BadInput(
                    f"The policy {policy.id} was trained with {key}={code}, which {effect} and is "
                    "not supported.",
                    f"Move its work into the env or the model. {ONLY_FORWARD}",
                )


def _own_code(value: Any) -> str | None:
    """The name of the user's class or function, if the setting holds one."""
    if not is_set(value) or (isinstance(value, str) and value in BUILT_IN_FILTERS):
        return None
    code = class_path(value) or as_class(value)
    return None if is_stock(code) else short_name(code) or type(code).__name__
