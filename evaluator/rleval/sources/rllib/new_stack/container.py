"""New API stack: rebuild a user's own MultiRLModule, which decides how its modules act together."""

from typing import Any

import torch
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from rleval.checkpoint.spec import Checkpoint, ContainerSpec
from rleval.checkpoint.stubs import short_name
from rleval.messages.errors import BadInput, Unsupported
from rleval.sources.rllib.new_stack.modules import load_module, module_arguments
from rleval.user_code.lookup import UserCode


def build_container(checkpoint: Checkpoint, saved: ContainerSpec, code: UserCode) -> Any:
    """It builds its modules itself, since its `setup` may keep them or tie them together."""
    cls = code.find(saved.cls, "MultiRLModule", MultiRLModule)
    acting = {name: spec for name, spec in checkpoint.policies.items() if not spec.learner_only}
    specs = {}
    for name, spec in acting.items():
        module_class, arguments = module_arguments(spec, code)
        specs[name] = RLModuleSpec(module_class=module_class, **arguments)
    arguments = code.data(saved.kwargs, f"{cls.__name__} argument")
    container = cls(**arguments, inference_only=True, rl_module_specs=specs)
    _require_all_saved(container, list(acting), has_own_state=bool(saved.state))
    for name, spec in acting.items():
        load_module(container[name], spec)
    if saved.state:
        container.set_state(code.data(saved.state, f"{cls.__name__} state"))
    return container


def _require_all_saved(container: Any, saved: list[str], has_own_state: bool) -> None:
    """RLlib saves only the modules. Any other layer would act with fresh random weights."""
    unsaved = [name for name, _ in container.items() if name not in saved]
    known = {id(weight) for name in saved for weight in _weights_of(container[name])}
    if not has_own_state:
        for name, part in vars(container).items():
            if any(id(weight) not in known for weight in _weights_of(part)):
                unsaved.append(name)
    if unsaved:
        raise BadInput(
            f"The MultiRLModule {type(container).__name__} builds {unsaved[0]}, whose weights are "
            "not in the checkpoint.",
            "--import the version that it was trained with. RLlib saves "
            "only the modules of `rl_module_specs`.",
        )


def _weights_of(part: Any) -> list[Any]:
    return list(part.parameters()) if isinstance(part, torch.nn.Module) else []


def only_as_a_whole(saved: ContainerSpec) -> Unsupported:
    return Unsupported(
        f"The policies act through the MultiRLModule {short_name(saved.cls)}, so none of their "
        "networks can run alone or be exported.",
        "Time them in their env, with `latency` or `throughput` and --backend rllib.",
    )
