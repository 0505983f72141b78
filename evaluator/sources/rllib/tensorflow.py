"""Carry the weights of RLlib's standard TensorFlow networks over to their torch twins."""

import re
from typing import Any

import numpy as np
import torch
from ray.rllib.models.torch.visionnet import VisionNetwork
from ray.rllib.models.utils import get_activation_fn

from evaluator import ray_internals
from evaluator.checkpoint.spec import PolicySpec
from evaluator.checkpoint.weights import VALUE_HEAD, is_acting
from evaluator.errors import BadInput

Layer = tuple[np.ndarray, np.ndarray]
OPTIMIZER_SLOT = re.compile(r"/(Adam|RMSProp|Momentum)(_\d+)?$")
#: The torch modules that act, in the order in which both frameworks apply them.
ORDER = ("_hidden_layers.", "_convs.", "_logits.", "advantage_module.", "value_module.")


def not_standard(spec: PolicySpec, why: str = "it is a custom or recurrent model") -> BadInput:
    return BadInput(
        f"The TensorFlow policy {spec.id} cannot be rebuilt in torch: {why}.\n"
        "Only RLlib's standard fully connected and vision networks are supported. "
        'Train with framework="torch".'
    )


def has_separate_value_branch(spec: PolicySpec, prefix: str) -> bool:
    if "0" in spec.weights:
        shared = spec.config.get("vf_share_layers")  # at the top level before Ray 1.2
        shared = shared if isinstance(shared, bool) else spec.model_config.get("vf_share_layers")
        return spec.family == "PPO" and shared is False
    marks = (f"{prefix}_value_branch_separate", "fc_value_", "conv_value_")
    return any(mark in name for name in spec.weights for mark in marks)


def as_torch(spec: PolicySpec, model: Any) -> dict[str, np.ndarray]:
    names = [name for name in model.state_dict() if is_acting(name, spec.family)]
    targets = [
        name.removesuffix(".weight")
        for part in ORDER
        for name in names
        if name.removeprefix("action_model.").startswith(part) and name.endswith(".weight")
    ]
    if "0" in spec.weights:
        log_std, layers = _nameless(spec, targets)
    else:
        log_std, layers = _named(spec, len(targets))
    if len(layers) != len(targets):
        raise not_standard(spec, f"it has {len(layers)} acting layers, not {len(targets)}")
    weights = {name: log_std for name in names if name.endswith("log_std") and log_std is not None}
    for target, (kernel, bias) in zip(targets, layers, strict=True):
        kernel = kernel.transpose(3, 2, 0, 1) if kernel.ndim == 4 else kernel.T
        if model.get_parameter(f"{target}.weight").dim() == 2 and kernel.shape[2:] == (1, 1):
            kernel = kernel[:, :, 0, 0]
        weights[f"{target}.weight"], weights[f"{target}.bias"] = kernel.copy(), bias
    _activate_last_hidden_layer(model)
    return weights


def _named(spec: PolicySpec, count: int) -> tuple[np.ndarray | None, list[Layer]]:
    log_std, layers = None, []
    for name, array in spec.weights.items():
        stem, _, kind = name.rpartition("/")
        if VALUE_HEAD.search(name) or OPTIMIZER_SLOT.search(name) or not array.ndim:
            continue
        if kind == "kernel":
            layers.append((array, spec.weights[f"{stem}/bias"]))
        elif kind == "log_std":
            log_std = array
        elif kind != "bias":
            raise not_standard(spec, f"it has the variable {name}")
    shapes = [kernel.shape for kernel, _ in layers]
    has_target_copy = spec.family == "DQN" and shapes[:count] == shapes[count:]
    return log_std, layers[:count] if spec.family == "SAC" or has_target_copy else layers


def _nameless(spec: PolicySpec, targets: list[str]) -> tuple[np.ndarray | None, list[Layer]]:
    """Keras lists layers by falling distance from the outputs, the policy's first among equals."""
    arrays = [array for array in spec.weights.values() if array.ndim]
    log_std = arrays.pop(0) if arrays[0].ndim == 1 else None
    layers, count = list(zip(arrays[::2], arrays[1::2], strict=True)), len(targets)
    if spec.family == "SAC":  # its Q-networks follow
        return log_std, layers[:count]
    if len(layers) == count + 1:  # the value head follows the trunk that it shares
        trunk = sum(not target.startswith(ORDER[-2:]) for target in targets)
        return log_std, layers[:trunk] + layers[trunk + 1 :]
    vision = layers[0][0].ndim == 4
    if len(layers) != 2 * count or (vision and spec.model_config.get("post_fcnet_hiddens")):
        raise not_standard(spec, "its unnamed weights cannot be told apart")
    # A free log std puts one more layer after the policy's; a vision net, after the value's.
    policy = [(i - (log_std is not None), False) for i in range(count)]
    value = [(i - vision, True) for i in range(count)]
    order = sorted(policy + value)
    return log_std, [
        layer for layer, (_, is_value) in zip(layers, order, strict=True) if not is_value
    ]


def _activate_last_hidden_layer(model: Any) -> None:
    """RLlib's torch vision net leaves out this activation; its TensorFlow one does not."""
    config = model.model_config
    if not (isinstance(model, VisionNetwork) and config["post_fcnet_hiddens"]):
        return
    if (layers := ray_internals.hidden_convolutions(model)) is not None:
        activation = get_activation_fn(config["post_fcnet_activation"], framework="torch")
        layers.append(activation() if activation else torch.nn.Identity())
