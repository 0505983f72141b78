"""Which env a run plays: the checkpoint's own, or the one that --env names."""

import importlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from ray.rllib.env.env_context import EnvContext
from ray.tune.registry import ENV_CREATOR

from evaluator import ray_internals
from evaluator.checkpoint.spaces import Space
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.stubs import Ref, short_name
from evaluator.envs import names
from evaluator.envs.factory import EnvFactory
from evaluator.errors import BadInput
from evaluator.notes import Note
from evaluator.sources.rllib.user_code import UserCode

CLASS_PATH = re.compile(r"([\w.]+)[:.](\w+)")


@dataclass
class EnvChoice:
    checkpoint: Checkpoint
    code: UserCode
    typed: str | None
    overrides: dict[str, Any]
    #: As RLlib counts them: 0 without Ray workers, else from 1.
    worker_index: int = 0
    workers: int = 0
    notes: list[Note] = field(default_factory=list)

    def factory(self) -> EnvFactory:
        saved = self.checkpoint.env
        wanted = self.typed or saved
        if wanted is None:
            raise names.UnknownEnv("The checkpoint does not name its env.\nGive it with --env.")
        own = wanted == saved
        if isinstance(wanted, str):
            if creator := ray_internals.registered(ENV_CREATOR, wanted):
                return self._custom(wanted, creator, own)
            path = CLASS_PATH.fullmatch(wanted)
            if not path:
                return self._gymnasium(wanted)
            wanted = Ref(path[1], path[2])
            own = own or short_name(saved) == wanted.name
        name = str(wanted) if isinstance(wanted, Ref) else short_name(wanted)
        return self._custom(name, self._find(wanted), own)

    def _find(self, wanted: Any) -> Any:
        if not self.typed:
            return self.code.find(wanted, "env", gym.Env)
        found = getattr(importlib.import_module(wanted.module), wanted.name, None)
        if not callable(found):
            raise BadInput(
                f"{wanted.module} has no class {wanted.name}.\nCheck --env {self.typed}."
            )
        return found

    def _custom(self, name: str, creator: Callable[..., Any], own: bool) -> EnvFactory:
        def create(config: dict[str, Any], slot: int) -> Any:
            context = EnvContext(config, self.worker_index, slot, num_workers=self.workers)
            if _is_gymnasium_class(creator):
                return creator(**config)
            return creator(context)

        return EnvFactory(name, self._config(own), create, self._seen())

    def _gymnasium(self, wanted: str) -> EnvFactory:
        saved = self.checkpoint.env if isinstance(self.checkpoint.env, str) else None
        module = wanted.rpartition(":")[0]
        if module and self.code.trust:
            self.code.find(Ref(module, "__name__"), "env's module")
        found = names.resolve(wanted, saved)
        if found.replaces:
            note = f"{found.replaces} is retired, so this plays its successor, {found.id}."
            self.notes.append(Note("env-successor", note))
        is_saved = names.bare(saved or "").lower() in (found.id.lower(), names.bare(wanted).lower())
        config = self._config(is_saved or found.short)
        # From Ray 2.3 on, the old stack adds no frame skip unless the env config asks for it.
        trained_unskipped = (
            is_saved
            and self.checkpoint.api_stack == "old"
            and not _predates_gymnasium(self.checkpoint)
            and config.get("frameskip") != 1
        )
        return EnvFactory(found.id, config, None, self._seen(), not trained_unskipped)

    def _config(self, own: bool) -> dict[str, Any]:
        saved = self.checkpoint.env_config if own else {}
        kept = {key: value for key, value in saved.items() if key not in self.overrides}
        return {**self.code.data(kept, "env_config"), **self.overrides}

    def _seen(self) -> Space | None:
        policy = next(iter(self.checkpoint.policies.values()))
        observed, _ = self.checkpoint.env_spaces(policy.id)
        if observed or policy.config.get("preprocessor_pref", "deepmind") != "deepmind":
            return observed if observed and observed.kind == "box" else None
        size = policy.model_config.get("dim", 84)
        shape = size, size, 4 if policy.model_config.get("framestack", True) else 1
        return Space("box", shape, "uint8", np.zeros(shape), np.full(shape, 255))


def _is_gymnasium_class(creator: Any) -> bool:
    return getattr(creator, "__module__", "").startswith("gymnasium.")


def _predates_gymnasium(checkpoint: Checkpoint) -> bool:
    early = re.match(r"2\.[0-2]\.", checkpoint.ray_version or "")
    return checkpoint.saved_as == "single-file" or bool(early)
