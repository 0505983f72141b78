"""What the weights tell about a policy whose config or spaces were not saved."""

import math
import re
from typing import Any

import numpy as np

from rleval.checkpoint import layers
from rleval.checkpoint.layers import SavedLayer
from rleval.checkpoint.limits import allowance
from rleval.checkpoint.spaces import BYTES_PER_FLAT_VALUE, Space, box
from rleval.checkpoint.spec import PolicySpec
from rleval.checkpoint.stubs import label
from rleval.messages.errors import BadInput

#: RLlib's default vision networks, by their kernels: the image's size, and the strides.
DEFAULT_VISION: dict[tuple[Any, ...], tuple[tuple[int, int], list[Any]]] = {
    ((8, 8), (4, 4), (11, 11)): ((84, 84), [4, 2, 1]),
    ((4, 4), (4, 4), (11, 11)): ((42, 42), [2, 2, 1]),
    ((4, 4), (4, 4), (4, 4), (4, 4)): ((64, 64), [2, 2, 2, 2]),
    ((5, 5), (5, 5)): ((10, 10), [2, 2]),
    ((12, 16), (6, 6), (9, 9)): ((240, 320), [[7, 9], 4, 1]),
    ((24, 32), (6, 6), (9, 9)): ((480, 640), [[14, 18], 4, 1]),
}
STACKED_FRAMES = 4
HIDDEN_LAYER = re.compile(r"_hidden_layers\.|fc_?\d|action_(hidden_)?\d")
DQN_HIDDEN_LAYER = re.compile(r"advantage_module\.dueling_A|hidden_\d")


def fill_in_layers(policy: PolicySpec) -> None:
    """Add the sizes that the config leaves out: params.json may hold overrides only."""
    if policy.model_config.get("custom_model"):
        return
    if layers.is_nameless(policy):
        policy.model_config = _nameless_model(policy) | policy.model_config
        return
    found = layers.acting_layers(policy)
    model = policy.model_config
    if policy.family == "SAC":
        model = policy.config["policy_model_config"] = dict(
            policy.config.get("policy_model_config") or {}
        )
    hiddens = [layer.width for layer in found if HIDDEN_LAYER.match(layer.name)]
    if policy.family == "DQN":
        hiddens = _fill_in_dqn(policy, found, hiddens)
    elif model.get("no_final_linear"):
        hiddens = []
    if hiddens and not found[0].is_conv and not model.get("post_fcnet_hiddens"):
        model.setdefault("fcnet_hiddens", hiddens)
    if hiddens:  # the weights decide, since Ray 0.8 ignored this setting
        model["free_log_std"] = layers.free_log_std(policy) is not None
    _stack_frames(policy, found)
    if cells := layers.lstm_size(policy):
        model.setdefault("use_lstm", True)
        model.setdefault("lstm_cell_size", cells)
        if hiddens and (extra := layers.lstm_inputs(policy) - hiddens[-1]) > 0:
            # It also reads the last reward, or the last action, one-hot or as it is, or both.
            actions = (found[-1].width, found[-1].width // 2)
            model.setdefault("lstm_use_prev_action", extra > 1)
            model.setdefault("lstm_use_prev_reward", extra == 1 or extra not in actions)
    size, strides = DEFAULT_VISION.get(_kernels(found), ((0, 0), []))
    if size[0] != size[1] and not model.get("conv_filters"):  # defaults that RLlib has dropped
        model["conv_filters"] = [
            [layer.width, list(layer.weight.shape[2:]), stride]
            for layer, stride in zip(found, strides, strict=False)
        ]


def _nameless_model(policy: PolicySpec) -> dict[str, Any]:
    """The layers of a dense actor-critic, if the shapes fit just one of its two forms."""
    found = layers.nameless_layers(policy)
    if policy.family in ("DQN", "SAC") or found[0].is_conv or found[-1].width != 1:
        return {}
    # A free log std changes the order, and these settings change what the layers are called.
    is_stated = any(map(policy.model_config.get, ("post_fcnet_hiddens", "no_final_linear")))
    if is_stated or layers.free_log_std(policy) is not None:
        return {}
    inputs = [layer.weight.shape[1] for layer in found]
    fitting = []
    for branches in (1, 2):
        hiddens = [layer.width for layer in found[:-2:branches]]
        *inner, last = inputs[0], *hiddens
        if inputs == [size for size in inner for _ in range(branches)] + [last, last]:
            fitting.append({"fcnet_hiddens": hiddens, "vf_share_layers": branches == 1})
    return fitting[0] if len(fitting) == 1 else {}


def _stack_frames(policy: PolicySpec, found: list[SavedLayer]) -> None:
    """Around Ray 1.2 to 1.6, the model stacked Atari's frames itself, and the env gave one."""
    if not (found and found[0].is_conv and "num_framestacks" in policy.model_config):
        return
    frames = found[0].weight.shape[1]
    seen = policy.observation_space
    policy.model_config["framestack"] = frames > 1
    if seen and seen.dtype == "uint8" and seen.shape[2:] == (1,) and frames == STACKED_FRAMES:
        policy.observation_space = box(0, 255, (*seen.shape[:2], frames), "uint8")


def _fill_in_dqn(policy: PolicySpec, found: list[SavedLayer], hiddens: list[int]) -> list[int]:
    """Returns the trunk's sizes. With a head behind it, its output layer is a hidden one."""
    head = [index for index, layer in enumerate(found) if DQN_HIDDEN_LAYER.match(layer.name)]
    policy.config.setdefault("hiddens", [found[index].width for index in head])
    if any(name.endswith(".sigma_w") for name in policy.weights):
        policy.config.setdefault("noisy", True)
    if not head:
        policy.config.setdefault("dueling", any("value_module" in layer.name for layer in found))
        return hiddens
    dueling = len(found) > head[-1] + 2
    policy.config.setdefault("dueling", dueling)
    if dueling:
        policy.config.setdefault("num_atoms", found[-1].width)
    trunk = [layer.width for layer in found[: head[0]]]
    model = policy.model_config
    # Its width is the last of these, also after convolutions. Ray 0.8 made it 256 regardless.
    stated = model.get("fcnet_hiddens")
    if trunk and (stated or found[0].is_conv) and not model.get("post_fcnet_hiddens"):
        model["fcnet_hiddens"] = [*(stated or [])[:-1], trunk[-1]]
    return trunk


def is_default_network(policy: PolicySpec) -> bool:
    """Whether the weights alone are enough to rebuild it."""
    if layers.is_nameless(policy):
        return bool(_nameless_model(policy))
    found = layers.acting_layers(policy)
    if policy.from_tensorflow and not all(layers.TENSORFLOW_LAYER.fullmatch(x.name) for x in found):
        return False
    knows_strides = policy.model_config.get("conv_filters") or _kernels(found) in DEFAULT_VISION
    return bool(found and (knows_strides or not found[0].is_conv))


def is_fully_connected(policy: PolicySpec) -> bool:
    """Whether its weights are one plain stack of dense layers, on the whole observation."""
    found = layers.acting_layers(policy)
    return bool(found) and HIDDEN_LAYER.match(found[0].name) is not None


def _kernels(found: list[SavedLayer]) -> tuple[Any, ...]:
    """Without the 1x1 convolutions that stand for dense layers at the end."""
    sizes = (layer.weight.shape[2:] for layer in found if layer.is_conv)
    return tuple(size for size in sizes if size != (1, 1))


def assume_spaces(policy: PolicySpec) -> tuple[Space, Space]:
    """Observation and action spaces that give an old-stack network its true size.

    A space that was saved is kept. The env's own may be structured otherwise.
    """
    nameless = layers.is_nameless(policy)
    found = layers.nameless_layers(policy) if nameless else layers.acting_layers(policy)
    if custom := policy.model_config.get("custom_model"):
        raise BadInput(
            f"The policy {policy.id} has the custom model {label(custom)}, and its spaces were "
            "not saved.",
            "Add --import with the model's file, and give its env with --env.",
        )
    if not found:
        raise BadInput(
            f"The spaces of {policy.id} were not saved, and its weights do not tell them.",
            "Give its env with --env.",
        )
    observation = policy.observation_space or _observations(policy, found)
    width = (_nameless_output(policy, found) if nameless else _output(found)).width
    action = policy.action_space or _actions(policy, found, width)
    return observation.original or observation, action


def _observations(policy: PolicySpec, found: list[SavedLayer]) -> Space:
    inputs = found[0].weight.shape[1]
    if not found[0].is_conv:
        return box(-np.inf, np.inf, (inputs,))
    height, width = _image_size(policy, found)
    allowance().spend_bytes(height * width * inputs * BYTES_PER_FLAT_VALUE)
    if height == width == policy.model_config.get("dim", 84):  # as RLlib's Atari wrappers give
        return box(0, 255, (height, width, inputs), "uint8")
    return box(0, 1, (height, width, inputs))


def _image_size(policy: PolicySpec, found: list[SavedLayer]) -> tuple[int, int]:
    """The last convolution covers the whole image, which the others shrink by their strides."""
    filters = policy.model_config.get("conv_filters")
    if not filters:
        kernels = _kernels(found)
        # Among nameless weights, a separate value branch repeats each layer.
        if default := DEFAULT_VISION.get(kernels) or DEFAULT_VISION.get(kernels[::2]):
            return default[0]
        raise BadInput(
            f"The image size of {policy.id} is unknown: neither its spaces nor its conv_filters "
            "were saved.",
            "Give its env with --env.",
        )
    last = [int(side) for side in np.broadcast_to(filters[-1][1], 2)]
    strides = [np.broadcast_to(stride, 2).tolist() for _, _, stride in filters[:-1]]
    shrinks = [math.prod(int(stride[axis]) for stride in strides) for axis in (0, 1)]
    dim = int(policy.model_config.get("dim", 84))
    if [math.ceil(dim / shrink) for shrink in shrinks] == last:
        return dim, dim
    return last[0] * shrinks[0], last[1] * shrinks[1]


def _output(found: list[SavedLayer]) -> SavedLayer:
    """A dueling DQN's state value comes after the layer that scores the actions."""
    scoring = (x for x in found if x.name.startswith(("advantage_module.A", "dense")))
    return next(scoring, found[-1])


def _nameless_output(policy: PolicySpec, found: list[SavedLayer]) -> SavedLayer:
    config = policy.config
    if policy.family == "SAC":
        model = config.get("policy_model_config") or {}
        return found[len(model.get("fcnet_hiddens", [256, 256]))]
    if policy.family == "DQN" and (hiddens := config.get("hiddens", [256])):
        return found[-len(hiddens) - 2] if config.get("dueling", True) else found[-1]
    return max(found[-2:], key=lambda layer: layer.width)  # the other is the value


def _actions(policy: PolicySpec, found: list[SavedLayer], width: int) -> Space:
    if policy.family == "DQN":
        return Space("discrete", choices=width // int(policy.config.get("num_atoms") or 1))
    if (log_std := layers.free_log_std(policy)) is not None:
        return box(-1, 1, log_std.shape)
    if width % 2 == 0 and _is_continuous(policy, found, width):
        return box(-1, 1, (width // 2,))  # a mean and a spread for each
    return Space("discrete", choices=width)


def _is_continuous(policy: PolicySpec, found: list[SavedLayer], width: int) -> bool:
    """Mostly nothing tells; the network is the same size either way."""
    shapes = [array.shape for array in policy.weights.values() if array.ndim == 2]
    if policy.family == "SAC":  # its Q-networks then take the action beside the observation
        return found[0].is_conv or any(found[0].weight.shape[1] + width // 2 in s for s in shapes)
    model = policy.model_config
    if (cells := layers.lstm_size(policy)) and model.get("lstm_use_prev_action") and found[1:]:
        inputs = found[-2].width + width // 2 + (1 if model.get("lstm_use_prev_reward") else 0)
        return (inputs, 4 * cells) in shapes or (4 * cells, inputs) in shapes
    return policy.action_space_text.startswith("Box")
