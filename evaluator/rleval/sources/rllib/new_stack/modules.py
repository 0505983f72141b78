"""New API stack: rebuild an RLModule, and expose its acting network as a function of tensors."""

import copy
import importlib.util
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.catalog import Catalog
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.numpy import convert_to_numpy

from rleval.checkpoint import algorithms
from rleval.checkpoint.new_stack import is_default_module
from rleval.checkpoint.spaces import Space
from rleval.checkpoint.spec import PolicySpec
from rleval.checkpoint.stubs import short_name
from rleval.envs.spaces import to_gym
from rleval.messages.errors import BadInput
from rleval.policy.decoder import side_by_side
from rleval.sources.rllib.lean_parts import Scaling, make_decoder
from rleval.sources.rllib.weights import check_sizes, load_weights
from rleval.system import ray_internals
from rleval.user_code.lookup import UserCode

#: Ray has renamed its modules, so they are found by algorithm. The rest act as PPO's does.
OWN_MODULE = ("DQN", "SAC", "BC", "TQC", "IQL")
#: Early BC modules named their parts as PPO's does.
BC_RENAMES = {"encoder.": "_encoder.", "pi.": "_pi_head."}


def build_module(spec: PolicySpec, code: UserCode) -> Any:
    cls, arguments = module_arguments(spec, code)
    module = cls(**arguments)
    if not (isinstance(module, torch.nn.Module) or spec.is_scripted):
        raise BadInput(
            f"The module of {spec.id}, {cls.__name__}, is not a torch module.",
            "Give a checkpoint whose policy has a torch network.",
        )
    load_module(module, spec)
    return module


def module_arguments(spec: PolicySpec, code: UserCode) -> tuple[Any, dict[str, Any]]:
    """The module's class, and the arguments that build it for acting."""
    config = code.data(spec.model_config, "model_config")
    check_sizes(spec, config)
    # The default has changed between Ray versions, and the config may hold overrides only.
    if any(name.startswith("encoder.actor_encoder.") for name in spec.weights):
        config["vf_share_layers"] = False
    elif any(name.startswith("encoder.encoder.") for name in spec.weights):
        config["vf_share_layers"] = True
    if is_default_module(spec.module_class):
        cls = _default_module(spec)
    else:
        cls = code.find(spec.module_class, "RLModule", RLModule)
    return cls, {
        "observation_space": spec.observation_space and to_gym(spec.observation_space),
        "action_space": spec.action_space and to_gym(spec.action_space),
        "inference_only": True,
        "model_config": config,
        "catalog_class": spec.catalog_class and code.find(spec.catalog_class, "catalog", Catalog),
    }


def load_module(module: Any, spec: PolicySpec) -> None:
    if not (spec.weights or isinstance(module, torch.nn.Module)):  # a scripted opponent
        return
    standard = is_default_module(spec.module_class)
    weights = spec.weights
    if standard and spec.family == "BC":
        weights = {_renamed(name): array for name, array in weights.items()}
    not_built: list[str] = getattr(module, "get_non_inference_attributes", list)()
    load_weights(module, weights, spec, standard, not_built)


def _default_module(spec: PolicySpec) -> Any:
    if spec.family not in algorithms.SUPPORTED or "Tf" in short_name(spec.module_class):
        raise algorithms.unsupported(short_name(spec.module_class))
    name = spec.family if spec.family in OWN_MODULE else "PPO"
    path = "ray.rllib.algorithms.{0}.torch.default_{0}_torch_rl_module".format(name.lower())
    if not importlib.util.find_spec(f"ray.rllib.algorithms.{name.lower()}"):
        raise BadInput(f"The installed Ray has no {name}.", "Run `pip install --upgrade ray`.")
    return getattr(importlib.import_module(path), f"Default{name}TorchRLModule")


def has_float16_weights(module: Any) -> bool:
    weights = module.parameters() if isinstance(module, torch.nn.Module) else ()
    return any(weight.dtype is torch.float16 for weight in weights)


def _renamed(name: str) -> str:
    first, dot, rest = name.partition(".")
    return BC_RENAMES.get(first + dot, first + dot) + rest


class LatestQValues:
    """Keeps the Q-values of DQN modules. They return only the argmax, which would hide a NaN."""

    def __init__(self, modules: dict[str, Any]) -> None:
        self._results: dict[str, Any] = {}
        for name, module in modules.items():
            if isinstance(module, DefaultDQNTorchRLModule):
                module.compute_q_values = partial(self._keep, name, module.compute_q_values)

    def _keep(self, name: str, compute: Callable[..., Any], batch: Any) -> Any:
        result = self._results[name] = compute(batch)
        return result

    def take(self) -> list[np.ndarray]:
        """One array for each observation."""
        results = self._results.values()
        self._results = {}
        return [row for result in results for row in convert_to_numpy(result["qf_preds"])]


def _fill(template: Any, leaves: Iterator[Any]) -> Any:
    """dm-tree's unflatten, in plain Python that torch.compile can follow."""
    if isinstance(template, dict):
        return {key: _fill(template[key], leaves) for key in sorted(template)}
    if isinstance(template, tuple | list):
        return type(template)([_fill(item, leaves) for item in template])
    return next(leaves)


def _gather(template: Any, value: Any) -> list[Any]:
    if isinstance(template, dict | tuple | list):
        keys = sorted(template) if isinstance(template, dict) else range(len(template))
        return [leaf for key in keys for leaf in _gather(template[key], value[key])]
    return [value]


class ModuleNetwork(torch.nn.Module):
    """Takes a batch's arrays without the time axis, memory last. Gives outputs, then memory."""

    def __init__(self, module: Any, batch: dict[str, Any], space: Space, scaling: Scaling) -> None:
        super().__init__()
        self.module = module
        self.columns = sorted(batch, key=lambda c: (c != Columns.OBS, c == Columns.STATE_IN, c))
        self.template = tree.map_structure(lambda _: 0, [batch[c] for c in self.columns])
        self.recurrent = Columns.STATE_IN in batch
        self.memories = len(tree.flatten(self.template[-1])) if self.recurrent else 0
        cls = type(module)
        inner = ray_internals.inner_inference
        # DQN's inference returns only its argmax.
        self.gives_q = inner(cls) is inner(DefaultDQNTorchRLModule)
        # RLlib's public method walks the module twice per call, to set eval mode and undo it.
        overridden = cls.forward_inference is not TorchRLModule.forward_inference
        self.inference = cls.forward_inference if overridden else inner(cls)

        module.eval()
        with torch.no_grad():
            first = self._infer([torch.from_numpy(array) for array in self.inputs_of(batch)])
        logits = None if Columns.ACTIONS in first else first[Columns.ACTION_DIST_INPUTS]
        distribution = None if logits is None else self._distribution(logits)
        width = 0 if logits is None else logits.shape[-1]
        decoder = make_decoder(space, scaling, distribution, width, tanh="exploring")
        self.direct = decoder.parts[0].kind == "direct"
        self.decoders = [decoder]  # in a list, to keep it out of this module's own weights

    def inputs_of(self, batch: dict[str, Any]) -> list[np.ndarray]:
        """Copies, because a masking module changes its batch in place."""
        arrays = [np.array(leaf) for leaf in tree.flatten([batch[c] for c in self.columns])]
        timed = len(arrays) - self.memories if self.recurrent else 0
        return [array[:, 0] if i < timed else array for i, array in enumerate(arrays)]

    def outputs_of(self, result: dict[str, Any]) -> list[torch.Tensor]:
        if self.direct:
            actions = result.get(Columns.ACTIONS)
            if actions is None:
                logits = result[Columns.ACTION_DIST_INPUTS]
                actions = self._distribution(logits).to_deterministic().sample()
            outputs = side_by_side(tree.flatten(actions))
        else:
            outputs = result[Columns.ACTION_DIST_INPUTS]
            outputs = outputs[:, 0] if self.recurrent else outputs
        if not self.recurrent:
            return [outputs]
        return [outputs, *_gather(self.template[-1], result[Columns.STATE_OUT])]

    def result_of(self, outputs: Sequence[np.ndarray]) -> dict[str, Any]:
        """The reverse of `outputs_of`, for RLlib's module-to-env connectors."""
        first = outputs[0][:, None] if self.recurrent else outputs[0]
        if self.direct:
            decoder = self.decoders[0]
            result = {
                Columns.ACTIONS: tree.unflatten_as(decoder.structure, decoder.unflatten(first))
            }
        else:
            result = {Columns.ACTION_DIST_INPUTS: first}
        if self.recurrent:
            result[Columns.STATE_OUT] = _fill(self.template[-1], iter(outputs[1:]))
        return dict(tree.map_structure(torch.from_numpy, result))

    def forward(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return self.outputs_of(self._infer(inputs))

    def explores_as_it_infers(self, inputs: Sequence[np.ndarray], timestep: int) -> bool:
        """Whether exploring only samples from the distribution whose best action is the greedy one.

        A module may add noise, or choose the action itself.
        """
        if self.gives_q:
            explore = ray_internals.inner_exploration
            return explore(type(self.module)) is explore(DefaultDQNTorchRLModule)
        module = copy.deepcopy(self.module).train()  # as an EnvRunner leaves it
        with torch.no_grad():
            greedy = self._infer([torch.tensor(array) for array in inputs])
            batch = self._batch([torch.tensor(array) for array in inputs])
            exploring = module.forward_exploration(batch, t=timestep)
        if Columns.ACTIONS in exploring or Columns.ACTIONS in greedy:
            return False
        logits = [result[Columns.ACTION_DIST_INPUTS] for result in (greedy, exploring)]
        drawn_from = module.get_exploration_action_dist_cls().from_logits(logits[1])
        same_kind = type(drawn_from).__name__ == type(self._distribution(logits[0])).__name__
        return same_kind and torch.allclose(logits[0], logits[1], atol=1e-5)

    def _batch(self, inputs: Sequence[torch.Tensor]) -> dict[str, Any]:
        if self.recurrent:
            timed = len(inputs) - self.memories
            inputs = [*(leaf.unsqueeze(1) for leaf in inputs[:timed]), *inputs[timed:]]
        return dict(zip(self.columns, _fill(self.template, iter(inputs)), strict=True))

    def _infer(self, inputs: Sequence[torch.Tensor]) -> dict[str, Any]:
        batch = self._batch(inputs)
        if self.gives_q:
            result = self.module.compute_q_values(batch)
            return {**result, Columns.ACTION_DIST_INPUTS: result["qf_preds"]}
        return self.inference(self.module, batch)

    def _distribution(self, logits: torch.Tensor) -> Any:
        return self.module.get_inference_action_dist_cls().from_logits(logits)
