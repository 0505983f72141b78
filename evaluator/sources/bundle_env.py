"""The env that a bundle plays in. It is chosen and made as a checkpoint's is, by the same rules."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from evaluator.backends.engine import Port
from evaluator.checkpoint.spaces import Space, box
from evaluator.checkpoint.spec import Checkpoint
from evaluator.checkpoint.stubs import Ref
from evaluator.envs import names
from evaluator.envs.factory import EnvFactory
from evaluator.envs.spaces import check_fit, from_gym
from evaluator.errors import BadInput
from evaluator.sources.bundle import Bundle
from evaluator.sources.bundle_spaces import leaves
from evaluator.sources.rllib.env_choice import EnvChoice
from evaluator.sources.rllib.user_code import MissingCode, UserCode
from evaluator.sources.spec import Job, Seat

#: What a manifest's `env_settings` say about the wrappers of an Atari game, beside its config.
ABOUT_WRAPPERS = ("wrappers", "wrapper_frameskip", "fast_env")


class BundleEnvChoice(EnvChoice):
    """Takes the env and its config from a manifest."""

    def __init__(self, saved: Bundle, observed: Sequence[Port], job: Job, seat: Seat) -> None:
        if lacking := [key for key in saved.inexact_settings if key not in job.env_config]:
            raise BadInput(
                f"The bundle's manifest does not hold the value of the env setting {lacking[0]}.",
                f"""Give it with --env-config '{{"{lacking[0]}": ...}}' or --env-config @FILE.""",
            )
        settings = dict(saved.env_settings)
        self._saved_settings, self._observed = saved.env_settings, observed
        if "wrapper_frameskip" in settings:
            settings = {key: value for key, value in settings.items() if key not in ABOUT_WRAPPERS}
            if isinstance(settings.get("frameskip"), list):
                settings["frameskip"] = tuple(settings["frameskip"])
        config = {"env": saved.env, "env_config": settings, "horizon": saved.horizon}
        origin = Checkpoint(saved.path, "bundle", "new", "", {}, config)
        code = UserCode(job.imports, job.trust)
        super().__init__(origin, code, job.env, job.env_config, seat.index, seat.workers)
        self.fast_env = job.fast_env

    def factory(self) -> EnvFactory:
        factory = super().factory()
        if self._saved_settings.get("frameskip") == 1:
            factory.may_skip_frames = self._saved_settings.get("wrapper_frameskip") != 1
        return factory

    def _choose(self) -> EnvFactory:
        if not (self.typed or self.checkpoint.env):
            raise names.UnknownEnv("The bundle does not name its env.", "Give it with --env.")
        try:
            return super()._choose()
        except names.UnknownEnv as unknown:
            if self.typed:
                raise
            # A class that was embedded in the checkpoint left only its name.
            try:
                found = self.code.find(Ref("__main__", self.checkpoint.env), "env")
            except MissingCode:
                raise unknown from None
            return self._custom(self.checkpoint.env, found)

    def _seen(self) -> Space | None:
        """Only its shape and type matter, which say how to wrap an Atari game."""
        port, *others = self._observed
        low, high = (0, 255) if port.dtype == "uint8" else (-np.inf, np.inf)
        is_image = len(port.shape) == 3 and port.dtype in ("uint8", "float32")
        return box(low, high, port.shape, port.dtype) if is_image and not others else None


def checked_spaces(
    env: Any, name: str, saved: Bundle, observed: Sequence[Port], acted: Sequence[Port]
) -> tuple[Space, Space]:
    """The env's observation and action spaces, if they have the arrays that the policy has."""
    if any(cls.__name__ == "MultiAgentEnv" for cls in type(env).__mro__):
        raise BadInput(
            f"{name} has several agents, and a bundle holds one policy.",
            "Give the checkpoint, or time the policy alone with `rleval latency --no-env`.",
        )
    observations, actions = from_gym(env.observation_space), from_gym(env.action_space)
    offered = dict(leaves(observations, "obs"))
    if offered.keys() != {port.name for port in observed} or not all(
        port.shape == offered[port.name].shape
        and (port.dtype == "uint8") == (offered[port.name].dtype == "uint8")
        for port in observed
    ):
        raise _misfit(name, "observation", _listed(observed), observations)
    if saved.action_space:
        check_fit(name, "action", saved.action_space, _with_text_keys(actions))
        return observations, actions
    # The first release saved no space, so its arrays and its numbers of choices stand in.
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
        raise _misfit(name, "action", _listed(acted) + among, actions)
    return observations, actions


def _with_text_keys(space: Space) -> Space:
    """As JSON has them."""
    if space.kind not in ("dict", "tuple"):
        return space
    key_type = str if space.kind == "dict" else int
    children = {key_type(key): _with_text_keys(child) for key, child in space.children.items()}
    return Space(space.kind, children=children)


def _listed(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name} {port.dtype} {port.shape}" for port in ports)


def _misfit(env: str, kind: str, trained: str, offered: Space) -> BadInput:
    return BadInput(
        f"The {kind} space of {env} does not fit the bundle.\n"
        f"  bundle: {trained}\n  env:    {offered}",
        "Give the env that it was trained on with --env, with its wrappers (--import) and "
        "settings (--env-config).",
    )
