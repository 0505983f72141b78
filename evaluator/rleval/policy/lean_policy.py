"""One policy, reduced to what acting needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from rleval.backends.engine import Port
from rleval.policy.decoder import ActionDecoder, Exploration
from rleval.policy.transforms import ObservationTransform


@dataclass
class LeanPolicy:
    """A network with only the work around it that this policy needs, free of RLlib's classes.

    The network takes the observation's arrays, then its memory, then the previous action and
    reward if it wants them. It returns its outputs, then its next memory.
    """

    network: Callable[..., Sequence[Tensor]]
    network_ports: list[Port]
    decoder: ActionDecoder
    memory: list[np.ndarray] = field(default_factory=list)
    #: The env's observation, array by array, and the keys that lead to each.
    observation: list[Port] = field(default_factory=list)
    paths: list[tuple[Any, ...]] = field(default_factory=list)
    #: Where the env decides the order in which they are flattened: their places, in that order.
    order: list[int] = field(default_factory=list)
    transforms: list[ObservationTransform] = field(default_factory=list)
    wants_action: bool = False
    wants_reward: bool = False
    #: True for the reward's sign, or a limit.
    reward_clip: bool | float = False
    #: None if the policy explores in a way that has no lean equivalent.
    exploration: Exploration | None = None
    #: Connectors without a lean equivalent, by name.
    custom: list[str] = field(default_factory=list)
    #: Makes a `CustomPreprocessor` that runs them, given a batch size and `explore`.
    #: None if they need all of RLlib's pipeline.
    custom_preprocessor: Callable[..., Any] | None = None
    #: Whether the code is all RLlib's, so that the checkpoint's hash determines the graph.
    standard: bool = True
