"""Read a checkpoint of Ray 2.0 or earlier: one file, with its config in the files beside it."""

from pathlib import Path
from typing import Any

import numpy as np

from rleval.checkpoint import algorithms, inferred, old_stack, unpickle
from rleval.checkpoint.config import merged, read_config
from rleval.checkpoint.files import Files, OverLimit, glance, parse
from rleval.checkpoint.locate import METADATA
from rleval.checkpoint.spec import Checkpoint, PolicySpec
from rleval.checkpoint.stubs import fields_of
from rleval.checkpoint.weights import read_weights
from rleval.messages.errors import BadFile, BadInput
from rleval.messages.notes import Note

COPY_PARAMS = "Copy params.json or params.pkl from the trial folder to beside the checkpoint."


def read_single_file(path: Path, files: Files) -> Checkpoint:
    beside = _TrialFiles(path, files)
    state = files.load(path)
    if "weights" in state and "episodes_so_far" in state:
        return _evolved(path, beside, state)
    worker = state["worker"] if "worker" in state else state["evaluator"]
    if isinstance(worker, bytes):
        worker = parse(path, unpickle.loads, worker)
    config = merged(read_config(worker.get("policy_config")), beside.config)
    has_config = bool(config.keys() - {"env_config"})
    states = {name: _as_state(saved) for name, saved in worker["state"].items()}

    def name_algorithm(policy_class: Any, weights: dict[str, np.ndarray]) -> str:
        return algorithms.name_single_file(beside.trial, policy_class, config, weights)

    checkpoint = old_stack.assemble(path, "single-file", name_algorithm, config, states, worker)
    checkpoint.ray_version = beside.ray_version
    checkpoint.notes += beside.notes
    for policy in checkpoint.policies.values():
        if not worker.get("policy_specs"):  # before Ray 1.5, only SAC normalized its actions
            defaults = {"normalize_actions": policy.family == "SAC", "clip_actions": True}
            policy.config = defaults | policy.config
        if policy.family in algorithms.SUPPORTED and not policy.unsupported:
            _complete(checkpoint, policy, has_config)
    return checkpoint


class _TrialFiles:
    """What Tune wrote beside it. The metadata has the whole config; params may be overrides."""

    def __init__(self, path: Path, files: Files) -> None:
        self._files = files
        self.notes: list[Note] = []
        metadata = self._load(path.with_name(path.name + METADATA))
        self.config = read_config(fields_of(fields_of(metadata).get("last_result")).get("config"))
        version = (fields_of(metadata) or glance(path.with_name(METADATA))).get("ray_version")
        self.ray_version = version if isinstance(version, str) else None
        # A link's own folders count too: a download cache keeps each file somewhere else.
        places = (path.resolve().parent, path.absolute().parent)
        self.trial = places[0].parent.name
        for folder in dict.fromkeys(f for place in places for f in (place, place.parent)):
            for name in ("params.pkl", "params.json"):
                if (params := self._load(folder / name)) is not None:
                    self.config = merged(self.config, read_config(params))
                    self.trial = folder.name
                    return

    def _load(self, path: Path) -> Any:
        """The weights can do without any one of these files."""
        try:
            return self._files.load(path) if path.exists() else None
        except OverLimit:
            raise
        except BadFile as error:
            cause = error.cause_without_folder
            # If no other file has them, a second note says what is assumed.
            note = Note("assumed-config", f"{cause} Its settings are left out.", harmless=True)
            self.notes.append(note)
            return None


def _as_state(saved: Any) -> dict[str, Any]:
    """Before Ray 1.5, each kind of policy saved its weights in a way of its own."""
    if isinstance(saved, dict) and "weights" in saved:
        return saved
    if isinstance(saved, dict) and "_state" in saved:  # eager TensorFlow
        return _as_state(saved["_state"])
    if isinstance(saved, list) and len(saved) == 2 and isinstance(saved[1], int | float):
        return {"weights": saved[0]}  # DQN and DDPG added their exploration's scale
    return {"weights": saved}


def _complete(checkpoint: Checkpoint, policy: PolicySpec, has_config: bool) -> None:
    try:
        is_custom = policy.model_config.get("custom_model")
        if not (has_config or is_custom or inferred.is_default_network(policy)):
            raise BadInput(
                f"{checkpoint.path} holds no config, and the weights of {policy.id} alone do not "
                "tell its network.",
                COPY_PARAMS,
            )
        inferred.fill_in_layers(policy)
    except BadInput as error:
        if not policy.model_config.get("use_attention"):  # which `needs` names better
            policy.unsupported = error
        return
    if not has_config:
        pixels = any(array.ndim == 4 for array in policy.weights.values())
        activation = "relu" if pixels or policy.family == "SAC" else "tanh"
        actions = "normalized" if policy.config.get("normalize_actions", True) else "clipped"
        strides = ", RLlib's default strides" if pixels else ""
        message = (
            f"No config is saved, so the layers were read from the weights. Assumed: {activation} "
            f"activations{strides}, {policy.family}'s way of acting, and {actions} continuous "
            f"actions. If training differed, so do the actions. {COPY_PARAMS}"
        )
        checkpoint.notes.append(Note("assumed-config", message))


def _evolved(path: Path, beside: _TrialFiles, state: dict[str, Any]) -> Checkpoint:
    """ES and ARS have no RLlib policy. They cannot run, but can be described."""
    algorithm = "ARS" if "rollouts_used" in beside.config or beside.trial[:3] == "ARS" else "ES"
    weights = read_weights({"all": state["weights"]})
    policy = PolicySpec("default_policy", algorithm, weights, None, None, {})
    policies = {policy.id: policy}
    return Checkpoint(
        path, "single-file", "old", algorithm, policies, beside.config, beside.ray_version
    )
