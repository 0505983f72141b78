"""Put saved weights and filter statistics into RLlib's objects, strictly."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import tree
from torch.nn.modules.module import register_module_parameter_registration_hook

from rleval.checkpoint.spec import FilterSpec, PolicySpec
from rleval.checkpoint.weights import VALUE_HEAD, is_acting
from rleval.messages.errors import BadInput

WIDEST_PLAUSIBLE_LAYER = 4096
#: RLlib also builds target networks, and value branches that a checkpoint may lack.
BUILT_PER_SAVED, UNSAVED_PARAMETERS, UNSAVED_TENSORS = 8, 16_000_000, 2_000


def load_weights(
    model: torch.nn.Module,
    weights: dict[str, np.ndarray],
    spec: PolicySpec,
    standard: bool,
    not_built: Sequence[str] = (),
) -> None:
    """A missing, left-over or misshapen acting weight is an error."""

    def matters(name: str) -> bool:
        if standard or name.endswith("log_std_clip_param_const"):
            return is_acting(name, spec.family)
        return not VALUE_HEAD.search(name)

    own = model.state_dict()
    dropped = tuple(f"{prefix}." for prefix in not_built)
    fitting = {k: v for k, v in weights.items() if k in own and own[k].shape == v.shape}
    # Newer versions of RLlib list some layers under a second name.
    loaded = {own[name].data_ptr() for name in fitting}
    aliases = {k for k, v in own.items() if k not in weights and v.data_ptr() in loaded}
    problems = [
        f"{name} is {weights[name].shape} in the checkpoint, but {tuple(tensor.shape)} in the model"
        if name in weights
        else f"{name} is missing from the checkpoint"
        for name, tensor in own.items()
        if name not in fitting and name not in aliases and matters(name)
    ]
    problems += [
        f"{name} is left over: the model has no such weight"
        for name in weights
        if name not in own and is_acting(name, spec.family) and not name.startswith(dropped)
    ]
    if problems:
        raise mismatch(spec, problems)
    model.load_state_dict({k: torch.tensor(v) for k, v in fitting.items()}, strict=False)


def mismatch(spec: PolicySpec, problems: Sequence[str]) -> BadInput:
    listed = [f"  {problem}" for problem in problems[:4]]
    if len(problems) > 4:
        listed.append(f"  and {len(problems) - 4} more")
    return BadInput(
        f"The weights of {spec.id} do not fit the rebuilt network.",
        "If it has a custom model, --import the version that it was trained with.",
        listed,
    )


def check_sizes(spec: PolicySpec, model_config: dict[str, Any]) -> None:
    """A damaged layer size would otherwise allocate until the machine runs out of memory."""
    widest = max([WIDEST_PLAUSIBLE_LAYER, *(n for w in spec.weights.values() for n in w.shape)])
    for key, value in model_config.items():
        sizes = tree.flatten(value) if str(key).endswith(("hiddens", "filters", "_size")) else []
        if any(isinstance(size, int) and size > widest for size in sizes):
            raise mismatch(spec, [f"the config has {key}={value}, wider than any saved weight"])


@contextmanager
def within_saved_size(specs: Iterable[PolicySpec]) -> Iterator[None]:
    """Stop building networks that outgrow their saved weights, whatever setting asks for it.

    Torch registers a parameter before it fills it, and memory is taken only then.
    """
    saved = [(spec, [array.size for array in spec.weights.values()]) for spec in specs]
    most = BUILT_PER_SAVED * sum(sum(sizes) for _, sizes in saved) + UNSAVED_PARAMETERS
    most_tensors = BUILT_PER_SAVED * sum(len(sizes) for _, sizes in saved) + UNSAVED_TENSORS
    parameters = tensors = 0

    def count(module: torch.nn.Module, name: str, parameter: Any) -> None:
        nonlocal parameters, tensors
        if parameter is None or torch.nn.parameter.is_lazy(parameter):
            return
        parameters += parameter.numel()
        tensors += 1
        if parameters > most or tensors > most_tensors:
            spec, sizes = saved[0]
            problem = (
                f"its config and spaces ask for a network over the limit: {parameters:,} or more "
                f"parameters, where {sum(sizes):,} are saved"
            )
            raise mismatch(spec, [problem])

    with register_module_parameter_registration_hook(count):
        yield


def load_filter(running: Any, saved: FilterSpec) -> None:
    running.demean = saved.demean
    running.destd = saved.destd
    running.clip = saved.clip
    for stats, moments in zip(tree.flatten(running.running_stats), saved.moments, strict=True):
        stats.num_pushes = moments.count
        stats.mean_array = moments.mean.reshape(stats.shape).copy()
        stats.sum_sq_diff_array = moments.sum_of_squares.reshape(stats.shape).copy()
