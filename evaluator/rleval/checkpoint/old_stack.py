"""Read checkpoints of the old API stack: Algorithm folders and single policies."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from rleval.checkpoint import algorithms, new_stack
from rleval.checkpoint.config import as_class, merged, read_config, read_model
from rleval.checkpoint.files import COPY_AGAIN, Files, find_state, subfolders
from rleval.checkpoint.filters import read_filter
from rleval.checkpoint.settings import ONLY_FORWARD
from rleval.checkpoint.spaces import UnsupportedSpace, read_space
from rleval.checkpoint.spec import Checkpoint, ConnectorSpec, PolicySpec
from rleval.checkpoint.stubs import Call, Ref, fields_of, short_name
from rleval.checkpoint.weights import read_weights
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note

SPEC_FIELDS = ("policy_class", "observation_space", "action_space", "config")
KNOWN_CONNECTORS = {
    "ObsPreprocessorConnector",
    "ClipRewardAgentConnector",
    "MeanStdObservationFilterAgentConnector",
    "ConcurrentMeanStdObservationFilterAgentConnector",
    "StateBufferConnector",
    "ViewRequirementAgentConnector",
    "ConvertToNumpyConnector",
    "NormalizeActionsConnector",
    "ClipActionsConnector",
    "ImmutableActionsConnector",
}
#: Ray 0.8.5's DQN used torch's layers as they are, not inside one of RLlib's.
BARE_LAYER = re.compile(r"^(\w+_module\.(?:A|V|dueling_[AV]_\d+))\.(weight|bias)$")
#: Names a checkpoint's algorithm, given a policy's class and weights.
NameAlgorithm = Callable[[Any, dict[str, np.ndarray]], str]


def read_algorithm(folder: Path, files: Files) -> Checkpoint:
    if not find_state(folder, "algorithm_state"):
        return _policies_alone(folder, files)
    state = files.state(folder, "algorithm_state")
    config = read_config(state["config"])
    worker = fields_of(state.get("worker"))
    names = [state.get("algorithm_class"), config.get("class"), state["config"]]
    if states := _policy_states(folder, files):
        return assemble(folder, "algorithm", _first_of(names), config, states, worker)
    if subfolders(modules := folder / "learner" / "module_state"):
        # Up to Ray 2.33, the new stack kept its config where the old one does.
        return new_stack.assemble(folder, modules, names, config, files)
    if "algorithm_class" in state and not worker.get("policy_ids"):
        raise BadInput(
            f"{folder} holds a config of {algorithms.name_algorithm(*names)} and no policy.",
            "Give a checkpoint with a policies/ or learner/ folder.",
        )
    expected = folder / "policies" / str(next(iter(worker.get("policy_ids") or "*")))
    raise BadInput(f"{expected / 'policy_state.pkl'} is missing.", COPY_AGAIN)


def read_policy(folder: Path, files: Files) -> Checkpoint:
    state = files.state(folder, "policy_state")
    config = _own_config(state)
    states = {str(config.get("__policy_id") or "default_policy"): state}
    return assemble(folder, "policy", _first_of([config.get("class")]), config, states, {})


def _policies_alone(folder: Path, files: Files) -> Checkpoint:
    """People often keep only policies/. Each policy holds the whole config."""
    states = _policy_states(folder, files)
    config = _own_config(next(iter(states.values())))
    return assemble(folder, "policy", _first_of([config.get("class")]), config, states, {})


def _policy_states(folder: Path, files: Files) -> dict[str, Any]:
    return {p.name: files.state(p, "policy_state") for p in subfolders(folder / "policies")}


def _own_config(state: dict[str, Any]) -> dict[str, Any]:
    return read_config(_spec_fields(state.get("policy_spec")).get("config"))


def _first_of(names: list[Any]) -> NameAlgorithm:
    return lambda policy_class, _: algorithms.name_algorithm(*names, policy_class)


def _spec_fields(saved: Any) -> dict[str, Any]:
    values = saved.args if isinstance(saved, Call) else saved
    if isinstance(values, tuple | list) and len(values) == len(SPEC_FIELDS):
        return dict(zip(SPEC_FIELDS, values, strict=True))
    return fields_of(saved)


def assemble(
    path: Path,
    saved_as: str,
    name_algorithm: NameAlgorithm,
    config: dict[str, Any],
    states: dict[str, Any],
    worker: dict[str, Any],
) -> Checkpoint:
    """A checkpoint from its policies' states, and what the RolloutWorker saved beside them."""
    config["policy_mapping_fn"] = worker.get("policy_mapping_fn") or config.get("policy_mapping_fn")
    declared = {**fields_of(config.get("policies")), **fields_of(worker.get("policy_specs"))}
    checkpoint = Checkpoint(path, saved_as, "old", "", {}, config)
    for name, state in states.items():
        fields = _spec_fields(state.get("policy_spec") or declared.get(name))
        cls = as_class(fields.get("policy_class"))
        policy = _policy(str(name), config, fields, state)
        if not policy.weights:
            note = f"The policy {name} ({short_name(cls)}) has no weights, so it cannot be timed."
            checkpoint.notes.append(Note("scripted-policy", note))
            continue
        algorithm = name_algorithm(cls, policy.weights)
        checkpoint.algorithm = checkpoint.algorithm or algorithm
        algorithm = algorithms.name_algorithm(cls, algorithm)  # a policy may be of another one
        if checkpoint.algorithm in (*algorithms.UNSUPPORTED, "BC"):
            algorithm = checkpoint.algorithm
        policy.family = algorithms.family_of(algorithm, policy.config, policy.weights)
        _read_connectors(policy, state, fields_of(worker.get("filters")).get(name))
        checkpoint.policies[policy.id] = policy
        if algorithms.is_own_class(cls):
            _keep_own_class(policy, cls)
    if not checkpoint.policies:
        raise BadInput(
            f"{path} holds no policy with weights.", "Give the checkpoint of a trained policy."
        )
    if config.get("_enable_rl_module_api") is True or config.get("_enable_new_api_stack") is True:
        _as_modules(checkpoint)
    return checkpoint


def _keep_own_class(policy: PolicySpec, cls: Any) -> None:
    if policy.from_tensorflow:
        policy.network_only = BadInput(
            f"The policy {policy.id} is of the TensorFlow class {short_name(cls)}, which can "
            "change how actions are chosen and cannot be rebuilt in torch.",
            ONLY_FORWARD,
        )
    else:
        policy.policy_class = cls


def _policy(
    name: str, base: dict[str, Any], fields: dict[str, Any], state: dict[str, Any]
) -> PolicySpec:
    config = merged(base, read_config(fields.get("config")))
    policy = PolicySpec(name, "", {}, None, None, read_model(config.get("model")), config)
    _read_weights(policy, state.get("weights"))
    timestep = state.get("global_timestep")
    if isinstance(timestep, int | float | np.ndarray):
        policy.timestep = int(timestep)
    noise = fields_of(state.get("_exploration_state")).get("cur_stddev")
    if isinstance(noise, int | float | np.ndarray):
        policy.noise_stddev = float(noise)
    actions = fields.get("action_space") or config.get("action_space")
    policy.action_space_text = actions if isinstance(actions, str) else ""
    try:
        policy.observation_space = read_space(
            fields.get("observation_space") or config.get("observation_space")
        )
        policy.action_space = read_space(actions)
    except UnsupportedSpace as error:
        policy.unsupported = error
    return policy


def _read_weights(policy: PolicySpec, saved: Any) -> None:
    if isinstance(saved, np.ndarray):
        policy.weights = read_weights({"all": saved})
        policy.from_tensorflow = True
        policy.unsupported = BadInput(
            f"The weights of {policy.id} are one flat vector without names or shapes, the format "
            "of Ray 0.7 and earlier, which is not supported.",
            "Load it in the Ray that wrote it, and train or save it again with Ray 0.8 or later.",
        )
    elif isinstance(saved, dict) and "mixer" in saved:
        policy.weights = read_weights(saved["model"])
        policy.unsupported = algorithms.unsupported("QMIX")
    elif isinstance(saved, dict) and isinstance(saved.get("_state"), list):
        policy.weights = read_weights(saved["_state"])
        policy.from_tensorflow = True
        policy.unsupported = algorithms.unsupported("MADDPG")  # only it saves them so
    elif saved:
        policy.weights = _with_todays_names(read_weights(saved), policy.model_config)
        policy.from_tensorflow = any("/" in key or key.isdigit() for key in policy.weights)


def _with_todays_names(
    weights: dict[str, np.ndarray], model: dict[str, Any]
) -> dict[str, np.ndarray]:
    """The same torch layers had other names in early versions of RLlib's own networks."""
    if model.get("custom_model"):
        return weights
    dense_logits = "_convs.0._model.1.weight" in weights and not model.get("post_fcnet_hiddens")
    renamed = {}
    for name, array in weights.items():
        name = re.sub(r"^action_model\.action_(\d+)\.", r"action_model._hidden_layers.\1.", name)
        name = name.replace("action_model.action_out.", "action_model._logits.")
        name = name.replace("advantage_module.Q.", "advantage_module.A.")
        name = BARE_LAYER.sub(r"\1._model.0.\2", name)
        if dense_logits and name.startswith("_logits._model.0.") and array.ndim < 3:
            name = name.replace("._model.0.", "._model.1.")  # now a padded 1x1 convolution
            array = array[:, :, None, None] if array.ndim == 2 else array
        renamed[name] = array
    return renamed


def _read_connectors(policy: PolicySpec, state: dict[str, Any], filter_on_worker: Any) -> None:
    filters = [filter_on_worker] if "MeanStd" in short_name(filter_on_worker) else []
    for _, connectors in fields_of(state.get("connector_configs")).values():
        for name, params in connectors:
            if name not in KNOWN_CONNECTORS:
                policy.network_only = BadInput(
                    f"The policy {policy.id} uses the old-stack connector {name}, which is not "
                    "supported.",
                    "Move its work into the env or the model.",
                )
            elif "MeanStd" in name:
                filters.append(params)
    if not filters and "MeanStd" in str(policy.config.get("observation_filter")):
        policy.network_only = BadInput(
            f"The policy {policy.id} was trained with a MeanStdFilter, whose statistics are not "
            "in this checkpoint.",
            "Give the whole Algorithm checkpoint.",
        )
    policy.filter = max(map(read_filter, filters), key=lambda found: found.count, default=None)


def _as_modules(checkpoint: Checkpoint) -> None:
    """Ray 2.6 to 2.2x saved RLModules in the old layout, and made that PPO's default for a time."""
    checkpoint.api_stack = "new"
    for policy in checkpoint.policies.values():
        if policy.from_tensorflow:
            policy.unsupported = _early_module_with("TensorFlow")
        if policy.filter:
            policy.network_only = _early_module_with("a filter")
        policy.model_config = new_stack.with_todays_head(policy.model_config)
        spec = fields_of(
            policy.config.get("rl_module_spec") or policy.config.get("_rl_module_spec")
        )
        policy.module_class = spec.get("module_class") or Ref(
            "ray.rllib.algorithms", f"{policy.family}TorchRLModule"
        )
        if policy.observation_space and policy.observation_space.original:
            flatten = Ref("ray.rllib.connectors.common.flatten_observations", "FlattenObservations")
            checkpoint.env_to_module = [ConnectorSpec(flatten)]
            checkpoint.connector_input = policy.observation_space.original
            policy.observation_space.original = None


def _early_module_with(part: str) -> BadInput:
    return BadInput(
        f"This is an early RLModule checkpoint (Ray 2.6 to 2.2x) with {part}, which is not "
        "supported.",
        "Train with `_enable_rl_module_api=False`.",
    )
