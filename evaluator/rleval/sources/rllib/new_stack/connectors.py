"""New API stack: rebuild the connector pipelines, and find their lean equivalents."""

from collections.abc import Sequence
from typing import Any

import torch
import tree
from ray.rllib.connectors.common.frame_stacking import FrameStacking
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.env_to_module import MeanStdFilter, PrevActionsPrevRewards

from rleval.backends.engine import Port
from rleval.checkpoint.pipelines import HISTORY_LENGTHS
from rleval.checkpoint.spec import ConnectorSpec
from rleval.checkpoint.stubs import is_rllib, short_name
from rleval.envs.spaces import from_gym
from rleval.policy.transforms import History, ObservationTransform, StackFrames
from rleval.sources.rllib.lean_parts import flatten_transform, is_float_box, normalize_transform
from rleval.sources.rllib.weights import load_filter
from rleval.system import ray_internals
from rleval.user_code.lookup import UserCode

FlattenObservations = ray_internals.flatten_observations_class()
#: Found by name, because Ray has moved them between modules.
KNOWN = {
    cls.__name__: cls
    for cls in (FlattenObservations, FrameStacking, MeanStdFilter, PrevActionsPrevRewards)
}
#: RLlib puts these default connectors before the user's, and the others after.
PREPENDED = (
    "GetActions",
    "TensorToNumpy",
    "UnBatchToIndividualItems",
    "ModuleToAgentUnmapping",
    "RemoveSingleTsTimeRankFromBatch",
)


def build(spec: ConnectorSpec, code: UserCode, replacing: dict[str, Any]) -> Any:
    """`replacing` holds today's values for arguments that belong to the training run."""
    known = KNOWN.get(short_name(spec.cls).lstrip("_")) if is_rllib(spec.cls) else None
    cls = known or code.find(spec.cls, "connector", ConnectorV2)
    role = f"{short_name(spec.cls)} argument"
    kwargs = dict(spec.kwargs)
    if is_rllib(spec.cls):
        kwargs = ray_internals.accepted_arguments(cls, kwargs)
        replacing = ray_internals.accepted_arguments(cls, replacing)
    else:
        replacing = {}
    kwargs = code.data({k: v for k, v in kwargs.items() if k not in replacing}, role)
    connector = cls(*code.data(spec.args, role), **kwargs, **replacing)
    connector.rleval_spec = spec
    return connector


def spec_of(connector: Any) -> Any:
    """What `build` made this connector from. None for one that RLlib added."""
    return getattr(connector, "rleval_spec", None)


def without_defaults(saved: Sequence[ConnectorSpec]) -> list[ConnectorSpec]:
    """Leave out the connectors that RLlib added. Where a class occurs twice, one is the user's."""
    added: dict[str, int] = {}
    for position, spec in enumerate(saved):
        name = short_name(spec.cls)
        if spec.is_default and not (name in PREPENDED and name in added):
            added[name] = position
    return [spec for position, spec in enumerate(saved) if position not in added.values()]


def restore(connectors: Sequence[Any], code: UserCode) -> None:
    """Give connectors their saved state, once a pipeline has told them their spaces."""
    for connector in filter(spec_of, connectors):
        spec = spec_of(connector)
        if isinstance(connector, MeanStdFilter):
            ray_internals.freeze_filter(connector)
        if spec.filters:
            for agent, running in ray_internals.filters_by_agent(connector).items():
                load_filter(running, spec.filters[agent])
        elif spec.state:
            connector.set_state(code.data(spec.state, f"{type(connector).__name__} state"))


def is_users_spec(spec: ConnectorSpec) -> bool:
    """Whether nothing is known of what the connector reads, or of the state that it keeps."""
    is_known = is_rllib(spec.cls) and short_name(spec.cls).lstrip("_") in KNOWN
    return not (is_known or spec.is_default)


def is_users(connector: Any) -> bool:
    return bool(spec_of(connector)) and is_users_spec(spec_of(connector))


def lookback(specs: Sequence[ConnectorSpec]) -> int:
    """How many steps a cut episode must keep for RLlib's connectors to see what they need."""
    known = [spec for spec in specs if not is_users_spec(spec)]
    counts = (int(spec.kwargs.get(name) or 1) for spec in known for name in HISTORY_LENGTHS)
    return max(counts, default=1)


def lean_transform(connector: Any, agent: Any, is_last: bool) -> ObservationTransform | None:
    """The connector's lean equivalent, if it has one. For a multi-agent env, `agent` is an id."""
    cls = type(connector)
    seen = connector.input_observation_space
    if cls not in KNOWN.values():
        return None
    space = from_gym(seen if agent is None else seen[agent])
    if cls is FlattenObservations and ray_internals.flattens_everything(connector):
        return flatten_transform(space, from_start=False)
    if agent is not None:  # the others keep state by agent, where a lean policy is by policy
        return None
    if cls is MeanStdFilter and is_float_box(space):
        return normalize_transform(ray_internals.filters_by_agent(connector)[None])
    if cls is FrameStacking and is_last and connector.num_frames > 1:
        return StackFrames(Port("obs", space.shape, space.dtype), connector.num_frames)
    if cls is PrevActionsPrevRewards:
        choices = int(connector.input_action_space.n)
        return History(choices, connector.n_prev_actions, connector.n_prev_rewards)
    return None


class WidenFloat16(ConnectorV2):
    """Ends the pipeline of a float16 network, which RLlib saves and rleval runs as float32."""

    def __call__(self, *, batch: dict[str, Any], **_: Any) -> Any:
        def widened(leaf: Any) -> Any:
            return leaf.float() if getattr(leaf, "dtype", None) is torch.float16 else leaf

        return tree.map_structure(widened, batch)
