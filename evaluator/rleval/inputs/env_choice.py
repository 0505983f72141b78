"""Which env a run plays: the saved one, or the one that --env names."""

import contextlib
import importlib.util
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import gymnasium as gym

from rleval.backends.engine import Port
from rleval.checkpoint import needs
from rleval.checkpoint.plain import plain
from rleval.checkpoint.spaces import Space, box
from rleval.checkpoint.stubs import Ref, label, short_name
from rleval.envs import names
from rleval.envs.factory import EnvFactory
from rleval.measure.heartbeat import CREATING, Heartbeat
from rleval.messages.errors import BadInput, SetupFault
from rleval.messages.notes import Note
from rleval.messages.text import abbreviated
from rleval.system import ray_internals
from rleval.user_code.lookup import MissingCode, UserCode


@dataclass(frozen=True)
class SavedEnv:
    """What a checkpoint or a bundle says about the env that its policy was trained in."""

    #: For messages: "checkpoint" or "bundle".
    owner: str
    #: A name, or the stub of a class. None if it says nothing.
    env: Any
    config: dict[str, Any]
    horizon: int | None = None
    #: What the policy observes, from which Atari wrappers are inferred.
    seen: Space | None = None
    #: Whether RLlib added a frame skip to an Atari game only if the env config had frameskip=1.
    skips_only_if_asked: bool = False
    #: What training did to its env that no run here does.
    notes: Sequence[Note] = ()


@dataclass
class EnvChoice:
    """Settles the env and its config from what was saved and the flags, and notes what it did."""

    saved: SavedEnv
    code: UserCode
    #: A name as typed after --env, or the caller's own class or factory.
    typed: str | Callable[..., Any] | None
    overrides: dict[str, Any]
    fast_env: bool = False
    #: As RLlib counts them: 0 without Ray workers, else from 1.
    worker_index: int = 0
    workers: int = 0
    heartbeat: Heartbeat = field(default_factory=Heartbeat)
    notes: list[Note] = field(default_factory=list)

    def factory(self) -> EnvFactory:
        factory = self._choose()
        factory.seen = self.saved.seen
        factory.fast_env = self.fast_env
        factory.while_creating = partial(self.heartbeat.stage, CREATING)
        if "max_episode_steps" not in self.overrides:
            factory.horizon = self.saved.horizon
        self.notes += self.saved.notes
        return factory

    def _choose(self) -> EnvFactory:
        if callable(self.typed):
            return self._custom(getattr(self.typed, "__name__", "the given env"), self.typed)
        wanted = self.typed or self.saved.env
        if wanted is None:
            raise names.UnknownEnv(
                f"The {self.saved.owner} does not name its env.", "Give it with --env."
            )
        if isinstance(wanted, str):
            if creator := _registered(wanted):
                return self._custom(wanted, creator)
            if not (path := needs.class_path(wanted)):
                return self._gymnasium(wanted)
            wanted = path
        name = str(wanted) if isinstance(wanted, Ref) else short_name(wanted)
        return self._custom(name, self._find(wanted))

    def _find(self, wanted: Any) -> Any:
        if not self.typed:
            return self.code.find(wanted, "env", gym.Env)
        found = getattr(importlib.import_module(wanted.module), wanted.name, None)
        if not callable(found):
            raise SetupFault(
                f"{wanted.module} has no class {wanted.name}.", f"Check --env {self.typed}."
            )
        return found

    def _custom(self, name: str, creator: Callable[..., Any]) -> EnvFactory:
        """The user's env stands in for the saved one, so it gets its config, as in RLlib."""
        if _is_gymnasiums(creator):
            config = self._arguments(name, self._is_saved(name))
            return EnvFactory(name, config, lambda arguments, _: creator(**arguments))
        if not _takes_an_argument(creator):
            if self.overrides:
                raise BadInput(f"{name} takes no env config.", "Leave out --env-config.")
            return EnvFactory(name, self._config(name, use_saved=False), lambda *_: creator())

        def create(config: dict[str, Any], slot: int) -> Any:
            if not importlib.util.find_spec("ray"):  # a bundle plays without it
                return creator(dict(config))
            from ray.rllib.env.env_context import EnvContext

            return creator(EnvContext(config, self.worker_index, slot, num_workers=self.workers))

        if not self._is_saved(name) and (kept := self._not_overridden()):
            note = f"{name} gets the saved env config, {abbreviated(plain(kept))}."
            self.notes.append(Note("env-config", note))
        return EnvFactory(name, self._config(name, use_saved=True), create)

    def _is_saved(self, name: str) -> bool:
        saved = short_name(needs.class_path(self.saved.env) or self.saved.env)
        return saved == short_name(needs.class_path(name) or name)

    def _gymnasium(self, wanted: str) -> EnvFactory:
        saved = self.saved.env if isinstance(self.saved.env, str) else None
        module = wanted.rpartition(":")[0]
        if module and module != "ale_py" and self.code.trust:
            self.code.find(Ref(module, "__name__"), "env's module")
        found = names.resolve(wanted, saved)
        if found.replaces:
            note = f"{found.replaces} is retired, so this plays its successor, {found.id}."
            self.notes.append(Note("env-successor", note))
        is_saved = names.bare(saved or "").lower() in (found.id.lower(), names.bare(wanted).lower())
        use_saved = is_saved or found.short
        if names.is_stock(found.id):
            config = self._arguments(found.id, use_saved)
        else:
            config = self._config(found.id, use_saved)
        trained_unskipped = (
            is_saved and self.saved.skips_only_if_asked and config.get("frameskip") != 1
        )
        return EnvFactory(found.id, config, may_skip_frames=not trained_unskipped)

    def _arguments(self, name: str, use_saved: bool) -> dict[str, Any]:
        """For a library's env. Without --trust, no saved setting may make it load a file."""
        config = self._config(name, use_saved)
        saved = config.keys() - self.overrides.keys()
        if not self.code.trust and (keys := saved & set(needs.OUTREACHING_ENV_SETTINGS)):
            key = min(keys)
            raise MissingCode(
                f"The saved env config makes {name} load {key}={plain(config[key])!r}.",
                f"Add --trust, or give {key} yourself with --env-config.",
            )
        if "render_mode" in saved and str(config["render_mode"]) == "human":
            del config["render_mode"]
            note = (
                "The saved render_mode='human' is left out: it opens a window and slows "
                "the env to its frame rate. --env-config puts it back."
            )
            self.notes.append(Note("env-config", note))
        return config

    def _not_overridden(self) -> dict[str, Any]:
        return {k: v for k, v in self.saved.config.items() if k not in self.overrides}

    def _config(self, name: str, use_saved: bool) -> dict[str, Any]:
        kept = self._not_overridden()
        if use_saved:
            return {**self.code.data(kept, "env_config"), **self.overrides}
        if kept:
            note = (
                f"The saved env config, {abbreviated(plain(kept))}, is for "
                f"{label(self.saved.env) or 'another env'}, and is not given to {name}."
            )
            self.notes.append(Note("env-config", note))
        return dict(self.overrides)


def image_in(observed: Sequence[Port]) -> Space | None:
    """For `SavedEnv.seen`. Only its shape and type matter, which say how to wrap an Atari game."""
    port, *others = observed
    if others or len(port.shape) != 3 or port.dtype not in ("uint8", "float32"):
        return None
    low, high = (0, 255) if port.dtype == "uint8" else (-math.inf, math.inf)
    return box(low, high, port.shape, port.dtype)


def refuse_several_agents(env: Any, name: str, holder: str) -> None:
    if any(cls.__name__ == "MultiAgentEnv" for cls in type(env).__mro__):
        raise BadInput(
            f"{name} has several agents, and {holder} holds one policy.",
            "Give the checkpoint, or time the policy alone with `rleval latency --no-env`.",
        )


def _registered(name: str) -> Any:
    """Nothing can have been registered unless Tune's registry is loaded."""
    is_loaded = "ray.tune.registry" in sys.modules
    return ray_internals.registered("env_creator", name) if is_loaded else None


def _is_gymnasiums(creator: Any) -> bool:
    """Its classes and `gym.make` take settings as keywords, where RLlib's envs take one dict."""
    function = getattr(creator, "func", creator)  # of a functools.partial
    return (getattr(function, "__module__", None) or "").startswith("gymnasium.")


def _takes_an_argument(creator: Callable[..., Any]) -> bool:
    if isinstance(creator, type) and creator.__init__ is object.__init__:  # type: ignore[misc]
        return False
    try:
        with contextlib.suppress(ValueError):  # compiled code has no signature
            inspect.signature(creator).bind_partial({})
    except TypeError:
        return False
    return True
