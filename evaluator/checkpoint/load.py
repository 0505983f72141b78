"""Open whatever checkpoint a path means."""

import json
import os
from pathlib import Path

import numpy as np

from evaluator.checkpoint import new_stack, old_stack
from evaluator.checkpoint.files import COPY_AGAIN, Files, read_bytes
from evaluator.checkpoint.locate import locate
from evaluator.checkpoint.spec import Checkpoint, PolicySpec
from evaluator.checkpoint.weights import is_acting
from evaluator.errors import BadInput, summarize
from evaluator.notes import Note

READERS = {
    "new": new_stack.read_algorithm,
    "module": new_stack.read_module,
    "old": old_stack.read_algorithm,
    "policy": old_stack.read_policy,
    "single-file": old_stack.read_single_file,
}


def load_checkpoint(path: str | os.PathLike[str]) -> Checkpoint:
    location, files = locate(path), Files()
    try:
        checkpoint = READERS[location.saved_as](location.path, files)
    except BadInput:
        raise
    except Exception as error:  # the file parsed, but what is in it can be anything
        raise BadInput(
            f"{files.last or location.path} is damaged, or not laid out as RLlib writes it "
            f"({summarize(error, 120)}).\n{COPY_AGAIN}"
        ) from error
    checkpoint.sha256 = files.sha256
    checkpoint.ray_version = _ray_version(location.path)
    if location.note:
        checkpoint.notes.append(Note("latest-checkpoint", location.note))
    for policy in checkpoint.policies.values():
        _check_weights(policy)
        if policy.from_tensorflow:
            note = f"{policy.id} was trained in TensorFlow and rebuilt in torch: times are torch's."
            checkpoint.notes.append(Note("rebuilt-from-tensorflow", note))
    return checkpoint


def _check_weights(policy: PolicySpec) -> None:
    for name, array in policy.weights.items():
        if is_acting(name, policy.family) and np.isnan(array).any():
            raise BadInput(
                f"The weight {name} of {policy.id} holds NaN: training diverged, or the file is "
                "damaged.\nUse an earlier checkpoint."
            )


def _ray_version(folder: Path) -> str | None:
    for name in ("rllib_checkpoint.json", "metadata.json"):
        try:
            return str(json.loads(read_bytes(folder / name))["ray_version"])
        except (BadInput, ValueError, LookupError, TypeError, RecursionError):
            continue  # only shown to the user, so a missing manifest is no obstacle
    return None
