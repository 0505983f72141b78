"""Whether an export holds a checkpoint's weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rleval.sources.saved import Saved


class SharedWeights(NamedTuple):
    """Of a file's weight matrices, and one policy of a checkpoint."""

    policy: str
    total: int
    #: How many of them the policy has too.
    same: int
    #: How many have the size of one of the policy's.
    same_size: int
    #: Where the file is known to come from elsewhere: a clause that says so.
    other_origin: str = ""


def shared_weights(
    matrices: Sequence[np.ndarray], origin_digest: str, checkpoint: Saved, policy: str | None
) -> SharedWeights:
    """With that policy, or else with the one that has most of them."""
    mine = [np.sort(each, axis=None) for each in matrices]
    every = [_shared(mine, checkpoint, name) for name in checkpoint.policy_ids]
    best = max(every, key=lambda each: each.same)
    own = next((each for each in every if each.policy == policy), best)
    if best.same == best.total > own.same:
        return own._replace(other_origin=f"it was exported from the policy {best.policy}")
    # A copy that was saved anew has another digest too, so equal weights overrule it.
    if origin_digest not in ("", checkpoint.digest) and own.same < max(own.total, 1):
        return own._replace(other_origin="it was exported from another checkpoint, by its manifest")
    if own.total and not own.same:
        what = "checkpoint" if own.same_size == own.total else "network"
        why = f"it was exported from another {what}: none of its weights are this one's"
        return own._replace(other_origin=why)
    return own


def _shared(mine: Sequence[np.ndarray], checkpoint: Saved, policy: str) -> SharedWeights:
    """An exporter transposes matrices and reorders gates, so only their sorted values count."""
    theirs = [np.sort(each, axis=None) for each in checkpoint.matrices(policy)]
    same = same_size = 0
    for matrix in mine:
        alike = [each for each in theirs if each.size == matrix.size]
        same_size += bool(alike)
        same += any(np.array_equal(each.astype(matrix.dtype), matrix) for each in alike)
    return SharedWeights(policy, len(mine), same, same_size)
