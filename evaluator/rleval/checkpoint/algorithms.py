"""Name a checkpoint's algorithm, and decide whose acting code can run it."""

import re
from collections.abc import Collection
from typing import Any

from rleval.checkpoint.stubs import Ref, is_stock, short_name
from rleval.messages.errors import BadInput

SUPPORTED = ("PPO", "APPO", "IMPALA", "DQN", "SAC", "BC", "MARWIL", "TQC", "IQL")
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
    "MADDPG",
    "MAML",
    "MBMPO",
    "QMIX",
    "R2D2",
    "RNNSAC",
    "SIMPLEQ",
    "SLATEQ",
    "TD3",
]
CLASS_SUFFIX = re.compile(r"(Torch|TF[12]?)?(Policy|RLModule|Trainer|Config|Catalog).*$")
UNKNOWN = "unknown"
#: Weights that only one kind of algorithm has, in either framework.
TELLING_WEIGHTS = {
    "SAC": r"log_alpha",
    "DQN": r"advantage_module|action_value|/hidden_0/|target_q_func",
    "DDPG": r"actor_hidden_|/actor_out/|^policy_model\.action_",
    "PPO": r"fc_value_|conv_value_|_value_branch_separate",  # or any other actor-critic
}
#: Settings that only one kind of algorithm has, the most telling first.
TELLING_SETTINGS = {
    "IMPALA": ("vtrace",),
    "PPO": ("clip_param", "kl_coeff", "sgd_minibatch_size"),
    "DDPG": ("actor_hiddens",),
    "QMIX": ("mixer",),
    "SAC": ("target_entropy", "initial_alpha"),
    "DQN": ("dueling", "double_q", "hiddens"),
}
#: Algorithms whose weights and settings look like another's.
SAME_NETWORK = {
    "PPO": ("APPO", "IMPALA", "BC", "MARWIL", "MAML", "MBMPO"),
    "DQN": ("R2D2", "SIMPLEQ"),
    "DDPG": ("TD3", "APEXDDPG"),
    "SAC": ("RNNSAC",),
}


def _known(candidate: Any) -> str | None:
    name = CLASS_SUFFIX.sub("", short_name(candidate).removeprefix("Default")).upper()
    name = ALIASES.get(name, name).replace("_", "")
    return name if name in (*SUPPORTED, *ACTS_LIKE, *UNSUPPORTED) else None


def is_own_class(cls: Any) -> bool:
    """Whether this policy class is the user's. RLlib 1.x embedded its own, so the name decides."""
    if isinstance(cls, Ref):
        return not is_stock(cls)
    return bool(short_name(cls)) and _known(cls) is None


def name_algorithm(*candidates: Any) -> str:
    """The first of these classes or names that is one of RLlib's, else the first name at all."""
    names = [*map(_known, candidates), *map(short_name, candidates)]
    return next((name for name in names if name), UNKNOWN)


def family_of(algorithm: str, config: dict[str, Any], weights: Collection[str]) -> str:
    """Whose acting code runs it. For an algorithm that is not supported, its own name."""
    family = ACTS_LIKE.get(algorithm, algorithm)
    if family in (*SUPPORTED, *UNSUPPORTED):
        return family
    # Strict loading later refuses anything that is not a standard actor-critic model.
    return _shown_by(config, weights) or "PPO"


def name_single_file(
    folder: str, policy_class: Any, config: dict[str, Any], weights: Collection[str]
) -> str:
    """These files name no algorithm. Tune's folder does, but people name folders as they like."""
    shown = _known(policy_class) or _shown_by(config, weights)
    prefix = folder.removeprefix("contrib_").partition("_")[0]
    claimed = _known(prefix)
    # ES and ARS save another layout, and Tune writes the others with a capital.
    if claimed in ("ES", "ARS") or (claimed in UNSUPPORTED and prefix.islower()):
        claimed = None
    evidence = shown or _by_weights(weights)
    if claimed and (not evidence or _network_of(claimed) == _network_of(evidence)):
        return claimed
    return shown or UNKNOWN


def _network_of(algorithm: str) -> str:
    family = ACTS_LIKE.get(algorithm, algorithm)
    return next((name for name, alike in SAME_NETWORK.items() if family in alike), family)


def _by_weights(weights: Collection[str]) -> str | None:
    for algorithm, mark in TELLING_WEIGHTS.items():
        if any(re.search(mark, name) for name in weights):
            return algorithm
    return None


def _shown_by(config: dict[str, Any], weights: Collection[str]) -> str | None:
    if (by_weights := _by_weights(weights)) not in (None, "PPO"):
        return by_weights
    if "vtrace" in config and "clip_param" in config:
        return "APPO"
    return next((name for name, keys in TELLING_SETTINGS.items() if config.keys() & keys), None)


def unsupported(algorithm: str) -> BadInput:
    return BadInput(
        f"The algorithm {algorithm} is not supported.",
        f"Use a checkpoint of {', '.join((*SUPPORTED, *ACTS_LIKE))}.",
    )
