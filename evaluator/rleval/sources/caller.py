"""Carry the calling process's own code to the workers: its env, registrations and `__main__`."""

import pickle
import pkgutil
import sys
import types
from dataclasses import dataclass, field, replace
from typing import Any

from rleval.checkpoint.stubs import Call, Ref, short_name
from rleval.messages.errors import BadInput, summarize
from rleval.sources.saved import NamedCode
from rleval.system import ray_internals

#: The module in which a worker finds the classes of the caller's `__main__`.
MODULE = "rleval_caller"
#: The categories of Ray's registry.
ENV, MODEL, DISTRIBUTION = "env_creator", "rllib_model", "rllib_action_dist"


@dataclass
class CallerCode:
    """What a policy needs of the calling process. A worker cannot import that, so it is pickled.

    A study's fingerprints hold this class's name and fields, so those cannot change.
    """

    env: Any = None
    env_config: dict[str, Any] = field(default_factory=dict)
    #: By Ray's category and the name.
    registered: dict[tuple[str, str], Any] = field(default_factory=dict)
    gymnasium_specs: list[Any] = field(default_factory=list)
    classes: dict[str, type] = field(default_factory=dict)

    def install(self) -> None:
        if self.registered:
            from ray.rllib.models import ModelCatalog
            from ray.tune import register_env

            register = {
                ENV: register_env,
                MODEL: ModelCatalog.register_custom_model,
                DISTRIBUTION: ModelCatalog.register_custom_action_dist,
            }
            for (category, name), value in self.registered.items():
                register[category](name, value)
        for spec in self.gymnasium_specs:
            import gymnasium

            gymnasium.registry[spec.id] = spec
        vars(sys.modules.setdefault(MODULE, types.ModuleType(MODULE))).update(self.classes)


def collect(named: NamedCode, env: Any, env_config: dict[str, Any]) -> CallerCode:
    """In the caller's process. It looks only in what that has imported already."""
    code = CallerCode(env, env_config)
    if isinstance(env, str) and env.startswith("__main__:"):
        code.env = _from_main(env)
    played = env or named.env
    if "ray.tune.registry" in sys.modules:
        wanted = [(ENV, played)]
        wanted += [(MODEL, name) for name in named.models]
        wanted += [(DISTRIBUTION, name) for name in named.distributions]
        for category, name in wanted:
            if isinstance(name, str) and (value := ray_internals.registered(category, name)):
                code.registered[category, name] = value
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    if isinstance(played, str) and (spec := registry.get(played)):
        entry = spec.entry_point
        if isinstance(entry, str) and entry.startswith("__main__:"):
            code.gymnasium_specs.append(replace(spec, entry_point=_from_main(entry)))
        elif not str(entry).startswith(("gymnasium.", "ale_py.")):
            code.gymnasium_specs.append(spec)
    for stub in (*named.classes, *named.models, played):
        own = getattr(sys.modules["__main__"], short_name(stub), None)
        if isinstance(stub, Ref | Call) and isinstance(own, type) and own.__module__ == "__main__":
            code.classes[short_name(stub)] = own
    return code


def _from_main(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (AttributeError, ValueError) as error:
        raise BadInput(
            f"There is no {path}.", "Define it first, or give the class itself."
        ) from error


def pack(code: CallerCode) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(code))
    except Exception as error:  # pickling the user's objects can raise anything
        raise BadInput(
            f"The env or its config cannot be sent to a worker process: {summarize(error)}",
            "Open files and connections inside the env, not in variables that it refers to.",
        ) from error


def unpack(data: bytes) -> CallerCode:
    """In a worker. The bytes come from the process that started it, never from a file."""
    code: CallerCode = pickle.loads(data)
    code.install()
    return code
