"""Open whatever checkpoint a path means."""

import contextlib
import os
from pathlib import Path

import numpy as np

from rleval.checkpoint import limits, needs, new_stack, old_stack, single_file
from rleval.checkpoint.evaluation import apply_evaluation_config
from rleval.checkpoint.files import Files, find_state, glance, over_limit, unknown_layout
from rleval.checkpoint.locate import EARLY_CONSTRUCTOR, METADATA, locate
from rleval.checkpoint.settings import refuse_own_sampling
from rleval.checkpoint.spec import Checkpoint, PolicySpec
from rleval.checkpoint.stubs import fields_of
from rleval.checkpoint.weights import is_acting
from rleval.messages.errors import BadInput
from rleval.messages.notes import Note

READERS = {
    "new": new_stack.read_algorithm,
    "module": new_stack.read_module,
    "old": old_stack.read_algorithm,
    "policy": old_stack.read_policy,
    "single-file": single_file.read_single_file,
}
MANIFESTS = ("rllib_checkpoint.json", "metadata.json", EARLY_CONSTRUCTOR, METADATA)


def load_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """A checkpoint in which at least one policy can run."""
    checkpoint = read_checkpoint(path)
    if why := needs.refusal_of_all(checkpoint):
        raise why
    return checkpoint


def read_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    """Whatever can be read, whether or not it can run."""
    location = locate(path)
    files = Files()
    try:
        with limits.one_allowance():
            checkpoint = READERS[location.saved_as](location.path, files)
            checkpoint.ray_version = checkpoint.ray_version or _ray_version(location.path)
            apply_evaluation_config(checkpoint)
            refuse_own_sampling(checkpoint)
            for policy in checkpoint.policies.values():
                _check_config(policy)
    except BadInput:
        raise
    except limits.LimitExceeded as error:
        raise over_limit(files.last or location.path, error) from error
    except Exception as error:  # the file parsed, but what is in it can be anything
        raise unknown_layout(files.last or location.path, error) from error
    checkpoint.sha256 = files.sha256
    checkpoint.iteration = _iteration(location.path)
    if location.note:
        checkpoint.notes.append(Note("latest-checkpoint", location.note))
    for policy in checkpoint.policies.values():
        if not needs.refusal(policy):  # only a known algorithm's weights can be judged
            policy.unsupported = _diverged(policy)
        if policy.from_tensorflow and not needs.refusal(policy):
            note = f"{policy.id} was trained in TensorFlow and rebuilt in torch: times are torch's."
            checkpoint.notes.append(Note("rebuilt-from-tensorflow", note))
    return checkpoint


def _check_config(policy: PolicySpec) -> None:
    """A few numbers in a config can ask for a network or an image of any size."""
    side = None if policy.module_class else policy.model_config.get("dim")
    if isinstance(side, int) and side > limits.MAX_IMAGE_SIDE:
        raise limits.LimitExceeded(f"its image size `dim` is over {limits.MAX_IMAGE_SIDE:,}")
    most = max(len(policy.weights), limits.MAX_UNSAVED_LAYERS)
    models = [fields_of(policy.config.get(k)) for k in ("policy_model_config", "q_model_config")]
    for settings in (policy.model_config, policy.config, *models):
        for key, value in settings.items():
            is_layers = str(key).endswith(("hiddens", "filters")) and isinstance(
                value, list | tuple
            )
            if is_layers and len(value) > most:
                raise BadInput(
                    f"The config of {policy.id} is over the limit: {key} lists {len(value):,} "
                    f"layers, and only {len(policy.weights):,} weights are saved.",
                    "Give a checkpoint whose config belongs to its weights.",
                )


def _diverged(policy: PolicySpec) -> BadInput | None:
    """A custom model may keep an infinite constant for masking, so only its layers count."""
    is_custom = policy.model_config.get("custom_model") or (
        policy.module_class and not str(policy.module_class).startswith("ray.rllib.algorithms")
    )
    for name, array in policy.weights.items():
        if not is_acting(name, policy.family) or np.isfinite(array).all():
            continue
        has_nan = np.isnan(array).any()
        is_layer = name.rpartition(".")[2].startswith(("weight", "bias"))
        if has_nan or is_layer or not is_custom:
            return BadInput(
                f"The weight {name} of {policy.id} holds {'NaN' if has_nan else 'infinity'}: "
                "training diverged.",
                "Use an earlier checkpoint.",
            )
    return None


def _iteration(path: Path) -> int | None:
    with contextlib.suppress(BadInput, limits.LimitExceeded):  # it only adds detail
        if path.is_dir():
            found = glance(find_state(path, "algorithm_state")).get("training_iteration")
        else:
            found = glance(path.with_name(path.name + METADATA)).get("iteration")
        return found if type(found) is int and 0 <= found < 2**53 else None
    return None


def _ray_version(folder: Path) -> str | None:
    """Only shown to the user, so a missing manifest is no obstacle."""
    for place in (folder, *sorted(folder.glob("policies/*"))[:1]):
        for name in MANIFESTS:
            if isinstance(version := glance(place / name).get("ray_version"), str):
                return version
    return None
