"""The checkpoint as plain data. Classes and functions in it are stubs (see stubs.py)."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rleval.checkpoint.spaces import Space
from rleval.checkpoint.stubs import is_rllib, short_name
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note

#: RLlib appends these by itself; today's versions replace the saved ones.
DEFAULT_CONNECTORS = frozenset(
    {
        "AddObservationsFromEpisodesToBatch",
        "AddTimeDimToBatchAndZeroPad",
        "AddStatesFromEpisodesToBatch",
        "AgentToModuleMapping",
        "BatchIndividualItems",
        "NumpyToTensor",
        "GetActions",
        "TensorToNumpy",
        "UnBatchToIndividualItems",
        "ModuleToAgentUnmapping",
        "RemoveSingleTsTimeRankFromBatch",
        "NormalizeAndClipActions",
        "ListifyDataForVectorEnv",
    }
)


@dataclass
class Moments:
    """A running filter's statistics for one array of the observation."""

    count: int
    mean: np.ndarray
    sum_of_squares: np.ndarray


@dataclass
class FilterSpec:
    """A MeanStdFilter, frozen as training left it."""

    moments: list[Moments]
    demean: bool
    destd: bool
    clip: float | None

    @property
    def count(self) -> int:
        return max((moments.count for moments in self.moments), default=0)


@dataclass
class ConnectorSpec:
    """One piece of a new-stack connector pipeline: how it was made, and its state."""

    cls: Any
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    state: Any = None
    #: For RLlib's MeanStdFilter: its statistics by agent id (None for a single agent).
    filters: dict[Any, FilterSpec] = field(default_factory=dict)

    @property
    def is_default(self) -> bool:
        return is_rllib(self.cls) and short_name(self.cls) in DEFAULT_CONNECTORS


@dataclass
class PolicySpec:
    """One policy or RLModule: its weights, and what it takes to rebuild their network."""

    id: str
    #: One of `algorithms.SUPPORTED`: whose acting code runs it. Else its own name.
    family: str
    weights: dict[str, np.ndarray]
    #: What the network takes. None where Ray 1.x saved no spaces: the env's are used.
    observation_space: Space | None
    action_space: Space | None
    model_config: dict[str, Any]
    #: Old stack: the config with this policy's overrides.
    config: dict[str, Any] = field(default_factory=dict)
    from_tensorflow: bool = False
    filter: FilterSpec | None = None
    timestep: int = 0
    #: Old stack: the size that ParameterNoise had adapted its noise to.
    noise_stddev: float | None = None
    module_class: Any = None
    catalog_class: Any = None
    #: New stack: a module that only training uses, such as a central critic.
    learner_only: bool = False
    #: Old stack: the user's own Policy class. None for RLlib's.
    policy_class: Any = None
    #: Why reading found that it cannot run. `needs.refusal` has all reasons.
    unsupported: BadInput | None = None
    #: Why only its network can run, as in `forward`: a step of its action path was not saved.
    network_only: BadInput | None = None
    #: Where only params.json tells of the action space: its printed form, such as "Box(2,)".
    action_space_text: str = ""
    #: New stack: an opponent without weights, which plays by rules or at random.
    is_scripted: bool = False

    @property
    def takes_float16(self) -> bool:
        space = self.observation_space
        return bool(self.module_class and space and space.has_type("float16"))


@dataclass
class ContainerSpec:
    """A user's own MultiRLModule: how it was made, and any state beside that of its modules."""

    cls: Any
    kwargs: dict[str, Any] = field(default_factory=dict)
    state: dict[str, Any] = field(default_factory=dict)


@dataclass
class Checkpoint:
    """Everything in a checkpoint that bears on acting, whichever Ray wrote it."""

    path: Path
    saved_as: str  # algorithm, policy, module or single-file
    api_stack: str  # new or old
    algorithm: str
    policies: dict[str, PolicySpec]
    config: dict[str, Any] = field(default_factory=dict)
    ray_version: str | None = None
    sha256: str = ""
    #: How many iterations it was trained for, if it says so.
    iteration: int | None = None
    env_to_module: list[ConnectorSpec] = field(default_factory=list)
    module_to_env: list[ConnectorSpec] = field(default_factory=list)
    #: New stack: the env's observation space, before the connectors.
    connector_input: Space | None = None
    #: New stack: None where RLlib's own MultiRLModule runs each policy by itself.
    container: ContainerSpec | None = None
    #: What the user should know about how this was read.
    notes: list[Note] = field(default_factory=list)

    @property
    def env(self) -> Any:
        return self.config.get("env")

    @property
    def env_config(self) -> dict[str, Any]:
        return dict(self.config.get("env_config") or {})

    @property
    def networks(self) -> list[str]:
        """The ids of the policies that can be timed by themselves."""
        return [name for name, policy in self.policies.items() if not policy.is_scripted]

    def env_spaces(self, policy_id: str, agent: Any = None) -> tuple[Space | None, Space | None]:
        """The observation and action spaces that an env must have for this policy."""
        policy = self.policies[policy_id]
        observed = policy.observation_space
        if any(not connector.is_default for connector in self.env_to_module):
            observed = self.connector_input
            if observed and agent is not None:
                observed = observed.children.get(agent)
        return (observed and observed.original) or observed, policy.action_space
