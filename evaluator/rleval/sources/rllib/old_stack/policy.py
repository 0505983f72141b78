"""Old API stack: rebuild a torch Policy from its spaces and the settings that shape its acting."""

import copy
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from ray.rllib.connectors.agent.clip_reward import ClipRewardAgentConnector
from ray.rllib.connectors.agent.synced_filter import SyncedFilterAgentConnector
from ray.rllib.connectors.util import create_connectors_for_policy
from ray.rllib.models import MODEL_DEFAULTS, ModelCatalog
from ray.rllib.models.modelv2 import ModelV2
from ray.rllib.policy.policy import Policy
from ray.tune.registry import RLLIB_ACTION_DIST, RLLIB_MODEL

from rleval.backends.engine import Target
from rleval.backends.torch.engine import move
from rleval.checkpoint import settings
from rleval.checkpoint.spaces import Space
from rleval.checkpoint.spec import PolicySpec
from rleval.checkpoint.stubs import Ref
from rleval.envs.spaces import to_gym
from rleval.messages.errors import BadInput
from rleval.sources.rllib import lean_parts
from rleval.sources.rllib.old_stack import exploration, tensorflow
from rleval.sources.rllib.old_stack.network import PREVIOUS, PolicyNetwork
from rleval.sources.rllib.weights import check_sizes, load_filter, load_weights
from rleval.system import ray_internals
from rleval.system.replacing import replaced
from rleval.user_code.lookup import MissingCode, UserCode

#: Only these are taken from a saved config. Others can name code that RLlib would import.
ACTING_KEYS = ("normalize_actions", "clip_actions", "clip_rewards", *settings.OF_AN_OLD_POLICY)
#: The methods by which a Policy chooses its action. The lean backends know only RLlib's own.
ACTING_METHODS = (
    "compute_single_action",
    "compute_actions",
    "compute_actions_from_input_dict",
    ray_internals.ACTION_HELPER,
    "action_sampler_fn",
    "action_distribution_fn",
    "get_initial_state",
)
STANDARD_VIEWS = ("obs", "prev_actions", "prev_rewards", "seq_lens", "infos", "t")


@dataclass
class OldPolicy:
    """One rebuilt Policy, with what acting by it takes."""

    policy: Any
    config: Any
    spec: PolicySpec
    #: The env's observation and action space.
    spaces: tuple[Space, Space]
    #: For the previous reward that the model sees: True for its sign, or a limit.
    reward_clip: bool | float
    #: How training explored, if that cannot be rebuilt.
    unknown_exploration: str | None
    _network: PolicyNetwork | None = None

    @property
    def is_custom(self) -> bool:
        return _is_custom(self.spec, self.config)

    @property
    def wants(self) -> tuple[bool, ...]:
        """Whether the model reads the previous action, and the previous reward."""
        views = (self.policy if self.is_custom else self.policy.model).view_requirements
        return tuple(key in views for key in PREVIOUS)

    def connected(self, explore: bool) -> Any:
        """A Policy on the same model with connectors of its own, since they hold its episodes."""
        policy = copy.copy(self.policy)
        policy.config = policy.config | {"explore": explore}
        create_connectors_for_policy(policy, self.config)
        policy.agent_connectors.in_eval()
        if not self.reward_clip and policy.agent_connectors[ClipRewardAgentConnector]:
            policy.agent_connectors.remove(ClipRewardAgentConnector.__name__)
        if saved := self.spec.filter:
            load_filter(policy.agent_connectors[SyncedFilterAgentConnector][0].filter, saved)
        return policy

    def network(self, batch: dict[str, Any] | None = None) -> PolicyNetwork:
        """Built from the first batch, which shows what the model takes."""
        if self._network is None:
            assert batch is not None
            scaling = lean_parts.Scaling(self.config.normalize_actions, self.config.clip_actions)
            self._network = PolicyNetwork(
                self.policy, self.spec.family, self.is_custom, batch, self.spaces[1], scaling
            )
        return self._network


def build_policy(
    spec: PolicySpec,
    spaces: tuple[Space, Space],
    atari: bool,
    before_connectors: bool,
    code: UserCode,
    target: Target,
) -> OldPolicy:
    config = _config(spec, code)
    unknown_exploration = None
    try:
        if exploration.type_name(saved := spec.config.get("exploration_config") or {}):
            config.exploration_config = exploration.exploration_config(saved)
    except exploration.UnknownExploration as error:
        unknown_exploration = str(error)  # greedy actions do not depend on it
    if before_connectors and config.normalize_actions:  # RLlib then did one or the other
        config.clip_actions = False
    observations, actions = map(to_gym, spaces)
    raw = atari and len(spaces[0].shape) == 3 and config.preprocessor_pref == "deepmind"
    ray_internals.set_atari(config, raw)
    if not (raw or ray_internals.skips_preprocessor(config) or config.preprocessor_pref is None):
        preprocessor = ModelCatalog.get_preprocessor_for_space(observations, config.model)
        observations = preprocessor.observation_space
    cls = _policy_class(spec, config, code)
    with _plain_lstm_sizes():
        policy = cls(observations, actions, config.to_dict() | {"worker_index": 0})
    _refuse_other_views(spec, policy)

    standard = not _is_custom(spec, config)
    weights = tensorflow.as_torch(spec, policy.model) if spec.from_tensorflow else spec.weights
    load_weights(policy.model, weights, spec, standard)
    policy.global_timestep = spec.timestep
    exploration.freeze(policy.exploration, spec)
    move(policy.model, target)
    policy.device = policy.exploration.device = torch.device(target.device)
    # Before connectors, rewards were clipped only for learning, after the model had seen them.
    reward_clip = False if before_connectors else _reward_clip(config.clip_rewards or raw)
    rebuilt = OldPolicy(policy, config, spec, spaces, reward_clip, unknown_exploration)
    rebuilt.connected(explore=False)  # so that a filter that does not fit is reported now
    return rebuilt


def _policy_class(spec: PolicySpec, config: Any, code: UserCode) -> Any:
    """The user's class will do if it acts as RLlib's does, as one with its own loss would."""
    stock = config.algo_class.get_default_policy_class(config)
    if spec.policy_class is None:
        return stock
    own = code.find(spec.policy_class, "policy class", Policy)
    for method in ACTING_METHODS:
        if getattr(own, method, None) is not getattr(stock, method, None):
            raise BadInput(
                f"The policy class {own.__name__} has its own {method}, which is not supported.",
                f"Move its work into the model or the action distribution. {settings.ONLY_FORWARD}",
            )
    return own


def _is_custom(spec: PolicySpec, config: Any) -> bool:
    if spec.policy_class:
        return True
    models = (config.model, getattr(config, "policy_model_config", {}))
    return any(model.get("custom_model") or model.get("custom_action_dist") for model in models)


def _reward_clip(setting: Any) -> bool | float:
    """As RLlib reads `clip_rewards`: an integer clips nothing."""
    return abs(setting) if type(setting) is float else setting is True


def _config(spec: PolicySpec, code: UserCode) -> Any:
    package = importlib.import_module(f"ray.rllib.algorithms.{spec.family.lower()}")
    config = getattr(package, f"{spec.family}Config")()
    config.api_stack(enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False)
    config.framework("torch").resources(num_gpus=0).env_runners(num_env_runners=0)
    for key in ACTING_KEYS:
        if key in spec.config and hasattr(config, key):
            setattr(config, key, code.data(spec.config[key], key))
    config.observation_filter = "MeanStdFilter" if spec.filter else "NoFilter"
    config.model = copy.deepcopy(config.model) | _model(spec, spec.model_config, "", code)
    for flag in ray_internals.MODEL_FLAGS:
        config.model[flag] = getattr(config, flag)
    if spec.family == "SAC":
        for key, prefix in (("policy_model_config", "action_model."), ("q_model_config", "q_net.")):
            saved = _model(spec, spec.config.get(key) or {}, prefix, code)
            # In a whole config, what is missing here comes from `model`, not from SAC's defaults.
            is_whole = ray_internals.BETA_FLAG in spec.config and key in spec.config
            setattr(config, key, saved if is_whole else getattr(config, key) | saved)
    return config


def _model(spec: PolicySpec, saved: dict[str, Any], prefix: str, code: UserCode) -> dict[str, Any]:
    model = {key: value for key, value in saved.items() if key in MODEL_DEFAULTS}
    custom = model.pop("custom_model", None)
    model = code.data(model, "model config")
    check_sizes(spec, model)
    early_options = saved.get("custom_options")  # its name in Ray 0.8
    if isinstance(early_options, dict) and not model.get("custom_model_config"):
        model["custom_model_config"] = code.data(early_options, "model config")
    if name := model.get("custom_action_dist"):
        _registered(RLLIB_ACTION_DIST, name, "action distribution")
    if custom:
        model["custom_model"] = _custom_model(custom, code)
    elif prefix != "q_net.":
        # Ray has moved this setting and changed its default, but the weights tell.
        model["vf_share_layers"] = not tensorflow.has_separate_value_branch(spec, prefix)
    return model


def _custom_model(saved: Any, code: UserCode) -> Any:
    if isinstance(saved, str):
        module, _, name = saved.rpartition(".")
        if not module or ray_internals.registered(RLLIB_MODEL, saved):
            return _registered(RLLIB_MODEL, saved, "model")
        saved = Ref(module, name)
    return code.find(saved, "model", ModelV2)


def _registered(category: str, name: str, role: str) -> Any:
    found = ray_internals.registered(category, name)
    if found is None:
        raise MissingCode(
            f"The checkpoint's {role} {name!r} is a registered name, and nothing registers it.",
            "Add --import with the file that calls ModelCatalog.register_custom_... for it.",
        )
    return found


def _refuse_other_views(spec: PolicySpec, policy: Any) -> None:
    for name, view in policy.model.view_requirements.items():
        stateful = name.startswith("state_")
        single_step = view.shift_arr is None or len(view.shift_arr) == 1
        if view.used_for_compute_actions and not (
            single_step and (stateful or name in STANDARD_VIEWS or view.data_col is None)
        ):
            raise BadInput(
                f"The model of {spec.id} reads the trajectory view {name!r}, which is not "
                "supported.",
                "See docs/checkpoints.md for what loads.",
            )


@contextmanager
def _plain_lstm_sizes() -> Iterator[None]:
    """RLlib passes a numpy integer as the input size, which torch rejects."""
    original: Any = torch.nn.LSTM.__init__

    def init(lstm: Any, input_size: Any, *args: Any, **kwargs: Any) -> None:
        original(lstm, int(input_size), *args, **kwargs)

    with replaced(torch.nn.LSTM, "__init__", init):
        yield
