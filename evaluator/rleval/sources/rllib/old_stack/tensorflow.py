"""Carry the weights of RLlib's standard TensorFlow networks over to their torch twins."""

from typing import Any

import numpy as np
import torch
from ray.rllib.models.torch.visionnet import VisionNetwork
from ray.rllib.models.utils import get_activation_fn

from rleval.checkpoint import layers
from rleval.checkpoint.layers import TORCH_ORDER, SavedLayer, not_standard
from rleval.checkpoint.spec import PolicySpec
from rleval.checkpoint.weights import is_acting
from rleval.system import ray_internals


def has_separate_value_branch(spec: PolicySpec, prefix: str) -> bool:
    if layers.is_nameless(spec):
        shared = spec.config.get("vf_share_layers")  # at the top level before Ray 1.2
        shared = shared if isinstance(shared, bool) else spec.model_config.get("vf_share_layers")
        return spec.family == "PPO" and shared is False
    marks = (f"{prefix}_value_branch_separate", "fc_value_", "conv_value_")
    return any(mark in name for name in spec.weights for mark in marks)


def as_torch(spec: PolicySpec, model: Any) -> dict[str, np.ndarray]:
    names = [name for name in model.state_dict() if is_acting(name, spec.family)]
    targets = [
        name.removesuffix(".weight")
        for part in TORCH_ORDER
        for name in names
        if name.removeprefix("action_model.").startswith(part) and name.endswith(".weight")
    ]
    saved = _nameless(spec, targets) if layers.is_nameless(spec) else layers.acting_layers(spec)
    if spec.family == "SAC":  # its Q-networks follow
        saved = saved[: len(targets)]
    if len(saved) != len(targets):
        raise not_standard(spec, f"it has {len(saved)} acting layers, not {len(targets)}")
    weights = _lstm(spec)
    if (log_std := layers.free_log_std(spec)) is not None:
        weights |= {name: log_std for name in names if name.endswith("log_std")}
    for target, layer in zip(targets, saved, strict=True):
        weight = layer.weight
        bias = layer.bias
        assert bias is not None
        if model.get_parameter(f"{target}.weight").dim() == 2 and weight.shape[2:] == (1, 1):
            weight = weight[:, :, 0, 0]
        weights[f"{target}.weight"] = weight.copy()
        weights[f"{target}.bias"] = bias
    _activate_last_hidden_layer(model)
    return weights


def _lstm(spec: PolicySpec) -> dict[str, np.ndarray]:
    """Both order the gates alike. Torch adds two biases, where Keras has one."""
    found: dict[str, np.ndarray] = {}
    for name, array in spec.weights.items():
        if part := layers.KERAS_LSTM.search(name):
            found.setdefault(part[3], array)  # a target network's comes later
    if not found:
        return {}
    return {
        "lstm.weight_ih_l0": found["kernel"].T.copy(),
        "lstm.weight_hh_l0": found["recurrent_kernel"].T.copy(),
        "lstm.bias_ih_l0": found["bias"],
        "lstm.bias_hh_l0": np.zeros_like(found["bias"]),
    }


def _nameless(spec: PolicySpec, targets: list[str]) -> list[SavedLayer]:
    """Keras lists layers by falling distance from the outputs, the policy's first among equals."""
    saved = layers.nameless_layers(spec)
    count = len(targets)
    if spec.family == "SAC":
        return saved
    if len(saved) == count + 1:  # the value head follows the trunk that it shares
        trunk = sum(not target.startswith(TORCH_ORDER[-2:]) for target in targets)
        return saved[:trunk] + saved[trunk + 1 :]
    vision = saved[0].is_conv
    if len(saved) != 2 * count or (vision and spec.model_config.get("post_fcnet_hiddens")):
        raise not_standard(spec, "its unnamed weights cannot be told apart")
    # A free log std puts one more layer after the policy's; a vision net, after the value's.
    policy_lead = 0 if layers.free_log_std(spec) is None else 1
    value_lead = 1 if vision else 0
    policy = [(i - policy_lead, False) for i in range(count)]
    value = [(i - value_lead, True) for i in range(count)]
    order = sorted(policy + value)
    return [layer for layer, (_, is_value) in zip(saved, order, strict=True) if not is_value]


def _activate_last_hidden_layer(model: Any) -> None:
    """RLlib's torch vision net leaves out this activation; its TensorFlow one does not."""
    config = model.model_config
    if not (isinstance(model, VisionNetwork) and config["post_fcnet_hiddens"]):
        return
    if (layers := ray_internals.hidden_convolutions(model)) is not None:
        activation = get_activation_fn(config["post_fcnet_activation"], framework="torch")
        layers.append(activation() if activation else torch.nn.Identity())
