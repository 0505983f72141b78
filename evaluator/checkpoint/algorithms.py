"""Name a checkpoint's algorithm, and decide whose acting code can run it."""

import re
from typing import Any

import numpy as np

from evaluator.checkpoint.stubs import short_name
from evaluator.errors import BadInput

SUPPORTED = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "MARWIL")
#: Algorithms that act exactly as a supported one does.
ACTS_LIKE = {"A2C": "PPO", "A3C": "PPO", "PG": "PPO", "DDPPO": "PPO", "CQL": "SAC"}
ACTS_LIKE |= {"APEX": "DQN", "APEXDQN": "DQN"}
ALIASES = {"ASYNCPPO": "APPO", "VTRACE": "IMPALA"}
UNSUPPORTED = [
    "ALPHASTAR",
    "ALPHAZERO",
    "APEXDDPG",
    "ARS",
    "BANDITLINTS",
    "BANDITLINUCB",
    "CRR",
    "DDPG",
    "DREAMER",
    "DREAMERV3",
    "DT",
    "ES",
    "IQL",
    "MADDPG",
    "MAML",
    "MBMPO",
    "QMIX",
    "R2D2",
    "RNNSAC",
    "SIMPLEQ",
    "SLATEQ",
    "TD3",
    "TQC",
]
CLASS_SUFFIX = re.compile(r"(Torch|TF[12]?)?(Policy|RLModule|Trainer|Config|Catalog).*$")


def _known(candidate: Any) -> str | None:
    name = CLASS_SUFFIX.sub("", short_name(candidate).removeprefix("Default")).upper()
    name = ALIASES.get(name, name).replace("_", "")
    return name if name in (*SUPPORTED, *ACTS_LIKE, *UNSUPPORTED) else None


def name_algorithm(*candidates: Any) -> str:
    """The first of these classes or names that is one of RLlib's, else the first name at all."""
    names = [*map(_known, candidates), *map(short_name, candidates)]
    return next((name for name in names if name), "unknown")


def family_of(algorithm: str, config: dict[str, Any], weights: dict[str, np.ndarray]) -> str:
    family = ACTS_LIKE.get(algorithm, algorithm)
    if family not in (*SUPPORTED, *UNSUPPORTED):
        family = _guess(config, weights)
    if family not in SUPPORTED:
        raise unsupported(algorithm)
    return family


def _guess(config: dict[str, Any], weights: dict[str, np.ndarray]) -> str:
    names = " ".join(weights)
    if "log_alpha" in names:
        return "SAC"
    if re.search(r"advantage_module|action_value|/hidden_0/|target_q_func", names):
        return "DQN"
    if "actor_hiddens" in config:
        return "DDPG"
    # Strict loading later refuses anything that is not a standard actor-critic model.
    return "IMPALA" if "vtrace" in config else "PPO"


def unsupported(algorithm: str) -> BadInput:
    return BadInput(
        f"The algorithm {algorithm} is not supported.\n"
        f"Use a checkpoint of {', '.join((*SUPPORTED, *ACTS_LIKE))}."
    )
