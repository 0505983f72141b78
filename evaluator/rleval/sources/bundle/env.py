"""The env that a bundle plays in. It is chosen and made as a checkpoint's is, by the same rules."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rleval.backends.engine import Port
from rleval.checkpoint.spaces import Space
from rleval.checkpoint.stubs import Ref
from rleval.envs import names
from rleval.envs.description import EnvDescription
from rleval.envs.factory import EnvFactory
from rleval.envs.spaces import check_fit, from_gym, misfit
from rleval.inputs.array_names import leaves
from rleval.inputs.env_choice import EnvChoice, SavedEnv, image_in, refuse_several_agents
from rleval.messages.errors import SetupFault
from rleval.messages.notes import Note
from rleval.messages.secrets import with_home
from rleval.options.types import json_advice
from rleval.sources.bundle.format import Bundle
from rleval.sources.bundle.samples import BundleSamples
from rleval.sources.job import Loading
from rleval.user_code.lookup import MissingCode, UserCode

#: What a manifest's `env_settings` say about the wrappers of an Atari game, beside its config.
ABOUT_WRAPPERS = ("wrappers", "wrapper_frameskip", "fast_env")


class BundleEnvChoice(EnvChoice):
    """Takes the env and its config from a manifest."""

    def __init__(self, saved: Bundle, observed: Sequence[Port], loading: Loading) -> None:
        job = loading.job
        manifest = saved.manifest
        if lacking := [key for key in saved.inexact_settings if key not in job.env_config]:
            raise SetupFault(
                f"The bundle's manifest does not hold the value of the env setting {lacking[0]}.",
                f"Give it, {json_advice('--env-config', lacking[0], '...')}.",
            )
        self._saved_settings = manifest["env_settings"]
        config = with_home(_env_config(self._saved_settings))
        super().__init__(
            SavedEnv(
                "bundle", manifest["env"], config, manifest.get("horizon"), image_in(observed)
            ),
            UserCode(job.imports, job.trust, owner="bundle"),
            **loading.env_flags(),
        )

    def factory(self) -> EnvFactory:
        factory = super().factory()
        if self._saved_settings.get("frameskip") == 1:
            factory.may_skip_frames = self._saved_settings.get("wrapper_frameskip") != 1
        return factory

    def _choose(self) -> EnvFactory:
        try:
            return super()._choose()
        except names.UnknownEnv as unknown:
            if self.typed or not self.saved.env:
                raise
            # A class that was embedded in the checkpoint left only its name.
            try:
                found = self.code.find(Ref("__main__", self.saved.env), "env")
            except MissingCode:
                raise unknown from None
            return self._custom(self.saved.env, found)


def _env_config(settings: dict[str, Any]) -> dict[str, Any]:
    if "wrapper_frameskip" not in settings:  # it is no Atari game
        return dict(settings)
    config = {key: value for key, value in settings.items() if key not in ABOUT_WRAPPERS}
    if isinstance(config.get("frameskip"), list):
        config["frameskip"] = tuple(config["frameskip"])
    return config


def wrapper_notes(saved: Bundle, env: EnvDescription) -> list[Note]:
    recorded = saved.manifest.get("env_wrappers")
    if recorded is None:
        return []
    then = " > ".join(wrapper["name"] for wrapper in recorded) or "none"
    now = " > ".join(wrapper.name for wrapper in env.wrappers or ()) or "none"
    if then == now:
        return []
    message = (
        f"The bundle was exported in an env with the wrappers {then}, and this one has {now}. "
        "The policy may see other observations than it was trained on."
    )
    return [Note("wrappers-differ", message)]


def checked_spaces(
    env: Any, name: str, saved: Bundle, samples: BundleSamples
) -> tuple[Space, Space]:
    """The env's observation and action spaces, if they have the arrays that the policy has."""
    refuse_several_agents(env, name, "a bundle")
    observations = from_gym(env.observation_space)
    actions = from_gym(env.action_space)
    observed = samples.observed
    offered = dict(leaves(observations, "obs"))
    if offered.keys() != {port.name for port in observed} or not all(
        port.shape == offered[port.name].shape
        and (port.dtype == "uint8") == (offered[port.name].dtype == "uint8")
        for port in observed
    ):
        raise misfit(name, "observation", _listed(observed), observations)
    if saved.action_space:
        check_fit(name, "action", _with_text_keys(saved.action_space), _with_text_keys(actions))
        return observations, actions
    # The first release saved no space, so its arrays and its numbers of choices stand in.
    acted = [
        Port(key, samples.arrays[key].shape[1:], samples.arrays[key].dtype.name)
        for key in samples.actions
    ]
    offered = dict(leaves(actions, "action"))
    sizes = {port.name: math.prod(port.shape) for port in acted}
    choices = [segment.width for segment in saved.segments if not segment.values]
    counts = [n for s in offered.values() if s.choices is not None for n in np.ravel(s.choices)]
    same_arrays = sizes == {key: math.prod(space.shape) for key, space in offered.items()}
    same_kinds = same_arrays and all(
        np.dtype(port.dtype).kind != "f" or offered[port.name].kind == "box" for port in acted
    )
    if not same_kinds or (choices and sorted(choices) != sorted(counts)):
        among = f", choosing among {', '.join(map(str, choices))}" if choices else ""
        raise misfit(name, "action", _listed(acted) + among, actions)
    return observations, actions


def _with_text_keys(space: Space) -> Space:
    """As the manifests of earlier releases have them."""
    if space.kind not in ("dict", "tuple"):
        return space
    key_type = str if space.kind == "dict" else int
    children = {key_type(key): _with_text_keys(child) for key, child in space.children.items()}
    return Space(space.kind, children=children)


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name} {port.dtype} {port.shape}" for port in ports)
