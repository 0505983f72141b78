"""Read checkpoints of the old API stack: Algorithm folders, single policies, Ray 1.x files."""

from pathlib import Path
from typing import Any

from evaluator.checkpoint import algorithms, unpickle
from evaluator.checkpoint.config import merged, read_config
from evaluator.checkpoint.files import COPY_AGAIN, Files, parse
from evaluator.checkpoint.filters import read_filter
from evaluator.checkpoint.spaces import read_space
from evaluator.checkpoint.spec import Checkpoint, ConnectorSpec, FilterSpec, PolicySpec
from evaluator.checkpoint.stubs import Call, Ref, fields_of, short_name
from evaluator.checkpoint.weights import read_weights
from evaluator.errors import BadInput
from evaluator.notes import Note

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


def read_algorithm(folder: Path, files: Files) -> Checkpoint:
    state = files.state(folder, "algorithm_state")
    config, worker = read_config(state["config"]), fields_of(state.get("worker"))
    saved = sorted(path for path in (folder / "policies").glob("[!.]*") if path.is_dir())
    states = {path.name: files.state(path, "policy_state") for path in saved}
    if not states:
        expected = folder / "policies" / str(next(iter(worker.get("policy_ids") or "*")))
        raise BadInput(f"{expected / 'policy_state.pkl'} is missing.\n{COPY_AGAIN}")
    names = [state.get("algorithm_class"), config.get("class"), state["config"]]
    return _assemble(folder, "algorithm", names, config, states, worker)


def read_policy(folder: Path, files: Files) -> Checkpoint:
    state = files.state(folder, "policy_state")
    config = read_config(_spec_fields(state.get("policy_spec")).get("config"))
    name = str(config.get("__policy_id") or "default_policy")
    return _assemble(folder, "policy", [config.get("class")], config, {name: state}, {})


def read_single_file(path: Path, files: Files) -> Checkpoint:
    config, trial = _trial_config(path, files)
    state = files.load(path)
    worker = state.get("worker", state.get("evaluator"))
    if isinstance(worker, bytes):
        worker = parse(path, unpickle.loads, worker)
    config = merged(read_config(worker.get("policy_config")), config)
    if not config.keys() - {"env_config"}:
        raise BadInput(
            f"{path} holds no config, and {path.parent.parent / 'params.json'} is missing.\n"
            "Copy params.json or params.pkl from the trial folder to there."
        )
    states = {
        name: saved if isinstance(saved, dict) and "weights" in saved else {"weights": saved}
        for name, saved in worker["state"].items()
    }
    if not worker.get("policy_specs"):  # before Ray 1.5, actions were clipped, not normalized
        config = {"normalize_actions": False, "clip_actions": True, **config}
    return _assemble(path, "single-file", [trial.name.partition("_")[0]], config, states, worker)


def _trial_config(path: Path, files: Files) -> tuple[dict[str, Any], Path]:
    """Tune's metadata has the whole config; params files may hold the overrides only."""
    config: dict[str, Any] = {}
    metadata = path.with_suffix(".tune_metadata")
    if metadata.exists():
        config = read_config(fields_of(files.load(metadata).get("last_result")).get("config"))
    here = path.resolve().parent
    for folder in (here, here.parent):
        for name in ("params.pkl", "params.json"):
            if (folder / name).exists():
                return merged(config, read_config(files.load(folder / name))), folder
    return config, here.parent


def _spec_fields(saved: Any) -> dict[str, Any]:
    values = saved.args if isinstance(saved, Call) else saved
    if isinstance(values, tuple | list) and len(values) == len(SPEC_FIELDS):
        return dict(zip(SPEC_FIELDS, values, strict=True))
    return fields_of(saved)


def _assemble(
    path: Path,
    saved_as: str,
    names: list[Any],
    config: dict[str, Any],
    states: dict[str, Any],
    worker: dict[str, Any],
) -> Checkpoint:
    config["policy_mapping_fn"] = worker.get("policy_mapping_fn") or config.get("policy_mapping_fn")
    declared = {**fields_of(config.get("policies")), **fields_of(worker.get("policy_specs"))}
    checkpoint = Checkpoint(path, saved_as, "old", "", {}, config)
    for name, state in states.items():
        fields = _spec_fields(state.get("policy_spec") or declared.get(name))
        cls = fields.get("policy_class")
        if not state.get("weights"):
            note = f"The policy {name} ({short_name(cls)}) has no weights, so it cannot be timed."
            checkpoint.notes.append(Note("scripted-policy", note))
            continue
        checkpoint.algorithm = checkpoint.algorithm or algorithms.name_algorithm(*names, cls)
        algorithm = algorithms.name_algorithm(cls, *names)
        if checkpoint.algorithm in (*algorithms.UNSUPPORTED, "BC"):
            algorithm = checkpoint.algorithm
        policy = _policy(str(name), algorithm, config, fields, state)
        policy.filter = _filter(policy, state, fields_of(worker.get("filters")).get(name))
        checkpoint.policies[policy.id] = policy
    if not checkpoint.policies:
        raise BadInput(f"{path} holds no policy with weights.\n{COPY_AGAIN}")
    if config.get("_enable_rl_module_api") is True or config.get("_enable_new_api_stack") is True:
        _as_modules(checkpoint)
    return checkpoint


def _policy(
    name: str, algorithm: str, base: dict[str, Any], fields: dict[str, Any], state: dict[str, Any]
) -> PolicySpec:
    config = merged(base, read_config(fields.get("config")))
    weights = read_weights(state["weights"])
    return PolicySpec(
        id=name,
        family=algorithms.family_of(algorithm, config, weights),
        weights=weights,
        observation_space=read_space(fields.get("observation_space")),
        action_space=read_space(fields.get("action_space")),
        model_config=dict(config.get("model") or {}),
        config=config,
        from_tensorflow=any("/" in key or key.isdigit() for key in weights),
        timestep=int(state.get("global_timestep") or 0),
    )


def _filter(policy: PolicySpec, state: dict[str, Any], on_worker: Any) -> FilterSpec | None:
    saved = [on_worker] if "MeanStd" in short_name(on_worker) else []
    for _, connectors in fields_of(state.get("connector_configs")).values():
        for name, params in connectors:
            if name not in KNOWN_CONNECTORS:
                raise BadInput(
                    f"The policy {policy.id} uses the old-stack connector {name}, which is not "
                    "supported.\nMove its work into the env or the model."
                )
            if "MeanStd" in name:
                saved.append(params)
    if not saved and "MeanStd" in str(policy.config.get("observation_filter")):
        raise BadInput(
            f"The policy {policy.id} was trained with a MeanStdFilter, whose statistics are not "
            "in this checkpoint.\nGive the whole Algorithm checkpoint."
        )
    return max(map(read_filter, saved), key=lambda found: found.count, default=None)


def _as_modules(checkpoint: Checkpoint) -> None:
    """Ray 2.6 to 2.2x saved RLModules in the old layout, and made that PPO's default for a time."""
    checkpoint.api_stack = "new"
    for policy in checkpoint.policies.values():
        if policy.from_tensorflow or policy.filter:
            raise BadInput(
                "This is an early RLModule checkpoint (Ray 2.6 to 2.2x) with TensorFlow or a "
                "filter, which is not supported.\nTrain with `_enable_rl_module_api=False`."
            )
        model = policy.model_config
        model["head_fcnet_hiddens"] = model.get("post_fcnet_hiddens") or []
        model["head_fcnet_activation"] = model.get("post_fcnet_activation", "relu")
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
