"""The acting layers of RLlib's default old-stack networks, read from the weights alone."""

import re
from dataclasses import dataclass

import numpy as np

from rleval.checkpoint.spec import PolicySpec
from rleval.checkpoint.weights import VALUE_HEAD
from rleval.messages.errors import BadInput

#: The torch modules that act, in the order in which both frameworks apply them.
TORCH_ORDER = (
    "_hidden_layers.",
    "_convs.",
    "_logits.",
    "_logits_branch.",
    "advantage_module.",
    "value_module.",
)
OPTIMIZER_SLOT = re.compile(r"/(Adam|RMSProp|Momentum)(_\d+)?$")
#: Before TensorFlow 2.2 the name lacks `lstm_cell`, and the gates may be another function.
KERAS_LSTM = re.compile(r"/lstm(_\d+)?/lstm_cell(_\d+)?/(kernel|recurrent_kernel|bias)$")
#: The layers' names in RLlib's TensorFlow networks. Keras numbers a name that it has used before.
TENSORFLOW_LAYER = re.compile(
    r"(fc_?\d+|fc_out|conv\d+|conv_out|post_fcnet|logits|hidden|dense|action(_hidden|_out)?)(_\d+)*"
)


@dataclass(frozen=True)
class SavedLayer:
    """A dense or convolutional layer, with its weight in torch's order: outputs, inputs, ..."""

    name: str
    weight: np.ndarray
    bias: np.ndarray | None

    @property
    def width(self) -> int:
        return int(self.weight.shape[0])

    @property
    def is_conv(self) -> bool:
        return self.weight.ndim == 4


def not_standard(policy: PolicySpec, why: str) -> BadInput:
    return BadInput(
        f"The TensorFlow policy {policy.id} cannot be rebuilt in torch: {why}.",
        "Only RLlib's default fully connected, vision and LSTM networks are supported. "
        'Train with framework="torch".',
    )


def is_nameless(policy: PolicySpec) -> bool:
    """Eager TensorFlow saves a list, and only the config tells which array is which layer."""
    return "0" in policy.weights


def acting_layers(policy: PolicySpec) -> list[SavedLayer]:
    """In the order in which they apply, without an LSTM's own weights. Not for nameless ones."""
    return _from_tensorflow(policy) if policy.from_tensorflow else _from_torch(policy)


def from_kernel(name: str, kernel: np.ndarray, bias: np.ndarray | None) -> SavedLayer:
    return SavedLayer(name, kernel.transpose(3, 2, 0, 1) if kernel.ndim == 4 else kernel.T, bias)


def nameless_layers(policy: PolicySpec) -> list[SavedLayer]:
    """All of them, acting or not, as Keras lists them."""
    arrays = [array for array in policy.weights.values() if array.ndim]
    arrays = arrays[1:] if free_log_std(policy) is not None else arrays
    kernels = arrays[::2]
    biases = arrays[1::2]
    if len(kernels) != len(biases) or len(kernels) < 2 or any(b.ndim != 1 for b in biases):
        raise not_standard(policy, "it is a recurrent or custom model with unnamed weights")
    return [from_kernel("", kernel, bias) for kernel, bias in zip(kernels, biases, strict=True)]


def free_log_std(policy: PolicySpec) -> np.ndarray | None:
    if is_nameless(policy):
        first = policy.weights["0"]
        return first if first.ndim == 1 else None
    return next((w for name, w in policy.weights.items() if re.search("[./]log_std$", name)), None)


def lstm_size(policy: PolicySpec) -> int | None:
    """Its four gates lie side by side in each bias."""
    for name, array in policy.weights.items():
        if name == "lstm.bias_hh_l0" or (KERAS_LSTM.search(name) and name.endswith("bias")):
            return array.size // 4
    return None


def lstm_inputs(policy: PolicySpec) -> int:
    for name, array in policy.weights.items():
        if name == "lstm.weight_ih_l0":
            return int(array.shape[-1])
        if KERAS_LSTM.search(name) and name.endswith("/kernel"):
            return len(array)
    return 0


def _from_torch(policy: PolicySpec) -> list[SavedLayer]:
    layers = []
    for part in TORCH_ORDER:
        for name, array in policy.weights.items():
            stem, _, kind = name.removeprefix("action_model.").rpartition(".")
            if stem.startswith(part) and kind in ("weight", "w") and array.ndim > 1:
                # A noisy layer calls its weight `w`, and keeps the inputs first.
                layers.append(SavedLayer(stem, array.T if kind == "w" else array, None))
    return layers


def _from_tensorflow(policy: PolicySpec) -> list[SavedLayer]:
    layers: list[SavedLayer] = []
    for name, array in policy.weights.items():
        stem, _, kind = name.rpartition("/")
        if VALUE_HEAD.search(name) or OPTIMIZER_SLOT.search(name) or KERAS_LSTM.search(name):
            continue
        if kind in ("bias", "log_std") or not array.ndim:
            continue
        if "_sigma_" in kind:
            raise not_standard(policy, "it has `noisy` layers")
        if "lstm" in stem or "/rnn/" in stem:
            raise not_standard(policy, "its LSTM is of TensorFlow 2.1 or earlier")
        if kind != "kernel" or f"{stem}/bias" not in policy.weights:
            raise not_standard(policy, f"it is a custom model, with the variable {name}")
        layer = from_kernel(stem.rpartition("/")[2], array, policy.weights[f"{stem}/bias"])
        if layers and _starts_another_network(policy, stem, layer, layers):
            break
        layers.append(layer)
    if layers and layers[-1].name.startswith("logits") and not lstm_size(policy):
        raise not_standard(policy, "it has a branch for each part of the observation")
    return layers


def _starts_another_network(
    policy: PolicySpec, stem: str, layer: SavedLayer, before: list[SavedLayer]
) -> bool:
    """After the acting network come DQN's and APPO's target copy, and SAC's Q-networks."""
    first = before[0]
    if "target_" in stem.partition("/")[2] or re.match(r"(twin_)?q_", layer.name):
        return True
    if layer.name == first.name or re.fullmatch(rf"{re.escape(first.name)}_\d+", layer.name):
        return True
    return policy.family == "SAC" and before[-1].name.startswith(("fc_out", "action_out"))
