"""Check saved weights, and tell the acting ones from those that only training uses."""

import re
from typing import Any

import numpy as np

from rleval.checkpoint.arrays import counted
from rleval.checkpoint.plain import plain
from rleval.checkpoint.stubs import fields_of

TRAINING_ONLY = re.compile(
    r"(^|[./])(_?target_|_old_|qf\.|qf_|twin_q|q_net|log_alpha|critic_encoder|vf_encoder)"
    r"|(^|[./])_curiosity_|log_std_clip_param_const$"
)
VALUE_HEAD = re.compile(
    r"(^|[./])(vf\.|_value_branch|value_out|fc_value|conv_value|values(_\d+)?/)"
)
#: Before Ray 1.5, a policy's other state lay among its weights.
NOT_WEIGHTS = ("_optimizer_variables", "_exploration_state", "global_timestep")


def read_weights(saved: Any) -> dict[str, np.ndarray]:
    """Arrays by name. TensorFlow 2 saves a nameless list, which gets its positions as names."""
    if isinstance(saved, list | tuple):
        saved = {str(position): array for position, array in enumerate(saved)}
    weights = {}
    others = []
    for name, value in fields_of(saved).items():
        if name in NOT_WEIGHTS:
            continue
        array = counted(value)
        if isinstance(name, str) and array.dtype.kind in "biuf":
            weights[name] = array
        else:
            others.append(name)
    if weights and others:  # with no array at all, it is a scripted policy's placeholder
        raise ValueError(f"the weight {plain(others[0])!r} is not a numeric array")
    return weights


def is_acting(name: str, family: str) -> bool:
    dueling_head = family == "DQN" and name.startswith("vf.")
    return dueling_head or not (TRAINING_ONLY.search(name) or VALUE_HEAD.search(name))
